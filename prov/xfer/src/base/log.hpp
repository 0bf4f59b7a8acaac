// Logging through libfabric, and the provider structure that libfabric's calls need for it.
#pragma once

#include <rdma/providers/fi_log.h>

#include <string>
#include <string_view>

namespace xfer {

extern fi_provider provider;

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

// `text` in double quotes, shortened and escaped, for what comes from users and peers.
std::string quoted(std::string_view text);

// The text of an errno value or of a positive FI_E* code.
std::string error_text(int code);

// Shows one line although FI_LOG_LEVEL is unset, for output that the user has asked for in another way.
void log_always(const std::string& line);

}  // namespace xfer

// The arguments are evaluated only if the line is shown.
#define XFER_LOG(level, subsystem, ...)                                                                             \
  do {                                                                                                              \
    if (fi_log_enabled(&::xfer::provider, level, subsystem)) {                                                      \
      fi_log(&::xfer::provider, level, subsystem, __func__, __LINE__, "%s\n", ::xfer::format(__VA_ARGS__).c_str()); \
    }                                                                                                               \
  } while (false)
#define XFER_WARN(subsystem, ...) XFER_LOG(FI_LOG_WARN, subsystem, __VA_ARGS__)
#define XFER_INFO(subsystem, ...) XFER_LOG(FI_LOG_INFO, subsystem, __VA_ARGS__)
#define XFER_DEBUG(subsystem, ...) XFER_LOG(FI_LOG_DEBUG, subsystem, __VA_ARGS__)
