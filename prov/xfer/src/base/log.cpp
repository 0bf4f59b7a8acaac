#include "base/log.hpp"

#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace xfer {
namespace {

// An MPI's own launcher comes first, since Slurm may have started only its daemons.
const char* launchers_rank() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID"}) {
    const char* rank = std::getenv(variable);
    if (rank != nullptr && *rank != '\0' && rank[std::strspn(rank, "0123456789")] == '\0') return rank;
  }
  return nullptr;
}

}  // namespace

fi_provider provider = {.version = FI_VERSION(0, 2),
                        .fi_version = 0,
                        .context = {},
                        .name = "xfer",
                        .getinfo = nullptr,
                        .fabric = nullptr,
                        .cleanup = nullptr};

std::string format(const char* pattern, ...) {
  std::array<char, 840> line{};  // libfabric cuts a line, with its own prefix and ours, at 1024 bytes
  va_list arguments;
  va_start(arguments, pattern);
  const int length = std::vsnprintf(line.data(), line.size(), pattern, arguments);
  va_end(arguments);
  return length < 0 ? pattern : line.data();
}

std::string quoted(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string result = "\"";
  for (const char letter : text.substr(0, kLongest)) {
    const bool plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    result += plain ? std::string(1, letter) : format("\\x%02x", static_cast<unsigned char>(letter));
  }
  return result + (text.size() > kLongest ? "\"..." : "\"");
}

std::string error_text(int code) { return fi_strerror(code); }

void log_line(fi_log_level level, fi_log_subsys subsystem, const char* function, int line, const std::string& text) {
  std::array<char, 65> host{};
  gethostname(host.data(), host.size() - 1);
  const char* rank = launchers_rank();
  fi_log(&provider, level, subsystem, function, line, "[%s%s%.10s] %s\n", host.data(), rank != nullptr ? " rank " : "",
         rank != nullptr ? rank : "", text.c_str());
}

void log_always(const std::string& line) { log_line(FI_LOG_WARN, FI_LOG_CORE, "xfer", 0, line); }

}  // namespace xfer
