#include "programs.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <sstream>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace xfer::info {
namespace {

constexpr int kPatienceMilliseconds = 30000;
constexpr size_t kLongestOutput = 1 << 20;

}  // namespace

std::optional<std::filesystem::path> find_on_path(const char* program) {
  const char* path = std::getenv("PATH");
  std::istringstream directories(path != nullptr ? path : "");
  for (std::string directory; std::getline(directories, directory, ':');) {
    const std::filesystem::path file = std::filesystem::path(directory.empty() ? "." : directory) / program;
    if (std::error_code ignored; is_regular_file(file, ignored) && access(file.c_str(), X_OK) == 0) return file;
  }
  return std::nullopt;
}

std::string output_of(const std::filesystem::path& program, const char* argument) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Error::from_errno("pipe2");
  const Descriptor from_child(ends[0]);
  Descriptor to_parent(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, to_parent.get(), stream);
  const std::array<const char*, 3> arguments{program.c_str(), argument, nullptr};
  pid_t child = 0;
  const int failure =
      posix_spawn(&child, program.c_str(), &actions, nullptr, const_cast<char* const*>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return {};
  to_parent = {};

  std::string output;
  std::array<char, 4096> block{};
  for (pollfd readable{from_child.get(), POLLIN, 0};
       output.size() < kLongestOutput && poll(&readable, 1, kPatienceMilliseconds) == 1;) {
    const ssize_t size = read(from_child.get(), block.data(), block.size());
    if (size <= 0) break;
    output.append(block.data(), size);
  }
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return output;
}

std::string shell_word(const std::string& text) {
  constexpr const char* kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string::npos) return text;
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

}  // namespace xfer::info
