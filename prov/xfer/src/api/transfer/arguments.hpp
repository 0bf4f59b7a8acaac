// What the calls that move data have in common: their op tables, their arguments, and their way into the engine.
#pragma once

#include "api/endpoint/endpoint.hpp"

namespace xfer {

fi_ops_msg message_ops(Usable sends, Usable receives, bool has_gpus);
fi_ops_tagged tagged_ops(Usable sends, Usable receives, bool has_gpus);
fi_ops_rma rma_ops(Usable reads, Usable writes);
fi_ops_atomic atomic_ops(Usable fetching, Usable plain);
// Sets the calls that take single buffers, which go through the vector calls of the handle's own table.
void take_buffers_as_vectors(fi_ops_atomic& table);
int query_atomic(fid_domain* domain, fi_datatype datatype, fi_op operation, fi_atomic_attr* attributes, uint64_t flags);

// A local buffer, as a call gives it.
struct Vector {
  const iovec* pieces;
  void* const* descs;
  size_t count;
};

inline void check_buffer(const void* start, size_t length) {
  require(start != nullptr || length == 0, FI_EINVAL, "a null buffer with a length");
}

// Whether a buffer is sure to be host memory, by its desc alone.
[[gnu::always_inline]] inline bool is_host_desc(const Endpoint& endpoint, const void* desc) {
  return endpoint.describes_gpu_memory && !GpuMrs::is_their_kind(desc);
}

// The next four need the lock.

// A piece that is always copied has no use for its Mr, so its desc is not read.
[[gnu::always_inline]] inline Piece host_piece_of(const Endpoint& endpoint, const void* start, size_t length,
                                                  void* const* desc) {
  Mr* mr = length > kLargestUndescribed && desc != nullptr && !endpoint.domain->mrs.empty()
               ? endpoint.domain->mrs.at(*desc)
               : nullptr;
  return {static_cast<std::byte*>(const_cast<void*>(start)), length, mr};
}

// With FI_HMEM. It may ask the driver.
Piece locate(const Endpoint& endpoint, const void* start, size_t length, void* const* desc);

[[gnu::always_inline]] inline Piece piece_of(const Endpoint& endpoint, const void* start, size_t length,
                                             void* const* desc) {
  if (endpoint.gpu_mrs != nullptr) [[unlikely]]
    return locate(endpoint, start, length, desc);
  return host_piece_of(endpoint, start, length, desc);
}

inline Buffer buffer_of(const Endpoint& endpoint, const Vector& vector) {
  // Not require(), which the static analyzer does not follow from this deep in a call.
  if (vector.count > kIovLimit || (vector.pieces == nullptr && vector.count != 0)) [[unlikely]]
    refuse(FI_EINVAL, "a null vector, or more pieces than iov_limit");
  Buffer buffer(Piece{});
  for (size_t index = 0; index < vector.count; ++index) {
    const auto [start, length] = vector.pieces[index];
    check_buffer(start, length);
    require(length <= kMaxMessageSize - buffer.length(), FI_EMSGSIZE, "the buffer is longer than max_msg_size");
    buffer.append(piece_of(endpoint, start, length, vector.descs != nullptr ? &vector.descs[index] : nullptr));
  }
  return buffer;
}

// Runs `post` on the engine with the lock. An inject that is held back is posted anew after one poll.
template <typename Post>
ssize_t submit(Endpoint& endpoint, Post post) {
  return guarded([&]() -> ssize_t {
    const Locked worker(endpoint.worker);
    for (bool has_polled = false;; has_polled = true) {
      const Posted posted = post(*endpoint.engine);
      if (posted <= Posted::kAwaitsPoll) [[likely]] {
        if (posted == Posted::kAwaitsPoll) worker->wake();
        return 0;
      }
      if (posted == Posted::kNotYet && has_polled) return -FI_EAGAIN;
      worker->follow_up(posted);
      if (posted != Posted::kNotYet) return 0;
    }
  });
}

// With FI_HMEM: a buffer of up to kInjectSize that is about to be copied, as host memory. It waits for a GPU, but holds
// no lock meanwhile.
class HostCopy {
 public:
  HostCopy(Endpoint& endpoint, const Vector& vector);

  Buffer buffer;

 private:
  std::shared_ptr<Chunk> chunk_;
};

// As submit, and `post` gets the vector's buffer too.
template <typename Post>
ssize_t submit(Endpoint& endpoint, const Vector& vector, bool is_injected, Post post) {
  if (endpoint.gpu_mrs == nullptr || !is_injected) [[likely]]
    return submit(endpoint, [&](Core& core) { return post(core, buffer_of(endpoint, vector)); });
  return guarded([&] {
    const HostCopy copy(endpoint, vector);
    return submit(endpoint, [&](Core& core) { return post(core, copy.buffer); });
  });
}

// For a call with FI_TRIGGER, whose `context` names the counter and the threshold. `prepare` runs with the lock, checks
// the other arguments, and returns what is to post the operation. `action` has the flags of its completion.
ssize_t defer(Endpoint& endpoint, uint64_t flags, void* context, uint64_t action,
              const std::function<std::function<void()>(Core&)>& prepare);

// What follows is for RMA and atomics.

// `Range` is fi_rma_iov or fi_rma_ioc, and `unit` the bytes of what it counts.
template <typename Range>
rma::Targets targets_of(const Range* ranges, size_t count, size_t unit) {
  require(count <= kIovLimit && (ranges != nullptr || count == 0), FI_EINVAL,
          "a null remote vector, or more pieces than rma_iov_limit");
  rma::Targets targets;
  for (const auto& [address, units, key] : std::span(ranges, count)) {
    require(units <= (kMaxMessageSize - targets.length) / unit, FI_EMSGSIZE,
            "the remote buffer is longer than max_msg_size");
    targets.add({key, 0, address, units * unit});
  }
  return targets;
}

// For the calls that take flags.
inline constexpr uint64_t kRemoteFlags =
    kTransmitOpFlags | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE;
inline TxAttr remote_attr(fid_ep* handle, uint64_t flags, void* context, uint64_t data) {
  require((flags & ~kRemoteFlags) == 0, FI_EBADFLAGS, "unsupported flags for RMA or an atomic");
  return endpoint_of(handle).attr(flags, context, data);
}

// Whether that is the only one of its flags that remote_attr does not take.
inline bool is_triggered(uint64_t flags) {
  return (flags & ~kRemoteFlags) != 0 && (flags & ~kRemoteFlags) == FI_TRIGGER;
}
// Those that it does take. FI_MORE means nothing by the time that the operation is posted.
inline uint64_t untriggered(uint64_t flags) { return flags & ~(FI_TRIGGER | FI_MORE); }

// An injected write or atomic counts only once it has reached the endpoint's default level.
inline TxAttr injected_remote_attr(fid_ep* handle, uint8_t flags = 0, uint64_t data = 0) {
  return {.data = data, .flags = flags, .level = endpoint_of(handle).default_attr(nullptr).level, .inject = true};
}

}  // namespace xfer
