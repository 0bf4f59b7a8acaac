#include "base/process_limits.hpp"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include "base/files.hpp"
#include "base/log.hpp"

namespace xfer {
namespace {

bool maps_all_users() {
  const std::string map = read_start_of("/proc/self/uid_map");
  return map.find(" 4294967295") != std::string::npos || access("/proc/self/uid_map", F_OK) != 0;
}

// The capability counts only outside a user namespace.
bool is_exempt_from_lock_limit() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & 1U << CAP_IPC_LOCK) != 0 &&
         maps_all_users();
}

// By the kernel's own count, which includes what other libraries and the NIC's queues hold.
size_t pinned_bytes() {
  constexpr const char* kField = "VmPin:";
  const std::string status = read_start_of("/proc/self/status");
  const size_t at = status.find(kField);
  return at == std::string::npos ? 0 : std::strtoull(&status[at + std::strlen(kField)], nullptr, 10) << 10;
}

}  // namespace

uint64_t soft_limit(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

std::string describe_descriptor_limit(uint64_t limit) {
  return format("RLIMIT_NOFILE (ulimit -n) is %" PRIu64 ", and xfer needs 16 for an endpoint and 1 for each local peer",
                limit);
}

std::optional<size_t> lock_limit() {
  const uint64_t limit = soft_limit(RLIMIT_MEMLOCK);
  return limit == RLIM_INFINITY || is_exempt_from_lock_limit() ? std::nullopt : std::optional(limit);
}

std::string describe_lock_limit() {
  const std::optional<size_t> limit = lock_limit();
  return format("RLIMIT_MEMLOCK (ulimit -l) is %s, with %zu KiB pinned",
                limit ? format("%zu KiB", *limit >> 10).c_str() : "unlimited", pinned_bytes() >> 10);
}

std::string describe_memory_limits() {
  const uint64_t limit = soft_limit(RLIMIT_AS);
  if (limit == RLIM_INFINITY) return describe_lock_limit();
  return format("RLIMIT_AS (ulimit -v) is %" PRIu64 " KiB; ", limit >> 10) + describe_lock_limit();
}

bool leaves_lock_reserve(size_t bytes) {
  const std::optional<size_t> limit = lock_limit();
  return !limit || pinned_bytes() + bytes <= *limit - *limit / 4;
}

bool stands_for_unmapped_users(uid_t user) {
  static const uid_t overflow = [] {
    const std::string text = read_start_of("/proc/sys/kernel/overflowuid");
    return text.empty() ? 65534 : static_cast<uid_t>(std::strtoul(text.c_str(), nullptr, 10));
  }();
  return user == overflow && !maps_all_users();
}

}  // namespace xfer
