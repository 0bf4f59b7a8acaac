// Putting frames on a peer's connection, in order, and learning that they arrived.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// Whether the frame went inside the work request.
inline bool commit_frame(Peer& peer, Connection& connection, FrameHeader header, bool want_receipt) {
  ++peer.session.sent;
  return connection.commit(header, want_receipt);
}

inline FrameHeader frame_header(wire::Type type, size_t size, uint8_t flags = 0) {
  return {.link_word = 0, .size = static_cast<uint16_t>(size), .type = type, .flags = flags};
}

// Sends a frame of the protocol, now or as soon as there is room, ahead of waiting operations.
void send_frame(Peer& peer, wire::Type type, Bytes body, Bytes payload = {});

// Accepts an operation, whatever the state of the connection.
void enqueue(Core& core, Operation& operation);

// Puts an operation back on the backlog, in its old place. The caller pumps.
void requeue(Operation& operation);

// Sends what waits, as far as the connection has room.
void pump(Core& core, Peer& peer);

// After operations have ended, which a fence may be waiting for.
inline void recheck_fence(Core& core, Peer& peer) {
  if (peer.session.fencing) [[unlikely]]
    pump(core, peer);
}

// Takes an operation off the backlog.
void leave_backlog(Operation& operation);

// Cancels an operation of which nothing has left. Returns whether there was one with that context.
bool cancel_queued(Core& core, void* context);

// These end an operation that is on no list.
void complete(Core& core, Operation& operation);
void fail(Core& core, Operation& operation, const Error& cause);
void abandon(Core& core, Operation& operation);  // as an error that only a counter shows
void discard(Core& core, Operation& operation);

// Reports success for an operation that stays.
void report_early(Core& core, Operation& operation);

inline Completion completion_of(const Intent& intent, uint64_t action) {
  return {{intent.context, action, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL};
}

// Completes an operation whose last frame has just been committed, when its level allows.
void await_level(Core& core, Operation& operation);

void on_transmitted(Core& core, Peer& peer, uint64_t count);
void on_ack(Core& core, Peer& peer, uint64_t received);

// One cumulative acknowledgement to each peer that asked for any.
void send_acks(Core& core);

}  // namespace xfer
