#include "api/messages.hpp"

#include "api/limits.hpp"

namespace xfer {
namespace {

constexpr uint8_t kPlain = 0;
constexpr uint8_t kTagged = wire::kTagged;
constexpr uint8_t kHasData = wire::kHasData;

// FI_MORE is only a hint. Callers often pass the bits of the direction too.
constexpr uint64_t kSendFlags =
    kTransmitOpFlags | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE | FI_SEND | FI_MSG | FI_TAGGED;
constexpr uint64_t kReceiveFlags =
    FI_COMPLETION | FI_MORE | FI_RECV | FI_MSG | FI_TAGGED | FI_REMOTE_CQ_DATA | kCompletionLevels;
constexpr uint64_t kPeekFlags = FI_PEEK | FI_CLAIM | FI_DISCARD;

// Sending.

// With the lock.
[[gnu::noinline]] ssize_t send_later(Endpoint& endpoint, fi_addr_t to, Intent intent, const iovec* pieces,
                                     size_t count) {
  const Vector vector = check_vector(pieces, count);
  const auto queue = [&](Core& core, Peer& peer) { queue_send(core, peer, intent, vector.pieces); };
  return admit(endpoint, to, intent, vector.length, queue) == Posted::kNotYet ? -FI_EAGAIN : 0;
}

[[gnu::always_inline]] inline ssize_t send_buffer(fid_ep* handle, const void* start, size_t length, fi_addr_t to,
                                                  const Intent& intent) {
  Endpoint& endpoint = endpoint_of(handle);
  return guarded([&]() __attribute__((always_inline))->ssize_t {
    const BiasedLock::Guard guard(endpoint.progress.lock);
    if (send_at_once(*endpoint.engine, endpoint.index_of(to), intent, start, length)) [[likely]]
      return 0;
    const iovec piece{const_cast<void*>(start), length};
    return send_later(endpoint, to, intent, &piece, 1);
  });
}

ssize_t send_vector(fid_ep* handle, const iovec* pieces, size_t count, fi_addr_t to, const Intent& intent) {
  if (count == 0 || (count == 1 && pieces != nullptr)) {
    const iovec only = count == 1 ? *pieces : iovec{};
    return send_buffer(handle, only.iov_base, only.iov_len, to, intent);
  }
  Endpoint& endpoint = endpoint_of(handle);
  return guarded([&] {
    const BiasedLock::Guard guard(endpoint.progress.lock);
    return send_later(endpoint, to, intent, pieces, count);
  });
}

template <uint8_t Flags>
[[gnu::always_inline]] inline Intent by_default(fid_ep* handle, uint64_t tag, uint64_t data, void* context) {
  const Intent& defaults = endpoint_of(handle).default_intent;
  return {context, tag, data, Flags, defaults.level, defaults.report, defaults.inject};
}

template <uint8_t Flags>
[[gnu::noinline]] ssize_t send_generally(fid_ep* handle, const void* start, size_t length, fi_addr_t to, uint64_t tag,
                                         uint64_t data, void* context) {
  return send_buffer(handle, start, length, to, by_default<Flags>(handle, tag, data, context));
}

template <uint8_t Flags>
[[gnu::always_inline]] inline ssize_t send(fid_ep* handle, const void* start, size_t length, fi_addr_t to, uint64_t tag,
                                           uint64_t data, void* context) {
  Endpoint& endpoint = endpoint_of(handle);
  if (const BiasedLock::QuickGuard guard(endpoint.progress.lock); guard) {
    const Intent intent = by_default<Flags>(handle, tag, data, context);
    if (send_short(*endpoint.engine, endpoint.index_of(to), intent, start, length)) return 0;
  }
  return send_generally<Flags>(handle, start, length, to, tag, data, context);
}

template <uint8_t Flags>
[[gnu::noinline]] ssize_t inject_generally(fid_ep* handle, const void* start, size_t length, fi_addr_t to, uint64_t tag,
                                           uint64_t data) {
  return send_buffer(handle, start, length, to, injected(Flags, tag, data));
}

template <uint8_t Flags>
[[gnu::always_inline]] inline ssize_t inject(fid_ep* handle, const void* start, size_t length, fi_addr_t to,
                                             uint64_t tag, uint64_t data) {
  Endpoint& endpoint = endpoint_of(handle);
  const auto generally = [&]() __attribute__((always_inline)) {
    return inject_generally<Flags>(handle, start, length, to, tag, data);
  };
  return inject_short<Flags>(*endpoint.engine, endpoint.progress.lock, endpoint.index_of(to), start, length, tag, data,
                             generally);
}

template <typename Message>
ssize_t send_message(fid_ep* handle, const Message* message, uint64_t flags) {
  if (message == nullptr) return -FI_EINVAL;
  if ((flags & ~kSendFlags) != 0) return -FI_EBADFLAGS;
  Intent intent = endpoint_of(handle).intent(flags);
  intent.context = message->context;
  intent.data = message->data;
  if constexpr (std::is_same_v<Message, fi_msg_tagged>) {
    intent.tag = message->tag;
    intent.flags |= kTagged;
  }
  return send_vector(handle, message->msg_iov, message->iov_count, message->addr, intent);
}

// Receiving.

[[gnu::always_inline]] inline Wanted want(fid_ep* handle, fi_addr_t from, uint64_t tag, uint64_t ignore, void* context,
                                          uint64_t flags) {
  const Endpoint& endpoint = endpoint_of(handle);
  const fi_addr_t source = (from | endpoint.any_source) == FI_ADDR_UNSPEC ? FI_ADDR_UNSPEC : endpoint.index_of(from);
  return {source, tag, ignore, context, flags, endpoint.receive.reports(flags)};
}

// For the calls that take no flags.
[[gnu::always_inline]] inline Wanted want(fid_ep* handle, fi_addr_t from, uint64_t tag, uint64_t ignore,
                                          void* context) {
  return want(handle, from, tag, ignore, context, endpoint_of(handle).receive.flags);
}

template <bool Tagged, typename... Pieces>
[[gnu::always_inline]] inline ssize_t receive_into(Endpoint& endpoint, const Wanted& wanted, Pieces... buffer) {
  const BiasedLock::Guard guard(endpoint.progress.lock);
  if (post_receive<Tagged>(*endpoint.engine, wanted, buffer...) == Posted::kAwaitsConnection) [[unlikely]]
    endpoint.progress.expect_events();
  return 0;
}

template <bool Tagged>
[[gnu::always_inline]] inline ssize_t receive_buffer(fid_ep* handle, void* start, size_t length, const Wanted& wanted) {
  return guarded([&]() __attribute__((always_inline)) {
    check_buffer(start, length);
    return receive_into<Tagged>(endpoint_of(handle), wanted, start, length);
  });
}

template <bool Tagged>
ssize_t receive_vector(fid_ep* handle, const iovec* pieces, size_t count, const Wanted& wanted) {
  return guarded([&] {
    require(Tagged || (wanted.flags & FI_MULTI_RECV) == 0 || count <= 1, FI_EINVAL,
            "a multi-receive buffer must be one piece");
    return receive_into<Tagged>(endpoint_of(handle), wanted, check_vector(pieces, count).pieces);
  });
}

ssize_t peek_or_claim(Endpoint& endpoint, const fi_msg_tagged& message, const Wanted& wanted) {
  const bool claims = (wanted.flags & FI_CLAIM) != 0;
  const BiasedLock::Guard guard(endpoint.progress.lock);
  if ((wanted.flags & FI_PEEK) == 0) {
    require(claims, FI_EBADFLAGS, "FI_DISCARD needs FI_PEEK or FI_CLAIM");
    const Vector vector =
        (wanted.flags & FI_DISCARD) != 0 ? Vector{} : check_vector(message.msg_iov, message.iov_count);
    post_claim(*endpoint.engine, wanted, vector.pieces);
    return 0;
  }
  require(!claims || (wanted.context != nullptr && !endpoint.engine->claims.contains(wanted.context)), FI_EINVAL,
          "FI_CLAIM needs a context that holds no other claim");
  post_peek(*endpoint.engine, wanted);
  // A loop of peeks need not read its queue in between. The poll comes last, so that a peek finds only what the caller
  // could have seen before: MPICH looks at its own queue first, and takes a later find for the oldest message.
  endpoint.progress.poll();
  return 0;
}

ssize_t receive_message(fid_ep* handle, const fi_msg* message, uint64_t flags) {
  if (message == nullptr) return -FI_EINVAL;
  if ((flags & ~(kReceiveFlags | FI_MULTI_RECV)) != 0) return -FI_EBADFLAGS;
  return receive_vector<false>(handle, message->msg_iov, message->iov_count,
                               want(handle, message->addr, 0, 0, message->context, flags));
}

ssize_t receive_tagged_message(fid_ep* handle, const fi_msg_tagged* message, uint64_t flags) {
  if (message == nullptr) return -FI_EINVAL;
  if ((flags & ~(kReceiveFlags | kPeekFlags)) != 0) return -FI_EBADFLAGS;
  const Wanted wanted = want(handle, message->addr, message->tag, message->ignore, message->context, flags);
  if ((flags & kPeekFlags) == 0) return receive_vector<true>(handle, message->msg_iov, message->iov_count, wanted);
  return guarded([&] { return peek_or_claim(endpoint_of(handle), *message, wanted); });
}

[[gnu::noinline]] ssize_t receive_tagged_generally(fid_ep* handle, void* start, size_t length, void* /*descriptor*/,
                                                   fi_addr_t from, uint64_t tag, uint64_t ignore, void* context) {
  return receive_buffer<true>(handle, start, length, want(handle, from, tag, ignore, context));
}

ssize_t receive_tagged(fid_ep* handle, void* start, size_t length, void* descriptor, fi_addr_t from, uint64_t tag,
                       uint64_t ignore, void* context) {
  Endpoint& endpoint = endpoint_of(handle);
  const fi_addr_t source = from | endpoint.any_source;
  if (const BiasedLock::QuickGuard guard(endpoint.progress.lock);
      guard && express::post(*endpoint.engine, source, tag, ignore, start, length, context, endpoint.reports_receives))
    return 0;
  return receive_tagged_generally(handle, start, length, descriptor, source, tag, ignore, context);
}

}  // namespace

fi_ops_msg message_ops(Usable sends, Usable receives) {
  return {sizeof(fi_ops_msg),
          entry(
              receives,
              +[](fid_ep* ep, void* start, size_t length, void*, fi_addr_t from, void* context) {
                return receive_buffer<false>(ep, start, length, want(ep, from, 0, 0, context));
              }),
          entry(
              receives,
              +[](fid_ep* ep, const iovec* pieces, void**, size_t count, fi_addr_t from, void* context) {
                return receive_vector<false>(ep, pieces, count, want(ep, from, 0, 0, context));
              }),
          entry(receives, receive_message),
          entry(
              sends, +[](fid_ep* ep, const void* start, size_t length, void*, fi_addr_t to,
                         void* context) { return send<kPlain>(ep, start, length, to, 0, 0, context); }),
          entry(
              sends,
              +[](fid_ep* ep, const iovec* pieces, void**, size_t count, fi_addr_t to, void* context) {
                return send_vector(ep, pieces, count, to, by_default<kPlain>(ep, 0, 0, context));
              }),
          entry(sends, send_message<fi_msg>),
          entry(
              sends, +[](fid_ep* ep, const void* start, size_t length,
                         fi_addr_t to) { return inject<kPlain>(ep, start, length, to, 0, 0); }),
          entry(
              sends, +[](fid_ep* ep, const void* start, size_t length, void*, uint64_t data, fi_addr_t to,
                         void* context) { return send<kHasData>(ep, start, length, to, 0, data, context); }),
          entry(
              sends, +[](fid_ep* ep, const void* start, size_t length, uint64_t data, fi_addr_t to) {
                return inject<kHasData>(ep, start, length, to, 0, data);
              })};
}

fi_ops_tagged tagged_ops(Usable sends, Usable receives) {
  return {
      sizeof(fi_ops_tagged),
      entry(receives, receive_tagged),
      entry(
          receives,
          +[](fid_ep* ep, const iovec* pieces, void**, size_t count, fi_addr_t from, uint64_t tag, uint64_t ignore,
              void* context) { return receive_vector<true>(ep, pieces, count, want(ep, from, tag, ignore, context)); }),
      entry(receives, receive_tagged_message),
      entry(
          sends, +[](fid_ep* ep, const void* start, size_t length, void*, fi_addr_t to, uint64_t tag,
                     void* context) { return send<kTagged>(ep, start, length, to, tag, 0, context); }),
      entry(
          sends,
          +[](fid_ep* ep, const iovec* pieces, void**, size_t count, fi_addr_t to, uint64_t tag, void* context) {
            return send_vector(ep, pieces, count, to, by_default<kTagged>(ep, tag, 0, context));
          }),
      entry(sends, send_message<fi_msg_tagged>),
      entry(
          sends, +[](fid_ep* ep, const void* start, size_t length, fi_addr_t to,
                     uint64_t tag) { return inject<kTagged>(ep, start, length, to, tag, 0); }),
      entry(
          sends, +[](fid_ep* ep, const void* start, size_t length, void*, uint64_t data, fi_addr_t to, uint64_t tag,
                     void* context) { return send<kTagged | kHasData>(ep, start, length, to, tag, data, context); }),
      entry(
          sends, +[](fid_ep* ep, const void* start, size_t length, uint64_t data, fi_addr_t to, uint64_t tag) {
            return inject<kTagged | kHasData>(ep, start, length, to, tag, data);
          })};
}

}  // namespace xfer
