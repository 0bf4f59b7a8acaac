// Checks that the calls which move data have in common.
#pragma once

#include <sys/uio.h>

#include <span>

#include "api/endpoint.hpp"

namespace xfer {

// Whether an endpoint can take the calls of one direction.
enum class Usable : uint8_t { kYes, kNotYet, kNever };

// An entry of an op table: the function, or one that says why it cannot be called.
template <typename Function>
Function* entry(Usable usable, Function* function) {
  if (usable == Usable::kNotYet) return Returns<FI_EOPBADSTATE>();
  if (usable == Usable::kNever) return Returns<FI_EOPNOTSUPP>();
  return function;
}

struct Vector {
  std::span<const iovec> pieces;
  size_t length;
};

inline void check_buffer(const void* start, size_t length) {
  require(start != nullptr || length == 0, FI_EINVAL, "a null buffer with a length");
}

inline Vector check_vector(const iovec* pieces, size_t count) {
  require(count <= kIovLimit && (pieces != nullptr || count == 0), FI_EINVAL,
          "a null vector, or more pieces than iov_limit");
  Vector vector{{pieces, count}, 0};
  for (const iovec& piece : vector.pieces) {
    check_buffer(piece.iov_base, piece.iov_len);
    require(piece.iov_len <= kMaxMessageSize - vector.length, FI_EMSGSIZE, "the buffer is longer than max_msg_size");
    vector.length += piece.iov_len;
  }
  return vector;
}

// Whether an operation can be accepted now. Only injects are ever held back, by what polling clears.
inline bool admit(Endpoint& endpoint, const Peer& peer, const Intent& intent, size_t length) {
  if (!intent.inject) return true;
  require(length <= kInjectSize, FI_EMSGSIZE, "an injected buffer is longer than inject_size");
  if (peer.queued_inject_bytes >= kMaxQueuedInjectBytes) endpoint.progress.poll();
  return peer.queued_inject_bytes < kMaxQueuedInjectBytes;
}

}  // namespace xfer
