// The calls of FI_MSG and FI_TAGGED.
#include "api/transfer/arguments.hpp"

namespace xfer {
namespace {

// Callers often pass the bits of the direction too.
constexpr uint64_t kSendFlags =
    kTransmitOpFlags | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE | FI_SEND | FI_MSG | FI_TAGGED;
constexpr uint64_t kReceiveFlags =
    FI_COMPLETION | FI_MORE | FI_RECV | FI_MSG | FI_TAGGED | FI_REMOTE_CQ_DATA | kCompletionLevels;
constexpr uint64_t kPeekFlags = FI_PEEK | FI_CLAIM | FI_DISCARD;

// Sending.

[[gnu::noinline]] ssize_t queue_send(Endpoint& endpoint, Vector vector, fi_addr_t to, TxAttr attr) {
  return submit(endpoint, vector, attr.inject,
                [&](Core& core, const Buffer& buffer) { return core.send(endpoint.index_of(to), attr, buffer); });
}

// `token` is the biased lock if the caller holds it, and else null. `to` has been through index_of.
[[gnu::always_inline]] inline ssize_t send_buffer(Endpoint& endpoint, const void* start, size_t length,
                                                  void* const* desc, fi_addr_t to, const TxAttr& attr,
                                                  Biased::Token token, bool tries_ring = true) {
  return guarded([&]() __attribute__((always_inline))->ssize_t {
    if (const Locked worker(endpoint.worker, token);
        (start != nullptr || length == 0) && (!attr.inject || length <= kInjectSize) &&
        ((tries_ring && endpoint.engine->try_send_by_ring<false>(to, attr, start, length)) ||
         endpoint.engine->try_send_by_nic(to, attr, start, length))) [[likely]]
      return 0;
    const iovec piece{const_cast<void*>(start), length};
    return queue_send(endpoint, {&piece, desc, 1}, to, attr);
  });
}

[[gnu::flatten]] ssize_t send_vector(Endpoint& endpoint, const Vector& vector, fi_addr_t to, const TxAttr& attr) {
  if (vector.count != 1 || vector.pieces == nullptr ||
      (endpoint.gpu_mrs != nullptr && !is_host_desc(endpoint, vector.descs != nullptr ? *vector.descs : nullptr)))
    return queue_send(endpoint, vector, to, attr);
  return send_buffer(endpoint, vector.pieces->iov_base, vector.pieces->iov_len, vector.descs, endpoint.index_of(to),
                     attr, Biased(endpoint.worker).release());
}

// The call forms that take one buffer and no flags. Each has instantiations that keep its arguments in registers.
template <uint8_t Flags, bool Inject>
struct SendForm {
  static TxAttr attr(const Endpoint& endpoint, uint64_t tag, uint64_t data, void* context) {
    if ((Flags & wire::kHasData) == 0) data = 0;
    return Inject ? TxAttr{.tag = tag, .data = data, .flags = Flags, .inject = true}
                  : endpoint.default_attr(context, Flags, tag, data);
  }

  // With `Short` the message is short, the lock is held, and the ring has been tried.
  template <bool Short>
  [[gnu::noinline, gnu::flatten]] static ssize_t send_by_calls(Endpoint& endpoint, const void* start, size_t length,
                                                               fi_addr_t to, uint64_t tag, Biased::Token token,
                                                               uint64_t data, void* desc, void* context) {
    if (Short && (length > kShortPayload || start == nullptr || token == nullptr)) __builtin_unreachable();
    return send_buffer(endpoint, start, length, Inject || Short ? nullptr : &desc, to,
                       attr(endpoint, tag, data, context), token, !Short);
  }

  // With FI_HMEM.
  [[gnu::always_inline]] static ssize_t send_any(fid_ep* handle, const void* start, size_t length, fi_addr_t to,
                                                 uint64_t tag, uint64_t data = 0, void* desc = nullptr,
                                                 void* context = nullptr) {
    Endpoint& endpoint = endpoint_of(handle);
    if (is_host_desc(endpoint, desc)) return send(handle, start, length, to, tag, data, desc, context);
    const iovec piece{const_cast<void*>(start), length};
    return queue_send(endpoint, {&piece, &desc, 1}, to, attr(endpoint, tag, data, context));
  }

