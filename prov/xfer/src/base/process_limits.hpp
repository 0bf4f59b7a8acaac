// What the kernel allows this process, and words for it that tell the user what to raise.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace xfer {

uint64_t soft_limit(int resource);

inline uint64_t descriptor_limit() { return soft_limit(RLIMIT_NOFILE); }
std::string describe_descriptor_limit(uint64_t limit);

// RLIMIT_MEMLOCK in bytes. Empty if it is unlimited, or the process is exempt.
std::optional<size_t> lock_limit();
std::string describe_lock_limit();
// That, and the limit on address space if there is one.
std::string describe_memory_limits();

// Whether `bytes` more may be pinned for something that only gains speed. The last quarter of the limit is kept for
// the buffers that a new endpoint or peer cannot do without.
bool leaves_lock_reserve(size_t bytes);

// Whether the kernel shows this id for every user whom our user namespace does not map.
bool stands_for_unmapped_users(uid_t user);

}  // namespace xfer
