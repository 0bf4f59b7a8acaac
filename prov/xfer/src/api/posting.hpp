// The part of each call that holds a peer.
//
// A poll may destroy a peer, or merge it into another. So this file sees only the Core, which cannot poll. Its callers
// see the Engine, which hides its peers. Addresses and results cross between them, and peers never do.
#pragma once

#include "api/call.hpp"
#include "base/biased_lock.hpp"
#include "engine/express.hpp"
#include "engine/initiator.hpp"
#include "engine/unexpected.hpp"

namespace xfer {

enum class Posted : uint8_t {
  kQueued,
  kAwaitsConnection,
  kNotYet,  // too many injects wait for that peer, and nothing was done
};

// Throws if the address is not in the vector.
[[gnu::always_inline]] inline Peer& peer_at(Core& core, fi_addr_t address) {
  if (Peer* peer = core.peers.at(address)) [[likely]]
    return *peer;
  if (core.overseer != nullptr) refuse(FI_ENOTCONN, "the endpoint is not connected");
  refuse(FI_EINVAL, "the peer's address is not in the endpoint's address vector");
}

// Null for FI_ADDR_UNSPEC.
[[gnu::always_inline]] inline Peer* source_at(Core& core, fi_addr_t address) {
  return address != FI_ADDR_UNSPEC ? &peer_at(core, address) : nullptr;
}

// Runs `queue` on the core and the peer, unless the operation has to be tried again.
template <typename Queue>
Posted post_operation(Core& core, fi_addr_t to, const Intent& intent, size_t length, Queue queue) {
  Peer& peer = peer_at(core, to);
  if (intent.inject) {
    require(length <= kInjectSize, FI_EMSGSIZE, "an injected buffer is longer than inject_size");
    if (peer.queued_inject_bytes >= kMaxQueuedInjectBytes) return Posted::kNotYet;
  }
  queue(core, peer);
  return peer.is_open() ? Posted::kQueued : Posted::kAwaitsConnection;
}

// False if it has done nothing.
[[gnu::always_inline]] inline bool send_at_once(Core& core, fi_addr_t to, const Intent& intent, const void* start,
                                                size_t length) {
  Peer& peer = peer_at(core, to);
  const bool plain = start != nullptr ? !intent.inject || length <= kInjectSize : length == 0;
  return plain && try_send(core, peer, intent, start, length);
}

// The same for a short message and a ring.
[[gnu::always_inline]] inline bool send_short(Core& core, fi_addr_t to, const Intent& intent, const void* start,
                                              size_t length) {
  Peer* peer = express::clear_peer(core, to, intent, start, length);
  return peer != nullptr && peer->clear->has_ring && express::send_by_ring(core, *peer, intent, start, length);
}

constexpr Intent injected(uint8_t flags, uint64_t tag, uint64_t data) {
  return {nullptr, tag, data, flags, Level::kInject, false, true};
}

// The lock is passed on, so that the way by a ring stays free of calls. A clear peer has room for an inject.
template <uint8_t Flags>
[[gnu::noinline]] ssize_t inject_by_call(Core& core, const void* start, size_t length, Peer& peer, uint64_t tag,
                                         BiasedLock::QuickGuard::Token token, uint64_t data) {
  return guarded([&]() __attribute__((always_inline))->ssize_t {
    const BiasedLock::QuickGuard guard(token);
    if (express::inject_by_call<Flags>(peer, tag, data, start, length)) [[likely]]
      return 0;
    const Intent intent = injected(Flags, tag, data);
    const iovec piece{const_cast<void*>(start), length};
    if (!try_send(core, peer, intent, start, length)) queue_send(core, peer, intent, {&piece, 1});
    return 0;
  });
}

// Injects a short message to a clear peer. Any other is left to `otherwise`, once the lock has been let go.
template <uint8_t Flags, typename Otherwise>
[[gnu::always_inline]] inline ssize_t inject_short(Core& core, BiasedLock& lock, fi_addr_t to, const void* start,
                                                   size_t length, uint64_t tag, uint64_t data, Otherwise otherwise) {
  if (BiasedLock::QuickGuard guard(lock); guard) [[likely]] {
    const Intent intent = injected(Flags, tag, data);
    if (Peer* peer = express::clear_peer(core, to, intent, start, length)) [[likely]] {
      if (!peer->clear->has_ring) return inject_by_call<Flags>(core, start, length, *peer, tag, guard.release(), data);
      if (express::send_by_ring(core, *peer, intent, start, length)) return 0;
    }
  }
  return otherwise();
}

// What a receive or a peek asks for.
struct Wanted {
  fi_addr_t source;  // FI_ADDR_UNSPEC for anyone
  uint64_t tag;
  uint64_t ignore;
  void* context;
  uint64_t flags;
  bool report;
};

// The caller assigns the buffer.
template <bool Tagged>
[[gnu::always_inline]] inline Receive& make_receive(Core& core, Peer* source, const Wanted& wanted) {
  Receive& receive = core.receive_pool.make();
  receive.source = source;
  receive.tag = wanted.tag;
  receive.ignore = wanted.ignore;
  receive.context = wanted.context;
  receive.tagged = Tagged;
  receive.report = wanted.report;
  receive.multi = !Tagged && (wanted.flags & FI_MULTI_RECV) != 0;
  return receive;
}

// `buffer` is what Buffer::assign takes, and has been checked.
template <bool Tagged, typename... Pieces>
[[gnu::always_inline]] inline Posted post_receive(Core& core, const Wanted& wanted, Pieces... buffer) {
  Peer* source = source_at(core, wanted.source);
  Receive& receive = make_receive<Tagged>(core, source, wanted);
  receive.buffer.assign(buffer...);
  post(core, receive);
  return source != nullptr && source->gone ? Posted::kAwaitsConnection : Posted::kQueued;
}

inline void post_peek(Core& core, const Wanted& wanted) {
  peek(core, {source_at(core, wanted.source), wanted.tag, wanted.ignore, wanted.context, wanted.report,
              (wanted.flags & FI_CLAIM) != 0, (wanted.flags & FI_DISCARD) != 0});
}

// Receives or discards the message that a peek has claimed.
inline void post_claim(Core& core, const Wanted& wanted, std::span<const iovec> pieces) {
  Unexpected* claimed = take_claim(core, wanted.context);
  require(claimed != nullptr, FI_EINVAL, "FI_CLAIM: no message has been claimed with this context");
  if ((wanted.flags & FI_DISCARD) != 0) return discard(core, *claimed, wanted.context, wanted.report);
  Receive& receive = make_receive<true>(core, nullptr, wanted);
  receive.buffer.assign(pieces);
  deliver(core, *claimed, receive);
}

inline fi_xfer_peer_counts counts_at(Core& core, fi_addr_t address) { return peer_at(core, address).counts; }

}  // namespace xfer
