// Posting receives, matching them and completing them.
#pragma once

#include "engine/core.hpp"

namespace xfer {

inline uint64_t receive_flags(bool tagged) { return FI_RECV | (tagged ? FI_TAGGED : FI_MSG); }

inline Completion receive_completion(void* context, const Envelope& envelope, void* buffer) {
  const uint64_t data_flag = (envelope.flags & wire::kHasData) != 0 ? FI_REMOTE_CQ_DATA : 0;
  const uint64_t flags = receive_flags((envelope.flags & wire::kTagged) != 0) | data_flag;
  return {{context, flags, envelope.length, buffer, envelope.data, envelope.tag}, envelope.peer->address};
}

inline void withdraw(Matcher& matcher, Receive& receive) {
  matcher.remove(receive);
  if (receive.source != nullptr) --receive.source->directed;
}

// The next part of a posted multi-receive buffer, or null if it has been released because the message does not fit.
Receive* slice(Core& core, Receive& whole, size_t length);

[[gnu::always_inline]] inline Receive* take_receive(Core& core, const Envelope& envelope) {
  Matcher& matcher = core.matcher((envelope.flags & wire::kTagged) != 0);
  while (Receive* receive = matcher.find_receive(envelope.peer, envelope.tag)) {
    if (!receive->multi) [[likely]] {
      withdraw(matcher, *receive);
      return receive;
    }
    if (Receive* part = slice(core, *receive, envelope.length)) return part;
  }
  return nullptr;
}

inline void count_arrival(Peer& peer, size_t length) {
  ++peer.counts.messages_received;
  peer.counts.bytes_received += length;
}

// Takes the receive for a message that has just arrived, if one is posted.
[[gnu::always_inline]] inline Receive* match(Core& core, const Envelope& envelope) {
  count_arrival(*envelope.peer, envelope.length);
  return take_receive(core, envelope);
}

// Gives the peer's unexpected messages to receives that have only now been directed at it.
void match_again(Core& core, const Peer& peer);

// Takes what has arrived already, if anything, and otherwise waits.
void post_against_unexpected(Core& core, Receive& receive);

// `receive` is from the core's pool, with its buffer and what it matches filled in.
[[gnu::always_inline]] inline void post(Core& core, Receive& receive) {
  Matcher& matcher = core.matcher(receive.tagged);
  if (!matcher.messages().empty() || receive.multi || (receive.source != nullptr && receive.source->gone)) {
    post_against_unexpected(core, receive);
    return;
  }
  matcher.add(receive);
  if (receive.source != nullptr) ++receive.source->directed;
}

inline bool is_from_stranger(const Core& core, const Envelope& envelope) {
  return core.reports_strangers && envelope.peer->address == FI_ADDR_NOTAVAIL;
}

void complete_unusual(Core& core, Receive& receive, const Envelope& envelope);

// These end a receive that is not posted. The payload has been placed, as far as it fits.
[[gnu::always_inline]] inline void complete(Core& core, Receive& receive, const Envelope& envelope) {
  if (envelope.length > receive.buffer.length() || receive.whole != nullptr || is_from_stranger(core, envelope))
      [[unlikely]] {
    complete_unusual(core, receive, envelope);
    return;
  }
  core.receives.succeed(receive.report, receive_completion(receive.context, envelope, receive.buffer.start()));
  core.receive_pool.destroy(receive);
}
void fail(Core& core, Receive& receive, const Error& cause);

// Whether a posted receive had that context.
bool cancel_receive(Core& core, void* context);

void fail_receives(Core& core, const Error& cause);
void fail_directed_receives(Core& core, Peer& peer, const Error& cause);

}  // namespace xfer
