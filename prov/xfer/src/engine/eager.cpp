#include "engine/eager.hpp"

#include "engine/rendezvous.hpp"
#include "engine/unexpected.hpp"

namespace xfer {
namespace {

// Posts frames from the operation's offset on, and returns whether the last one has gone.
bool post_eager(Core& core, Operation& operation) {
  Peer& peer = *operation.peer;
  const Intent& intent = operation.intent;
  const size_t length = operation.buffer.length();
  do {
    const bool first = operation.offset == 0;
    const size_t part = std::min<size_t>(length - operation.offset, kMaxFramePayload);
    const bool last = operation.offset + part == length;
    const wire::Type type = !first ? wire::kEagerMore : last ? wire::kEager : wire::kEagerFirst;
    const size_t head = !first ? sizeof(FrameHeader) : wire::head_size(intent.flags) + (last ? 0 : sizeof(uint64_t));
    std::byte* frame = peer.connection->reserve(head + part);
    if (frame == nullptr) return false;

    uint8_t flags = last ? ack_flag(intent) : 0;
    if (first) {
      std::byte* end = write_head(frame, intent);
      if (!last) store(end, uint64_t{length});
      flags |= intent.flags | (core.closing ? wire::kClosing : 0);
      if (!core.closing) peer.session.allowance -= budget_cost(length);
    }
    operation.buffer.read(operation.offset, frame + head, part);
    operation.offset += part;
    const bool want_receipt = last && intent.level == Level::kTransmit;
    const bool inlined = commit_frame(peer, *peer.connection, frame_header(type, head + part, flags), want_receipt);
    if (first) count_eager(peer, length, inlined);
  } while (operation.offset != length);
  leave_backlog(operation);
  await_level(core, operation);
  return true;
}

}  // namespace

void queue_send(Core& core, Peer& peer, const Intent& intent, std::span<const iovec> pieces) {
  Operation& operation = core.operation_pool.make(peer, intent);
  operation.buffer.assign(pieces);
  if (intent.inject) operation.keep_copy();
  enqueue(core, operation);
}

bool post_send(Core& core, Operation& operation) {
  Peer& peer = *operation.peer;
  const size_t length = operation.buffer.length();
  if (operation.offset != 0 || core.closing) return post_eager(core, operation);
  if (peer.session.paused) return false;
  if (length > core.config.settings.eager_limit || operation.intent.level == Level::kMatch)
    return post_offer(core, operation);
  if (budget_cost(length) <= peer.session.allowance) return post_eager(core, operation);
  if (peer.session.over_budget) return post_offer(core, operation);
  ask_for_allowance(peer, length);
  return false;
}

void on_eager_unmatched(Core& core, const Envelope& envelope, Bytes payload) {
  copy_payload(hold(core, envelope, Unexpected::Form::kWhole).payload.data(), payload.data(), payload.size());
}

void on_eager_first(Core& core, Peer& peer, uint8_t flags, wire::Reader reader) {
  auto& inbound = peer.session.inbound;
  wire::require(!inbound.unfinished(), "it began a message inside another");
  Envelope envelope = read_head(peer, flags, reader);
  envelope.length = reader.take<uint64_t>();
  wire::require(envelope.length > kMaxFramePayload, "it split a message that fits one frame");
  require_allowance(peer, envelope);
  inbound = {.envelope = envelope, .receive = match(core, envelope)};
  if (inbound.receive == nullptr) inbound.unexpected = &hold(core, envelope, Unexpected::Form::kArriving);
  charge(core, peer, envelope);
  on_eager_more(core, peer, reader.rest());
}

void on_eager_more(Core& core, Peer& peer, Bytes payload) {
  auto& inbound = peer.session.inbound;
  wire::require(payload.size() <= inbound.envelope.length - inbound.offset, "it sent more payload than it announced");
  if (inbound.receive != nullptr) {
    inbound.receive->buffer.write(inbound.offset, payload);
  } else if (inbound.unexpected != nullptr) {
    copy_payload(inbound.unexpected->payload.data() + inbound.offset, payload.data(), payload.size());
  }
  inbound.offset += payload.size();
  if (inbound.unfinished()) return;
  if (inbound.receive != nullptr) complete(core, *inbound.receive, inbound.envelope);
  if (inbound.unexpected != nullptr) resolve(*inbound.unexpected, Unexpected::Form::kWhole);
  inbound = {};
}

}  // namespace xfer
