#include "proto/stack.hpp"

namespace xfer {

[[gnu::flatten]] void ProtocolStack::on_frame(Connection& connection, HeaderWord header, const std::byte* frame) {
  CompletionQueue* queue = shared_.inbox.plain_queue();
  if (!connection.admitted || queue == nullptr || !queue->is_quiet() ||
      !try_receive<tagged::Reach::kUsual>(header, frame,
                                          [&](const Completion& completion) { queue->push_quietly(completion); }))
    on_any_frame(connection, header, frame);
}

// Other eager messages skip the session's checks too, unless they ask for an acknowledgement.
[[gnu::noinline]] void ProtocolStack::on_any_frame(Connection& connection, HeaderWord header, const std::byte* frame) {
  if (!connection.admitted || header.type() != wire::kEager || (header.flags() & wire::kAckWanted) != 0)
    return Session::on_frame(connection, header, frame);
  receive([&] { on_eager(header, {header, frame}); });
}

[[gnu::flatten]] void ProtocolStack::on_eager(HeaderWord header, wire::Reader reader) {
  receiver_.on_eager<tagged::Reach::kAny>(
      header.flags(), reader, [&](const Completion& completion) { shared_.inbox.sink().queue->push(completion); });
}

void ProtocolStack::on_protocol_frame(HeaderWord header, wire::Reader reader) {
  const bool closing = context().is_closing();
  if (header.type() == wire::kControl) {
    wire::require(shared_.cm != nullptr, "it asked an unconnected endpoint for a connection");
    if (!closing) shared_.cm->on_control(*this, reader);
    return;
  }
  wire::require(shared_.cm == nullptr || shared_.cm->admits(peer()),
                "it sent to an endpoint that is not connected to it");
  connection().admitted = !closing;
  switch (header.type()) {
    case wire::kLookup: return target_.on_lookup(reader.take<wire::Lookup>());
    case wire::kWantExtents: return target_.on_want_extents(reader.take<uint64_t>());
    case wire::kWrite: return target_.on_write(header.flags(), reader);
    case wire::kWriteFrom: return target_.on_write_from(header.flags(), reader);
    case wire::kRead: return target_.on_read(header.flags(), reader);
    case wire::kAtomic: return target_.on_atomic(header.flags(), reader);
    case wire::kNotice: return target_.on_notice(header.flags(), reader);
    case wire::kConfirm: return target_.on_confirm(reader.take<wire::Confirm>());
    case wire::kEntry: return initiator_.on_answer(initiator_.directory().on_entry(header.flags(), reader));
    case wire::kExtents: return initiator_.directory().on_extents(header.flags(), reader);
    case wire::kRefusal: return initiator_.on_answer(initiator_.directory().on_refusal(reader));
    case wire::kInvalidate: return initiator_.directory().on_invalidate(reader.take<uint64_t>());
    case wire::kReply: return initiator_.on_reply(reader);
    case wire::kHandle: return gpu_.on_handle(reader.take<SharedAllocation>());
    default:
      // A closing endpoint takes no message. RMA goes on, since two that close together may have injects for each
      // other.
      if (!closing) on_tagged_frame(header, reader);
  }
}

void ProtocolStack::on_tagged_frame(HeaderWord header, wire::Reader reader) {
  switch (header.type()) {
    case wire::kEager: return on_eager(header, reader);
    case wire::kEagerFirst: return receiver_.on_eager_first(header.flags(), reader);
    case wire::kEagerMore: return receiver_.on_eager_more(reader.rest());
    case wire::kOffer: return receiver_.on_offer(header.flags(), reader);
    case wire::kHandover: return receiver_.on_handover(reader);
    case wire::kWindow: return receiver_.puller().on_window(reader);
    case wire::kKeys: return receiver_.puller().on_keys(reader);
    case wire::kData: return receiver_.puller().on_data(reader);
    case wire::kWithdraw: return receiver_.puller().on_withdraw(reader);
    case wire::kWant: return receiver_.account().on_want(reader.take<uint64_t>());
    case wire::kReturn: return receiver_.account().on_return(reader.take<uint64_t>());
    case wire::kRequest: return sender_.on_request(reader.take<wire::Request>());
    case wire::kWantKeys: return sender_.on_want_keys(reader.take<wire::WantKeys>());
    case wire::kDone: return sender_.on_done(reader.take<uint64_t>());
    case wire::kGrant: return sender_.on_grant(reader.take<wire::Grant>());
    case wire::kRecall: return sender_.on_recall();
    case wire::kPause: return sender_.on_pause(true);
    case wire::kResume: return sender_.on_pause(false);
    default: wire::violated("a frame has an unknown type");
  }
}

bool ProtocolStack::on_room() {
  outbox_.post_backlog([&](Operation& operation) {
    return (operation.action & FI_SEND) != 0 ? sender_.post(static_cast<tagged::Send&>(operation))
                                             : initiator_.post(static_cast<rma::RmaOperation&>(operation));
  });
  sender_.answer_requests();
  target_.serve_reads();
  receiver_.puller().resume();
  return outbox_.at(Stage::kBacklog).empty() && !sender_.is_paused() && !outbox_.is_ordered();
}

bool ProtocolStack::defers_ack() {
  if (gpu_.is_settled()) return false;
  gpu_.after_arrivals([this, count = received(), session = id()] {
    if (id() == session && !has_said_goodbye()) send(wire::kAck, bytes_of(count));
  });
  return true;
}

void ProtocolStack::on_resumed(bool views_are_doubtful) {
  if (views_are_doubtful) initiator_.directory().expire_all();
  initiator_.on_resumed();
}

std::optional<Session::Allowances> ProtocolStack::on_store() const {
  if (sender_.is_paused() || initiator_.is_looking_up() || target_.skips_atomics()) return std::nullopt;
  return Allowances{sender_.allowance(), receiver_.account().granted()};
}

void ProtocolStack::on_restored(Allowances allowances) {
  sender_.restart(allowances.ours);
  receiver_.account().restore(allowances.theirs);
}

void ProtocolStack::on_sweep() {
  receiver_.account().review();
  target_.cover_what_is_pinned();
}

void ProtocolStack::on_ended(const CloseReason& reason) {
  if (!reason.orderly) shared_.inbox.fail_posted(&receiver_, reason.cause);
  initiator_.on_ended();
  outbox_.on_ended(reason);
  sender_.restart(0);
  receiver_.on_ended(reason);
  target_.on_ended();
  gpu_.on_ended();
  if (shared_.cm != nullptr && !context().is_closing()) shared_.cm->on_session_ended(peer(), reason);
}

void ProtocolStack::on_merged(Session& other) {
  auto& stack = static_cast<ProtocolStack&>(other);
  receiver_.on_merged(stack.receiver_);
  if (shared_.cm != nullptr) shared_.cm->on_renamed(peer().name(), other.peer().name());
  outbox_.on_merged(stack.outbox_);
}

void ProtocolStack::on_closing() {
  outbox_.on_closing();
  sender_.hand_over_injects();
}

Session::Need ProtocolStack::need() const {
  const bool connects = shared_.cm != nullptr && shared_.cm->awaits(peer());
  return std::max({outbox_.need(), receiver_.need(), connects ? Need::kAnswer : Need::kNothing,
                   gpu_.has_copies() ? Need::kRecord : Need::kNothing});
}

Session::Work ProtocolStack::work() const {
  const Work receiving = receiver_.work();
  if (receiving == Work::kTransfers || initiator_.has_transfers() || gpu_.has_copies()) return Work::kTransfers;
  return outbox_.is_busy() || target_.has_reads() ? Work::kSome : receiving;
}

size_t ProtocolStack::describe_pending(PendingText& text) {
  const char* obstacle = "the peer to take what has been sent";
  if (sender_.awaits_grant()) obstacle = "the peer to grant room for unexpected payload";
  if (outbox_.is_fencing()) obstacle = "the operations before its fence";
  if (initiator_.directory().is_waiting()) obstacle = "the peer to look up a key";
  if (gpu_.has_copies()) obstacle = "a copy to or from a GPU";
  if (!is_open()) obstacle = "the connection";
  const size_t operations = outbox_.describe(text, obstacle);
  return operations + receiver_.describe(text);
}

}  // namespace xfer
