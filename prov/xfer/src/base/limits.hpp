// Limits of the protocol. None depends on the link or the NIC.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xfer {

inline constexpr size_t kInjectSize = 4096;
inline constexpr size_t kIovLimit = 8;
inline constexpr size_t kMaxMessageSize = size_t{1} << 62;
inline constexpr size_t kMaxAuthKeySize = 64;
inline constexpr size_t kMaxAtomicBytes = 4096;
inline constexpr size_t kMaxDatagramSize = kInjectSize;  // since each is copied as an inject is
inline constexpr size_t kMostContexts = 64;              // of a scalable endpoint, each way

// A message up to this size is accepted whatever the receiver's budget, and is copied with no call.
inline constexpr size_t kShortPayload = 64;

// A piece up to this size is copied whatever its desc, which is therefore not read.
inline constexpr size_t kLargestUndescribed = 512;

// With no desc, a transfer up to this size is copied through a link's own buffers, which costs less than finding a
// registration. An Mr up to this size is never pinned for local use.
inline constexpr size_t kLargestBounce = 4096;

// Pinning takes some 64 ms a GiB. A longer Mr or region than this is never pinned whole under a worker's lock.
inline constexpr size_t kLargestQuickPin = size_t{64} << 20;

// Bounds what one operation keeps pinned, and stays below what NICs and kernels register in one piece.
inline constexpr size_t kLargestExtent = size_t{256} << 20;

// Injected bytes that may await a connection or credits, for each peer, before -FI_EAGAIN.
inline constexpr size_t kMaxQueuedInjectBytes = size_t{4} << 20;

}  // namespace xfer
