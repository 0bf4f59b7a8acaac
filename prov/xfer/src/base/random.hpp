#pragma once

#include <sys/random.h>
#include <unistd.h>

#include <cstdint>

#include "base/clock.hpp"

namespace xfer {

// For identities that must differ between processes. It is no secret.
inline uint64_t random_number() {
  uint64_t number = 0;
  if (getrandom(&number, sizeof number, GRND_NONBLOCK) == sizeof number) return number;
  return static_cast<uint64_t>(now().time_since_epoch().count()) * 0x9e3779b97f4a7c15 + getpid();
}

}  // namespace xfer
