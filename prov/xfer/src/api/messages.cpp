#include "api/messages.hpp"

#include "api/limits.hpp"
#include "engine/express.hpp"
#include "engine/unexpected.hpp"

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
[[gnu::noinline]] ssize_t send_later(Endpoint& endpoint, Peer& peer, Intent intent, const iovec* pieces, size_t count) {
  const Vector vector = check_vector(pieces, count);
  if (!admit(endpoint, peer, intent, vector.length)) return -FI_EAGAIN;
  queue_send(*endpoint.engine, peer, intent, vector.pieces);
  if (!peer.is_open()) endpoint.progress.expect_events();
  return 0;
}

// With the lock.
[[gnu::always_inline]] inline ssize_t send_to(Endpoint& endpoint, Peer& peer, const Intent& intent, const void* start,
                                              size_t length) {
  const bool plain = start != nullptr ? !intent.inject || length <= kInjectSize : length == 0;
  if (plain && try_send(*endpoint.engine, peer, intent, start, length)) [[likely]]
    return 0;
  const iovec piece{const_cast<void*>(start), length};
  return send_later(endpoint, peer, intent, &piece, 1);
}

[[gnu::always_inline]] inline ssize_t send_buffer(fid_ep* handle, const void* start, size_t length, fi_addr_t to,
                                                  const Intent& intent) {
  Endpoint& endpoint = endpoint_of(handle);
  return guarded([&]() __attribute__((always_inline))->ssize_t {
    const BiasedLock::Guard guard(endpoint.progress.lock);
    return send_to(endpoint, endpoint.peer_at(to), intent, start, length);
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
    return send_later(endpoint, endpoint.peer_at(to), intent, pieces, count);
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
    Peer* peer = express::clear_peer(*endpoint.engine, endpoint.index_of(to), intent, start, length);
    if (peer != nullptr && peer->clear->has_ring &&
        express::send_by_ring(*endpoint.engine, *peer, intent, start, length))
      return 0;
  }
  return send_generally<Flags>(handle, start, length, to, tag, data, context);
}

constexpr Intent injected(uint8_t flags, uint64_t tag, uint64_t data) {
  return {nullptr, tag, data, flags, Level::kInject, false, true};
}

template <uint8_t Flags>
[[gnu::noinline]] ssize_t inject_generally(fid_ep* handle, const void* start, size_t length, fi_addr_t to, uint64_t tag,
                                           uint64_t data) {
  return send_buffer(handle, start, length, to, injected(Flags, tag, data));
}

// The lock is passed on, so that the way by a ring stays free of calls.
template <uint8_t Flags>
[[gnu::noinline]] ssize_t inject_by_call(Endpoint& endpoint, const void* start, size_t length, Peer& peer, uint64_t tag,
                                         BiasedLock::QuickGuard::Token token, uint64_t data) {
  return guarded([&]() __attribute__((always_inline))->ssize_t {
    const BiasedLock::QuickGuard guard(token);
    if (express::inject_by_call<Flags>(peer, tag, data, start, length)) [[likely]]
      return 0;
    return send_to(endpoint, peer, injected(Flags, tag, data), start, length);
  });
}

template <uint8_t Flags>
[[gnu::always_inline]] inline ssize_t inject(fid_ep* handle, const void* start, size_t length, fi_addr_t to,
                                             uint64_t tag, uint64_t data) {
  Endpoint& endpoint = endpoint_of(handle);
  if (BiasedLock::QuickGuard guard(endpoint.progress.lock); guard) [[likely]] {
    const Intent intent = injected(Flags, tag, data);
    if (Peer* peer = express::clear_peer(*endpoint.engine, endpoint.index_of(to), intent, start, length)) [[likely]] {
      if (!peer->clear->has_ring)
        return inject_by_call<Flags>(endpoint, start, length, *peer, tag, guard.release(), data);
      if (express::send_by_ring(*endpoint.engine, *peer, intent, start, length)) return 0;
    }
  }
  return inject_generally<Flags>(handle, start, length, to, tag, data);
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

struct Wanted {
  fi_addr_t source;
  uint64_t tag;
  uint64_t ignore;
  void* context;
  uint64_t flags;
};

[[gnu::always_inline]] inline Peer* source_of(Endpoint& endpoint, fi_addr_t source) {
  return source != FI_ADDR_UNSPEC && (endpoint.caps & FI_DIRECTED_RECV) != 0 ? &endpoint.peer_at(source) : nullptr;
}

// The caller assigns the buffer.
template <bool Tagged>
[[gnu::always_inline]] inline Receive& make_receive(Endpoint& endpoint, Peer* source, const Wanted& wanted) {
  Receive& receive = endpoint.engine->receive_pool.make();
  receive.source = source;
  receive.tag = wanted.tag;
  receive.ignore = wanted.ignore;
  receive.context = wanted.context;
  receive.tagged = Tagged;
  receive.report = endpoint.receive.reports(wanted.flags);
  receive.multi = !Tagged && (wanted.flags & FI_MULTI_RECV) != 0;
  return receive;
}

// `buffer` is what Buffer::assign takes, and has been checked.
template <bool Tagged, typename... Pieces>
[[gnu::always_inline]] inline ssize_t post_receive(Endpoint& endpoint, const Wanted& wanted, Pieces... buffer) {
  const BiasedLock::Guard guard(endpoint.progress.lock);
  Peer* source = source_of(endpoint, wanted.source);
  Receive& receive = make_receive<Tagged>(endpoint, source, wanted);
  receive.buffer.assign(buffer...);
  post(*endpoint.engine, receive);
  if (source != nullptr && source->gone) [[unlikely]]
    endpoint.progress.expect_events();
  return 0;
}

template <bool Tagged>
[[gnu::always_inline]] inline ssize_t receive_buffer(fid_ep* handle, void* start, size_t length, const Wanted& wanted) {
  return guarded([&]() __attribute__((always_inline)) {
    check_buffer(start, length);
    return post_receive<Tagged>(endpoint_of(handle), wanted, start, length);
  });
}

template <bool Tagged>
ssize_t receive_vector(fid_ep* handle, const iovec* pieces, size_t count, const Wanted& wanted) {
  return guarded([&] {
    require(Tagged || (wanted.flags & FI_MULTI_RECV) == 0 || count <= 1, FI_EINVAL,
            "a multi-receive buffer must be one piece");
    return post_receive<Tagged>(endpoint_of(handle), wanted, check_vector(pieces, count).pieces);
  });
}

ssize_t peek_or_claim(Endpoint& endpoint, const fi_msg_tagged& message, const Wanted& wanted) {
  const bool claims = (wanted.flags & FI_CLAIM) != 0;
  const bool discards = (wanted.flags & FI_DISCARD) != 0;
  const bool report = endpoint.receive.reports(wanted.flags);
  const BiasedLock::Guard guard(endpoint.progress.lock);
  Engine& engine = *endpoint.engine;
  if ((wanted.flags & FI_PEEK) != 0) {
    require(!claims || (wanted.context != nullptr && !engine.claims.contains(wanted.context)), FI_EINVAL,
            "FI_CLAIM needs a context that holds no other claim");
    // A loop of peeks need not read its queue in between.
    endpoint.progress.poll();
    peek(engine,
         {source_of(endpoint, wanted.source), wanted.tag, wanted.ignore, wanted.context, report, claims, discards});
    return 0;
  }
  require(claims, FI_EBADFLAGS, "FI_DISCARD needs FI_PEEK or FI_CLAIM");
  const Vector vector = discards ? Vector{} : check_vector(message.msg_iov, message.iov_count);
  Unexpected* claimed = take_claim(engine, wanted.context);
  require(claimed != nullptr, FI_EINVAL, "FI_CLAIM: no message has been claimed with this context");
  if (discards) {
    discard(engine, *claimed, wanted.context, report);
  } else {
    Receive& receive = make_receive<true>(endpoint, nullptr, wanted);
    receive.buffer.assign(vector.pieces);
    deliver(engine, *claimed, receive);
  }
  return 0;
}

ssize_t receive_message(fid_ep* handle, const fi_msg* message, uint64_t flags) {
  if (message == nullptr) return -FI_EINVAL;
  if ((flags & ~(kReceiveFlags | FI_MULTI_RECV)) != 0) return -FI_EBADFLAGS;
  return receive_vector<false>(handle, message->msg_iov, message->iov_count,
                               {message->addr, 0, 0, message->context, flags});
}

ssize_t receive_tagged_message(fid_ep* handle, const fi_msg_tagged* message, uint64_t flags) {
  if (message == nullptr) return -FI_EINVAL;
  if ((flags & ~(kReceiveFlags | kPeekFlags)) != 0) return -FI_EBADFLAGS;
  const Wanted wanted{message->addr, message->tag, message->ignore, message->context, flags};
  if ((flags & kPeekFlags) == 0) return receive_vector<true>(handle, message->msg_iov, message->iov_count, wanted);
  return guarded([&] { return peek_or_claim(endpoint_of(handle), *message, wanted); });
}

uint64_t receive_defaults(fid_ep* handle) { return endpoint_of(handle).receive.flags; }

[[gnu::noinline]] ssize_t receive_tagged_generally(fid_ep* handle, void* start, size_t length, void* /*descriptor*/,
                                                   fi_addr_t from, uint64_t tag, uint64_t ignore, void* context) {
  return receive_buffer<true>(handle, start, length, {from, tag, ignore, context, receive_defaults(handle)});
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
                return receive_buffer<false>(ep, start, length, {from, 0, 0, context, receive_defaults(ep)});
              }),
          entry(
              receives,
              +[](fid_ep* ep, const iovec* pieces, void**, size_t count, fi_addr_t from, void* context) {
                return receive_vector<false>(ep, pieces, count, {from, 0, 0, context, receive_defaults(ep)});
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
              void* context) {
            return receive_vector<true>(ep, pieces, count, {from, tag, ignore, context, receive_defaults(ep)});
          }),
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
