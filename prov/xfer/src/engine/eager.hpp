// Sending a message, and receiving one that comes with its payload.
#pragma once

#include "engine/budget.hpp"
#include "engine/receive.hpp"
#include "engine/transmit.hpp"

namespace xfer {

// Returns the end of the head, whose header the link writes.
inline std::byte* write_head(std::byte* frame, const Intent& intent) {
  frame += sizeof(FrameHeader);
  if ((intent.flags & wire::kTagged) != 0) frame = store(frame, intent.tag);
  if ((intent.flags & wire::kHasData) != 0) frame = store(frame, intent.data);
  return frame;
}

inline Envelope read_head(Peer& peer, uint8_t flags, wire::Reader& reader) {
  const uint64_t tag = (flags & wire::kTagged) != 0 ? reader.take<uint64_t>() : 0;
  const uint64_t data = (flags & wire::kHasData) != 0 ? reader.take<uint64_t>() : 0;
  return {&peer, tag, data, reader.rest().size(), flags};
}

inline uint8_t ack_flag(const Intent& intent) { return intent.level == Level::kDelivery ? wire::kAckWanted : 0; }

inline void count_eager(Peer& peer, size_t length, bool inlined) {
  ++*peer.link_sends;
  ++(inlined ? peer.counts.inline_sends : peer.counts.eager_sends);
  peer.counts.bytes_sent += length;
}

// The fast path: a contiguous message that leaves at once, in one frame. False if it has done nothing.
[[gnu::always_inline]] inline bool try_send(Core& core, Peer& peer, const Intent& intent, const void* payload,
                                            size_t length) {
  Connection* connection = peer.clear;
  if (connection == nullptr || intent.level == Level::kMatch || intent.fence) [[unlikely]]
    return false;
  if (length > kEnvelopePayload && (length > core.single_frame_limit || length > peer.session.allowance)) return false;
  const bool want_receipt = intent.level == Level::kTransmit && !peer.session.lossless;
  const uint32_t size = wire::head_size(intent.flags) + length;
  std::byte* frame = connection->reserve(size);
  if (frame == nullptr) [[unlikely]]
    return false;
  Operation* operation =
      want_receipt || intent.level == Level::kDelivery ? &core.operation_pool.make(peer, intent) : nullptr;

  copy_payload(write_head(frame, intent), payload, length);
  const FrameHeader header = frame_header(wire::kEager, size, intent.flags | ack_flag(intent));
  count_eager(peer, length, commit_frame(peer, *connection, header, want_receipt));
  peer.session.allowance -= budget_cost(length);
  if (operation != nullptr) {
    operation->buffer.assign(payload, length);
    await_level(core, *operation);
  } else {
    core.sends.succeed(intent.report, completion_of(intent, send_action(intent)));
  }
  return true;
}

// Accepts any message. An inject is copied before this returns.
void queue_send(Core& core, Peer& peer, const Intent& intent, std::span<const iovec> pieces);

// Posts the send at the front of the backlog, in whichever tier suits it now. False if some of it must wait.
bool post_send(Core& core, Operation& operation);

void on_eager_unmatched(Core& core, const Envelope& envelope, Bytes payload);

[[gnu::always_inline]] inline void on_eager(Core& core, Peer& peer, uint8_t flags, wire::Reader reader) {
  const Envelope envelope = read_head(peer, flags, reader);
  const bool charged = envelope.length > kEnvelopePayload;
  if (charged) require_allowance(peer, envelope);
  if (Receive* receive = match(core, envelope)) [[likely]] {
    receive->buffer.write(0, reader.rest());
    complete(core, *receive, envelope);
  } else {
    on_eager_unmatched(core, envelope, reader.rest());
  }
  if (charged) charge(core, peer, envelope);
}

void on_eager_first(Core& core, Peer& peer, uint8_t flags, wire::Reader reader);
void on_eager_more(Core& core, Peer& peer, Bytes payload);

}  // namespace xfer
