// Checks that the calls which move data have in common.
#pragma once

#include <sys/uio.h>

#include <span>

#include "api/endpoint.hpp"
#include "api/posting.hpp"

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

// With the lock. Only injects are ever held back, by what polling clears, and then the peer is looked up anew.
template <typename Queue>
Posted admit(Endpoint& endpoint, fi_addr_t to, const Intent& intent, size_t length, Queue queue) {
  for (bool polled = false;; polled = true) {
    const Posted posted = post_operation(*endpoint.engine, endpoint.index_of(to), intent, length, queue);
    if (posted == Posted::kAwaitsConnection) endpoint.progress.expect_events();
    if (posted != Posted::kNotYet || polled) return posted;
    endpoint.progress.poll();
  }
}

}  // namespace xfer