  // A short message on a ring is tried first and apart, since that needs no call and so saves no registers.
  [[gnu::always_inline]] static ssize_t send(fid_ep* handle, const void* start, size_t length, fi_addr_t to,
                                             uint64_t tag, uint64_t data = 0, void* desc = nullptr,
                                             void* context = nullptr) {
    Endpoint& endpoint = endpoint_of(handle);
    to = endpoint.index_of(to);
    Biased worker(endpoint.worker);
    if (!worker || length > kShortPayload || start == nullptr)
      return send_by_calls<false>(endpoint, start, length, to, tag, worker.release(), data, desc, context);
    if (endpoint.engine->try_send_by_ring<true>(to, attr(endpoint, tag, data, context), start, length)) [[likely]]
      return 0;
    return send_by_calls<true>(endpoint, start, length, to, tag, worker.release(), data, desc, context);
  }
};

// Receiving.

[[gnu::always_inline]] inline fi_addr_t source_of(const Endpoint& endpoint, fi_addr_t from) {
  return from | endpoint.any_source;
}

Buffer receive_buffer_of(const Endpoint& endpoint, const Vector& vector, const tagged::RxAttr& attr) {
  require(!attr.multi || vector.count <= 1, FI_EINVAL, "a multi-receive buffer must be one piece");
  return buffer_of(endpoint, vector);
}

[[gnu::noinline]] ssize_t receive_vector(Endpoint& endpoint, Vector vector, fi_addr_t from, tagged::RxAttr attr) {
  return submit(endpoint, [&](Core& core) {
    return core.receive(source_of(endpoint, from), attr, receive_buffer_of(endpoint, vector, attr));
  });
}

ssize_t peek_or_claim(Endpoint& endpoint, const fi_msg_tagged& message, const tagged::RxAttr& attr, uint64_t flags) {
  const Locked worker(endpoint.worker);
  if ((flags & FI_PEEK) != 0) {
    endpoint.engine->peek(source_of(endpoint, message.addr), attr, flags);
    // A loop of peeks need not read its queue in between. The poll comes last, so that a peek finds only what the
    // caller could have seen before: MPICH looks at its own queue first, and takes a later find for the oldest message.
    worker->poll();
    return 0;
  }
  require((flags & FI_CLAIM) != 0, FI_EBADFLAGS, "FI_DISCARD needs FI_PEEK or FI_CLAIM");
  const bool discards = (flags & FI_DISCARD) != 0;
  const Buffer buffer = buffer_of(endpoint, {message.msg_iov, message.desc, discards ? 0 : message.iov_count});
  endpoint.engine->receive_claimed(attr, discards ? nullptr : &buffer);
  return 0;
}

// Triggers.

[[gnu::cold]] ssize_t defer_send(Endpoint& endpoint, Vector vector, fi_addr_t to, TxAttr attr, uint64_t flags) {
  to = endpoint.index_of(to);
  attr.more = false;
  return defer(endpoint, flags, attr.context, tagged::send_flags(attr), [&](Core& core) {
    core.check_address(to);
    return [=, &core, buffer = buffer_of(endpoint, vector)] { core.send(to, attr, buffer); };
  });
}

[[gnu::cold]] ssize_t defer_receive(Endpoint& endpoint, Vector vector, fi_addr_t from, tagged::RxAttr attr,
                                    uint64_t flags) {
  from = source_of(endpoint, from);
  return defer(endpoint, flags, attr.context, tagged::receive_flags(attr.tagged), [&](Core& core) {
    if (from != FI_ADDR_UNSPEC) core.check_address(from);
    return [=, &core, buffer = receive_buffer_of(endpoint, vector, attr)] { core.receive(from, attr, buffer); };
  });
}

// The two op tables differ only in the arguments for a tag, of which `Tag` is one or none. Each has a second
// instantiation for FI_HMEM, so that the quickest calls make no test for it otherwise.
template <bool HasGpus, typename Message, typename... Tag>
struct Calls {
  static constexpr bool kIsTagged = sizeof...(Tag) != 0;
  static constexpr uint8_t kPlain = kIsTagged ? wire::kTagged : 0;
  static constexpr uint8_t kWithData = kPlain | wire::kHasData;

  template <uint8_t Flags, bool Inject, typename... Arguments>
  [[gnu::always_inline]] static ssize_t send_as(Arguments... arguments) {
    return HasGpus ? SendForm<Flags, Inject>::send_any(arguments...) : SendForm<Flags, Inject>::send(arguments...);
  }

  static tagged::RxAttr rx_attr(const Endpoint& endpoint, Tag... tag, Tag... ignore, void* context) {
    return {(0 | ... | tag), (0 | ... | ignore),        context,
            kIsTagged,       endpoint.reports_receives, !kIsTagged && (endpoint.receive.flags & FI_MULTI_RECV) != 0};
  }

  [[gnu::flatten]] static ssize_t recv(fid_ep* ep, void* start, size_t length, void* desc, fi_addr_t from, Tag... tag,
                                       Tag... ignore, void* context) {
    Endpoint& endpoint = endpoint_of(ep);
    from = source_of(endpoint, from);
    if (const Biased worker(endpoint.worker);
        worker && start != nullptr && (!HasGpus || is_host_desc(endpoint, desc)) &&
        endpoint.engine->try_receive(from, rx_attr(endpoint, tag..., ignore..., context),
                                     [&] { return host_piece_of(endpoint, start, length, &desc); })) [[likely]]
      return 0;
    return recv_any(ep, start, length, desc, from, tag..., ignore..., context);
  }

  [[gnu::noinline, gnu::flatten]] static ssize_t recv_any(fid_ep* ep, void* start, size_t length, void* desc,
                                                          fi_addr_t from, Tag... tag, Tag... ignore, void* context) {
    Endpoint& endpoint = endpoint_of(ep);
    length = endpoint.room_of(start, length);
    return submit(endpoint, [&](Core& core) {
      check_buffer(start, length);
      require(length <= kMaxMessageSize, FI_EMSGSIZE, "the buffer is longer than max_msg_size");
      return core.receive(from, rx_attr(endpoint, tag..., ignore..., context),
                          Buffer(piece_of(endpoint, start, length, &desc)));
    });
  }

