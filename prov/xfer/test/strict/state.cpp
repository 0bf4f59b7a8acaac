#include "strict/state.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <charconv>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "strict/cards.hpp"
#include "strict/keys.hpp"

namespace strict {
namespace {

std::mutex mutex;
uint32_t forks = 0;

// Registered at load, so that a fork takes this lock after those of the program.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   ++forks;
                   mutex.unlock();
                 });
}

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void read_environment(State& state) {
  if (auto name = setting("STRICT_VERBS_MODEL"); !name.empty()) {
    if (const Model* model = find_model(name))
      state.model = model;
    else
      violate(state, rule::layer, "STRICT_VERBS_MODEL is not mlx5, irdma or bnxt_re");
  }
  if (auto text = setting("STRICT_VERBS_INLINE"); !text.empty()) {
    auto [end, error] = std::from_chars(text.begin(), text.end(), state.inline_clamp);
    if (error != std::errc() || end != text.end()) violate(state, rule::layer, "STRICT_VERBS_INLINE is not a number");
  }
  if (auto path = setting("STRICT_VERBS_KEYS"); !path.empty() && !recycle_keys(std::string(path).c_str()))
    violate(state, rule::layer, "the file named by STRICT_VERBS_KEYS cannot be mapped");
  if (!read_speeds(state, setting("STRICT_VERBS_SPEEDS")))
    violate(state, rule::layer, "STRICT_VERBS_SPEEDS is not a list of DEVICE:GIGABITS, with speeds that the layer has");
  if (!read_failures(state, setting("STRICT_VERBS_FAIL")))
    violate(state, rule::layer, "STRICT_VERBS_FAIL is not a list of DEVICE:CALL:ERRNO, with calls that can fail");
  state.requires_relaxed_ordering = setting("STRICT_VERBS_RELAXED") == "1";
  if (setting("STRICT_VERBS_GPU") == "dmabuf") state.gpu_access = STRICT_VERBS_DMABUF;
  if (setting("STRICT_VERBS_GPU") == "peermem") state.gpu_access = STRICT_VERBS_PEERMEM;
}

// One write, so that the lines of several processes do not mix.
void write_line(int fd, const std::string& line) {
  while (write(fd, line.data(), line.size()) < 0 && errno == EINTR) {
  }
}

}  // namespace

uint32_t generation() { return forks; }

Locked::Locked() : lock_(mutex) {
  // Never destroyed: threads and exit handlers may use verbs to the very end.
  static State* state = nullptr;
  if (state == nullptr) {
    state = new State;
    read_environment(*state);
  }
  state_ = state;
}

void violate(State& state, const char* rule, const char* format, ...) {
  if (setting("STRICT_VERBS_WAIVE") == rule) return;
  const int saved_errno = errno;
  std::array<char, 256> text{};
  va_list arguments;
  va_start(arguments, format);
  (void)std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);

  ++state.violations[rule];
  state.last_violation = std::string("strict-verbs: ") + rule + ": " + text.data() + " (" +
                         program_invocation_short_name + ", process " + std::to_string(getpid()) + ")";
  if (!state.muted) {
    const std::string line = state.last_violation + '\n';
    write_line(STDERR_FILENO, line);
    const char* path = std::getenv("STRICT_VERBS_REPORT");
    if (int fd = path != nullptr ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : -1; fd >= 0) {
      write_line(fd, line);
      close(fd);
    }
  }
  errno = saved_errno;
}

bool inherited(State& state, uint32_t born, const char* call) {
  if (born == generation()) return false;
  violate(state, rule::forked_child, "%s on an object of the parent process", call);
  return true;
}

}  // namespace strict
