// The calls of FI_RMA.
#pragma once

#include <rdma/fi_rma.h>

#include "api/arguments.hpp"

namespace xfer {

fi_ops_rma rma_ops(Usable reads, Usable writes);

// What follows is shared with atomics.

struct Targets {
  // `Range` is fi_rma_iov or fi_rma_ioc, and `unit` the bytes of what it counts.
  template <typename Range>
  Targets(const Range* ranges, size_t range_count, size_t unit) : count(range_count) {
    require(count <= kIovLimit && (ranges != nullptr || count == 0), FI_EINVAL,
            "a null remote vector, or more pieces than rma_iov_limit");
    for (size_t index = 0; index < count; ++index) {
      const auto& [address, units, key] = ranges[index];
      require(units <= (kMaxMessageSize - length) / unit, FI_EMSGSIZE, "the remote buffer is longer than max_msg_size");
      storage[index] = {key, 0, address, units * unit};
      length += units * unit;
    }
  }

  [[nodiscard]] std::span<const wire::Target> all() const { return {storage.data(), count}; }

  size_t count;
  size_t length = 0;
  std::array<wire::Target, kIovLimit> storage;
};

// For the calls that take flags.
Intent remote_intent(const Endpoint& endpoint, uint64_t flags, void* context, uint64_t data);
// For those that take a context and no flags.
Intent default_remote_intent(fid_ep* handle, void* context);
// For the injects, which count only once they have reached the endpoint's default level.
Intent injected_remote_intent(fid_ep* handle);

// Runs `queue` on the core and the peer, unless the operation has to be tried again.
template <typename Queue>
ssize_t submit(Endpoint& endpoint, fi_addr_t to, const Intent& intent, size_t length, Queue queue) {
  const BiasedLock::Guard guard(endpoint.progress.lock);
  if (admit(endpoint, to, intent, length, queue) == Posted::kNotYet) return -FI_EAGAIN;
  endpoint.progress.wake();
  return 0;
}

}  // namespace xfer
