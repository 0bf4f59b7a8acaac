// The calls of FI_RMA.
#include "api/transfer/arguments.hpp"

namespace xfer {
namespace {

rma::Targets targets_for(const Buffer& local, const fi_rma_iov* ranges, size_t count) {
  rma::Targets targets = targets_of(ranges, count, 1);
  require(local.length() == targets.length, FI_EINVAL, "the local and the remote buffer differ in length");
  return targets;
}

// Without `ranges`, the remote buffer is `only`, and as long as the local one.
[[gnu::noinline]] ssize_t transfer(fid_ep* handle, uint64_t action, const TxAttr& attr, const Vector& local,
                                   fi_addr_t to, fi_rma_iov only, const fi_msg_rma* ranges = nullptr) {
  Endpoint& endpoint = endpoint_of(handle);
  return submit(endpoint, local, attr.inject, [&](Core& core, const Buffer& buffer) {
    only.len = buffer.length();
    const rma::Targets targets =
        ranges != nullptr ? targets_for(buffer, ranges->rma_iov, ranges->rma_iov_count) : targets_for(buffer, &only, 1);
    return core.rma(endpoint.index_of(to), attr, action, buffer, targets);
  });
}

[[gnu::always_inline]] inline ssize_t transfer(fid_ep* handle, uint64_t action, const TxAttr& attr, const void* start,
                                               size_t length, void* const* desc, fi_addr_t to, uint64_t address,
                                               uint64_t key) {
  Endpoint& endpoint = endpoint_of(handle);
  if (endpoint.gpu_mrs != nullptr && attr.inject && !is_host_desc(endpoint, desc != nullptr ? *desc : nullptr))
      [[unlikely]] {
    const iovec piece{const_cast<void*>(start), length};
    return transfer(handle, action, attr, {&piece, desc, 1}, to, {address, 0, key});
  }
  return submit(
      endpoint, [&](Core & core) __attribute__((always_inline)) {
        check_buffer(start, length);
        require(length <= kMaxMessageSize, FI_EMSGSIZE, "the buffer is longer than max_msg_size");
        return core.rma(endpoint.index_of(to), attr, action, piece_of(endpoint, start, length, desc), address, key);
      });
}

// A read is never injected, and has no CQ data.
template <uint64_t Action>
TxAttr as(TxAttr attr) {
  if (Action == FI_READ) {
    attr.inject = false;
    attr.flags = 0;
  }
  return attr;
}

template <uint64_t Action, typename Pointer>
[[gnu::flatten]] ssize_t plain(fid_ep* handle, Pointer start, size_t length, void* desc, fi_addr_t to, uint64_t address,
                               uint64_t key, void* context) {
  return transfer(handle, Action, as<Action>(endpoint_of(handle).default_attr(context)), start, length, &desc, to,
                  address, key);
}

template <uint64_t Action>
ssize_t vectored(fid_ep* handle, const iovec* pieces, void** descs, size_t count, fi_addr_t to, uint64_t address,
                 uint64_t key, void* context) {
  return transfer(handle, Action, as<Action>(endpoint_of(handle).default_attr(context)), {pieces, descs, count}, to,
                  {address, 0, key});
}

template <uint64_t Action>
[[gnu::noinline, gnu::cold]] ssize_t defer_transfer(fid_ep* handle, const fi_msg_rma& message, uint64_t flags) {
  Endpoint& endpoint = endpoint_of(handle);
  const TxAttr attr = as<Action>(remote_attr(handle, untriggered(flags), message.context, message.data));
  const fi_addr_t to = endpoint.index_of(message.addr);
  return defer(endpoint, flags, message.context, FI_RMA | Action, [&](Core& core) {
    core.check_address(to);
    const Buffer buffer = buffer_of(endpoint, {message.msg_iov, message.desc, message.iov_count});
    const rma::Targets targets = targets_for(buffer, message.rma_iov, message.rma_iov_count);
    return [=, &core] { core.rma(to, attr, Action, buffer, targets); };
  });
}

template <uint64_t Action>
[[gnu::noinline]] ssize_t described_any(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) {
  return guarded([&] {
    require(message != nullptr, FI_EINVAL, "a null message");
    if (is_triggered(flags)) return defer_transfer<Action>(handle, *message, flags);
    return transfer(handle, Action, as<Action>(remote_attr(handle, flags, message->context, message->data)),
                    {message->msg_iov, message->desc, message->iov_count}, message->addr, {}, message);
  });
}

template <uint64_t Action>
[[gnu::flatten]] ssize_t described(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) {
  if (message == nullptr || (flags & ~kRemoteFlags) != 0 || message->iov_count != 1 || message->rma_iov_count != 1)
      [[unlikely]]
    return described_any<Action>(handle, message, flags);
  const iovec* local = message->msg_iov;
  const fi_rma_iov* remote = message->rma_iov;
  if (local == nullptr || remote == nullptr || local->iov_len != remote->len) [[unlikely]]
    return described_any<Action>(handle, message, flags);
  return guarded([&] {
    return transfer(handle, Action, as<Action>(remote_attr(handle, flags, message->context, message->data)),
                    local->iov_base, local->iov_len, message->desc, message->addr, remote->addr, remote->key);
  });
}

[[gnu::flatten]] ssize_t inject(fid_ep* handle, const void* start, size_t length, fi_addr_t to, uint64_t address,
                                uint64_t key) {
  return transfer(handle, FI_WRITE, injected_remote_attr(handle), start, length, nullptr, to, address, key);
}

[[gnu::flatten]] ssize_t write_data(fid_ep* handle, const void* start, size_t length, void* desc, uint64_t data,
                                    fi_addr_t to, uint64_t address, uint64_t key, void* context) {
  const TxAttr attr = endpoint_of(handle).default_attr(context, wire::kHasData, 0, data);
  return transfer(handle, FI_WRITE, attr, start, length, &desc, to, address, key);
}

ssize_t inject_data(fid_ep* handle, const void* start, size_t length, uint64_t data, fi_addr_t to, uint64_t address,
                    uint64_t key) {
  return transfer(handle, FI_WRITE, injected_remote_attr(handle, wire::kHasData, data), start, length, nullptr, to,
                  address, key);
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
