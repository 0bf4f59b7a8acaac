// Logging through libfabric, and the provider structure that libfabric's calls need for it.
#pragma once

#include <rdma/providers/fi_log.h>

#include <atomic>
#include <string>
#include <string_view>

namespace xfer {

extern fi_provider provider;

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

// `text` in double quotes, shortened and escaped, for what comes from users and peers.
std::string quoted(std::string_view text);

// The text of an errno value or of a positive FI_E* code.
std::string error_text(int code);

// Shows one line, after the host's name and the rank that a launcher has given this process.
void log_line(fi_log_level level, fi_log_subsys subsystem, const char* function, int line, const std::string& text);

// Shows one line although FI_LOG_LEVEL is unset, for output that the user has asked for in another way.
void log_always(const std::string& line);

}  // namespace xfer

// The arguments are evaluated only if the line is shown.
#define XFER_LOG(level, subsystem, ...)                                                    \
  do {                                                                                     \
    if (fi_log_enabled(&::xfer::provider, level, subsystem))                               \
      ::xfer::log_line(level, subsystem, __func__, __LINE__, ::xfer::format(__VA_ARGS__)); \
  } while (false)
#define XFER_WARN(subsystem, ...) XFER_LOG(FI_LOG_WARN, subsystem, __VA_ARGS__)
#define XFER_INFO(subsystem, ...) XFER_LOG(FI_LOG_INFO, subsystem, __VA_ARGS__)
#define XFER_DEBUG(subsystem, ...) XFER_LOG(FI_LOG_DEBUG, subsystem, __VA_ARGS__)

// A warning that xfer goes on in a slower way. A process shows each kind once.
#define XFER_FALLBACK(subsystem, ...)                                  \
  do {                                                                 \
    static std::atomic<bool> xfer_shown{false};                        \
    if (!xfer_shown.exchange(true)) XFER_WARN(subsystem, __VA_ARGS__); \
  } while (false)
