#include "api/rma.hpp"

#include "api/limits.hpp"
#include "engine/initiator.hpp"

namespace xfer {

Intent remote_intent(const Endpoint& endpoint, uint64_t flags, void* context, uint64_t data) {
  constexpr uint64_t kKnown =
      kTransmitOpFlags | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE;
  require((flags & ~kKnown) == 0, FI_EBADFLAGS, "unsupported flags for RMA or an atomic");
  Intent intent = endpoint.intent(flags);
  intent.context = context;
  intent.data = data;
  return intent;
}

Intent default_remote_intent(fid_ep* handle, void* context) {
  Intent intent = endpoint_of(handle).default_intent;
  intent.context = context;
  return intent;
}

Intent injected_remote_intent(fid_ep* handle) {
  return {.level = endpoint_of(handle).default_intent.level, .inject = true};
}

namespace {

ssize_t transfer(fid_ep* handle, uint64_t action, Intent intent, const Vector& local, fi_addr_t to,
                 const Targets& targets) {
  require(local.length == targets.length, FI_EINVAL, "the local and the remote buffer differ in length");
  if (action == FI_READ) {
    intent.inject = false;
    intent.flags = 0;
  }
  return submit(endpoint_of(handle), to, intent, local.length,
                [&](Core& core, Peer& peer) { queue_rma(core, peer, intent, action, local.pieces, targets.all()); });
}

ssize_t transfer_vector(fid_ep* handle, uint64_t action, const Intent& intent, const iovec* pieces, size_t count,
                        fi_addr_t to, uint64_t address, uint64_t key) {
  return guarded([&] {
    const Vector local = check_vector(pieces, count);
    const fi_rma_iov range{address, local.length, key};
    return transfer(handle, action, intent, local, to, {&range, 1, 1});
  });
}

ssize_t transfer_buffer(fid_ep* handle, uint64_t action, const Intent& intent, const void* start, size_t length,
                        fi_addr_t to, uint64_t address, uint64_t key) {
  const iovec piece{const_cast<void*>(start), length};
  return transfer_vector(handle, action, intent, &piece, 1, to, address, key);
}

template <uint64_t Action, typename Pointer>
ssize_t plain(fid_ep* handle, Pointer start, size_t length, void* /*descriptor*/, fi_addr_t to, uint64_t address,
              uint64_t key, void* context) {
  return transfer_buffer(handle, Action, default_remote_intent(handle, context), start, length, to, address, key);
}

template <uint64_t Action>
ssize_t vectored(fid_ep* handle, const iovec* pieces, void** /*descriptors*/, size_t count, fi_addr_t to,
                 uint64_t address, uint64_t key, void* context) {
  return transfer_vector(handle, Action, default_remote_intent(handle, context), pieces, count, to, address, key);
}

template <uint64_t Action>
ssize_t described(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) {
  return guarded([&] {
    require(message != nullptr, FI_EINVAL, "a null message");
    return transfer(handle, Action, remote_intent(endpoint_of(handle), flags, message->context, message->data),
                    check_vector(message->msg_iov, message->iov_count), message->addr,
                    {message->rma_iov, message->rma_iov_count, 1});
  });
}

Intent with_data(Intent intent, uint64_t data) {
  intent.flags = wire::kHasData;
  intent.data = data;
  return intent;
}

ssize_t inject(fid_ep* handle, const void* start, size_t length, fi_addr_t to, uint64_t address, uint64_t key) {
  return transfer_buffer(handle, FI_WRITE, injected_remote_intent(handle), start, length, to, address, key);
}

ssize_t write_data(fid_ep* handle, const void* start, size_t length, void* /*descriptor*/, uint64_t data, fi_addr_t to,
                   uint64_t address, uint64_t key, void* context) {
  return transfer_buffer(handle, FI_WRITE, with_data(default_remote_intent(handle, context), data), start, length, to,
                         address, key);
}

ssize_t inject_data(fid_ep* handle, const void* start, size_t length, uint64_t data, fi_addr_t to, uint64_t address,
                    uint64_t key) {
  return transfer_buffer(handle, FI_WRITE, with_data(injected_remote_intent(handle), data), start, length, to, address,
                         key);
}

}  // namespace

fi_ops_rma rma_ops(Usable reads, Usable writes) {
  return {sizeof(fi_ops_rma),
          entry(reads, plain<FI_READ, void*>),
          entry(reads, vectored<FI_READ>),
          entry(reads, described<FI_READ>),
          entry(writes, plain<FI_WRITE, const void*>),
          entry(writes, vectored<FI_WRITE>),
          entry(writes, described<FI_WRITE>),
          entry(writes, inject),
          entry(writes, write_data),
          entry(writes, inject_data)};
}

}  // namespace xfer
