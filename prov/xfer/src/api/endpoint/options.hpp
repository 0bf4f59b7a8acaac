// fi_getopt and fi_setopt on an endpoint, for libfabric 1.17 to 2.6.
#pragma once

#include <rdma/fabric.h>

#include <array>
#include <utility>

#include "base/bytes.hpp"
#include "base/limits.hpp"

namespace xfer {

// The largest message, tagged message, RMA and atomic, and then the same for injects. An application may promise to
// stay below them, which changes only what is reported.
using SizeOptions = std::array<size_t, 8>;
inline constexpr SizeOptions kLargestSizes{kMaxMessageSize, kMaxMessageSize, kMaxMessageSize, kMaxAtomicBytes,
                                           kInjectSize,     kInjectSize,     kInjectSize,     kMaxAtomicBytes};

template <typename T>
int give_option(T option, void* value, size_t* length) {
  if (value == nullptr || length == nullptr) return -FI_EINVAL;
  if (std::exchange(*length, sizeof option) < sizeof option) return -FI_ETOOSMALL;
  store(static_cast<std::byte*>(value), option);
  return 0;
}

int get_endpoint_option(fid* handle, int level, int name, void* value, size_t* length);
int set_endpoint_option(fid* handle, int level, int name, const void* value, size_t length);

}  // namespace xfer