  static ssize_t recvv(fid_ep* ep, const iovec* pieces, void** descs, size_t count, fi_addr_t from, Tag... tag,
                       Tag... ignore, void* context) {
    return receive_vector(endpoint_of(ep), {pieces, descs, count}, from,
                          rx_attr(endpoint_of(ep), tag..., ignore..., context));
  }

  static ssize_t recvmsg(fid_ep* ep, const Message* message, uint64_t flags) {
    if (message == nullptr) return -FI_EINVAL;
    if ((flags & ~(kReceiveFlags | FI_TRIGGER | (kIsTagged ? kPeekFlags : FI_MULTI_RECV))) != 0) return -FI_EBADFLAGS;
    Endpoint& endpoint = endpoint_of(ep);
    tagged::RxAttr attr{
        0, 0, message->context, kIsTagged, endpoint.receive.reports(flags), (flags & FI_MULTI_RECV) != 0};
    if constexpr (kIsTagged) {
      attr.tag = message->tag;
      attr.ignore = message->ignore;
    }
    const Vector vector{message->msg_iov, message->desc, message->iov_count};
    if ((flags & (FI_TRIGGER | kPeekFlags)) == 0) [[likely]]
      return receive_vector(endpoint, vector, message->addr, attr);
    if constexpr (kIsTagged) {
      if ((flags & FI_TRIGGER) == 0) return guarded([&] { return peek_or_claim(endpoint, *message, attr, flags); });
    }
    return defer_receive(endpoint, vector, message->addr, attr, flags);
  }

  [[gnu::flatten]] static ssize_t send(fid_ep* ep, const void* start, size_t length, void* desc, fi_addr_t to,
                                       Tag... tag, void* context) {
    return send_as<kPlain, false>(ep, start, length, to, (0 | ... | tag), 0, desc, context);
  }

  static ssize_t sendv(fid_ep* ep, const iovec* pieces, void** descs, size_t count, fi_addr_t to, Tag... tag,
                       void* context) {
    return send_vector(endpoint_of(ep), {pieces, descs, count}, to,
                       endpoint_of(ep).default_attr(context, kPlain, tag...));
  }

  static TxAttr tx_attr(const Endpoint& endpoint, const Message& message, uint64_t flags) {
    TxAttr attr = endpoint.attr(flags, message.context, message.data);
    attr.flags |= kPlain;
    if constexpr (kIsTagged) attr.tag = message.tag;
    return attr;
  }

  static ssize_t sendmsg(fid_ep* ep, const Message* message, uint64_t flags) {
    if (message == nullptr) return -FI_EINVAL;
    Endpoint& endpoint = endpoint_of(ep);
    const Vector vector{message->msg_iov, message->desc, message->iov_count};
    if ((flags & ~kSendFlags) == 0) [[likely]]
      return send_vector(endpoint, vector, message->addr, tx_attr(endpoint, *message, flags));
    if ((flags & ~kSendFlags) != FI_TRIGGER) return -FI_EBADFLAGS;
    return defer_send(endpoint, vector, message->addr, tx_attr(endpoint, *message, flags), flags);
  }

  [[gnu::flatten]] static ssize_t inject(fid_ep* ep, const void* start, size_t length, fi_addr_t to, Tag... tag) {
    return send_as<kPlain, true>(ep, start, length, to, (0 | ... | tag));
  }

  [[gnu::flatten]] static ssize_t senddata(fid_ep* ep, const void* start, size_t length, void* desc, uint64_t data,
                                           fi_addr_t to, Tag... tag, void* context) {
    return send_as<kWithData, false>(ep, start, length, to, (0 | ... | tag), data, desc, context);
  }

  [[gnu::flatten]] static ssize_t injectdata(fid_ep* ep, const void* start, size_t length, uint64_t data, fi_addr_t to,
                                             Tag... tag) {
    return send_as<kWithData, true>(ep, start, length, to, (0 | ... | tag), data);
  }

  template <typename Table>
  static Table table(Usable sends, Usable receives) {
    return {sizeof(Table),          entry(receives, recv),   entry(receives, recvv), entry(receives, recvmsg),
            entry(sends, send),     entry(sends, sendv),     entry(sends, sendmsg),  entry(sends, inject),
            entry(sends, senddata), entry(sends, injectdata)};
  }
};

}  // namespace

fi_ops_msg message_ops(Usable sends, Usable receives, bool has_gpus) {
  return has_gpus ? Calls<true, fi_msg>::table<fi_ops_msg>(sends, receives)
                  : Calls<false, fi_msg>::table<fi_ops_msg>(sends, receives);
}

fi_ops_tagged tagged_ops(Usable sends, Usable receives, bool has_gpus) {
  return has_gpus ? Calls<true, fi_msg_tagged, uint64_t>::table<fi_ops_tagged>(sends, receives)
                  : Calls<false, fi_msg_tagged, uint64_t>::table<fi_ops_tagged>(sends, receives);
}

}  // namespace xfer
