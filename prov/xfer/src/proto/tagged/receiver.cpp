#include "proto/tagged/receiver.hpp"

namespace xfer::tagged {
namespace {

using Form = Unexpected::Form;

bool is_unresolved(const Unexpected& message) {
  return message.form == Form::kArriving || message.form == Form::kOffered;
}

size_t cost(const Unexpected& message) {
  return message.form == Form::kWhole || message.form == Form::kArriving ? budget_cost(message.envelope.length) : 0;
}

uint64_t offer_of(Unexpected& message) { return load<wire::Offer>(message.payload.data()).offer; }

void report_found(const Unexpected& message, const RxAttr& attr) {
  message.envelope.source->sink.succeed(attr.report, completion_of(attr.context, message.envelope, nullptr));
}

void discard(Unexpected& message, const RxAttr& attr) {
  report_found(message, attr);
  Receiver::of(message).drop(message);
}

}  // namespace

// Queues a message, with room for its payload or its offer.
Unexpected& Receiver::hold(const Envelope& envelope, Form form) {
  Unexpected& message = inbox_->hold(envelope, form);
  if (is_unresolved(message)) ++unresolved_;
  ++session.context().counts.unexpected_messages;
  account_.on_held(cost(message));
  return message;
}

[[gnu::flatten]] void Receiver::match_or_hold(const Envelope& envelope, Bytes payload) {
  Receive* receive = inbox_->take(envelope);
  if (receive == nullptr)
    return copy_payload(hold(envelope, Form::kWhole).payload.data(), payload.data(), payload.size());
  write(*receive, 0, payload);
  inbox_->complete(*receive, envelope);
}

// Ends the wait of a message that was arriving or offered.
void Receiver::change_form(Unexpected& message, Form form) {
  if (message.form == Form::kArriving) inbound_.held = nullptr;
  if (message.form == Form::kOffered && is_injected(message.envelope)) offered_injects_.erase(offer_of(message));
  --unresolved_;
  const size_t before = cost(message);
  message.form = form;
  account_.on_resized(before, cost(message));
}

void Receiver::forget(Unexpected& message) {
  if (is_unresolved(message)) change_form(message, Form::kLost);
  account_.on_released(cost(message));
  inbox_->forget(message);
}

void Receiver::on_eager_first(uint8_t flags, wire::Reader reader) {
  wire::require(!inbound_.is_unfinished(), "it began a message inside another");
  Envelope envelope = read_envelope(flags, reader);
  envelope.length = reader.take<uint64_t>();
  wire::require(envelope.length > kMaxFramePayload, "it split a message that fits one frame");
  account_.charge(envelope.length, flags);
  count_arrival(envelope);
  inbound_ = {.envelope = envelope, .receive = inbox_->take(envelope)};
  if (inbound_.receive == nullptr) inbound_.held = &hold(envelope, Form::kArriving);
  account_.top_up();
  on_eager_more(reader.rest());
}

void Receiver::on_eager_more(Bytes payload) {
  wire::require(payload.size() <= inbound_.envelope.length - inbound_.offset, "it sent more payload than it announced");
  if (inbound_.receive != nullptr) write(*inbound_.receive, inbound_.offset, payload);
  if (inbound_.held != nullptr)
    copy_payload(inbound_.held->payload.data() + inbound_.offset, payload.data(), payload.size());
  inbound_.offset += payload.size();
  if (inbound_.is_unfinished()) return;
  if (inbound_.receive != nullptr) inbox_->complete(*inbound_.receive, inbound_.envelope);
  if (inbound_.held != nullptr) change_form(*inbound_.held, Form::kWhole);
  inbound_ = {};
}

void Receiver::on_offer(uint8_t flags, wire::Reader reader) {
  Envelope envelope = read_envelope(flags, reader);
  // A private copy. The first key fills it up to the size that a held message keeps.
  std::array<std::byte, sizeof(wire::Offer) + kMostRails * sizeof(uint64_t)> copy;
  const auto offer = reader.take<wire::Offer>();
  std::byte* end = store(copy.data(), offer);
  while (end < copy.data() + kShortPayload || (end != copy.data() + copy.size() && !reader.rest().empty()))
    end = store(end, reader.rest().empty() ? offer.extent.key : reader.take<uint64_t>());
  envelope.length = offer.length;
  wire::require(offer.length <= kMaxMessageSize && offer.extent.length <= offer.length,
                "it offered an impossible length");
  if (is_injected(envelope)) {
    const bool known = offered_injects_.contains(offer.offer) || puller_.has_inject(offer.offer);
    wire::require(offer.length <= kInjectSize && offer.extent.length == 0 && !known, "it offered an impossible inject");
  }
  count_arrival(envelope);
  if (Receive* receive = inbox_->take(envelope)) {
    puller_.begin(*receive, envelope, wire::Reader({copy.data(), end}));
  } else {
    Unexpected& message = hold(envelope, Form::kOffered);
    std::memcpy(message.payload.data(), copy.data(), kShortPayload);
    if (is_injected(envelope)) offered_injects_.emplace(offer.offer, &message);
  }
  account_.top_up();
}

void Receiver::on_handover(wire::Reader reader) {
  const auto offer = reader.take<uint64_t>();
  const Bytes payload = reader.rest();
  if (!offered_injects_.contains(offer)) return puller_.on_handover(offer, payload);
  Unexpected& message = *offered_injects_.at(offer);
  wire::require(payload.size() == message.envelope.length, "it handed over another length than it offered");
  change_form(message, Form::kWhole);
  copy_payload(message.payload.allocate(payload.size()), payload.data(), payload.size());
}

void Receiver::deliver(Unexpected& message, Receive& receive) {
  const Envelope& envelope = message.envelope;
  switch (message.form) {
    case Form::kWhole:
      write(receive, 0, {message.payload.data(), envelope.length});
      inbox_->complete(receive, envelope);
      break;
    case Form::kArriving:
      write(receive, 0, {message.payload.data(), inbound_.offset});
      inbound_.receive = &receive;
      break;
    case Form::kOffered: puller_.begin(receive, envelope, wire::Reader({message.payload.data(), kShortPayload})); break;
    case Form::kLost:
      inbox_->fail(receive, *this,
                   {FI_ECONNRESET, session.peer().text() + ": it went away before it sent the payload"});
      break;
  }
  forget(message);
}

void Receiver::drop(Unexpected& message) {
  if (message.form == Form::kOffered) session.send(wire::kDone, bytes_of(offer_of(message)));
  forget(message);
}

// What has not arrived never will. Whole messages stay, and can still be received.
void Receiver::on_ended(const CloseReason& reason) {
  account_.close();
  puller_.fail_all(reason.cause);
  if (inbound_.receive != nullptr) inbox_->fail(*inbound_.receive, *this, reason.cause);
  inbox_->for_each_message([&](Unexpected& message) {
    // The application has seen a claimed message, so it is told when it comes for it.
    if (message.envelope.source == this && is_unresolved(message))
      message.claimed ? change_form(message, Form::kLost) : forget(message);
    return unresolved_ != 0;
  });
  inbound_ = {};
}

void Receiver::on_merged(Receiver& other) {
  inbox_->redirect(*this, other);
  // The receives that were directed at the alias may take what the other peer has sent already.
  inbox_->for_each_message([&](Unexpected& message) {
    if (message.envelope.source != &other || message.claimed) return true;
    if (Receive* receive = inbox_->take(message.envelope)) other.deliver(message, *receive);
    return true;
  });
}

Session::Need Receiver::need() const {
  if (has_directed_receives() || !puller_.empty() || inbound_.is_unfinished()) return Session::Need::kAnswer;
  return account_.holds_messages() ? Session::Need::kRecord : Session::Need::kNothing;
}

Session::Work Receiver::work() const {
  if (puller_.has_transfers()) return Session::Work::kTransfers;
  return !puller_.empty() || inbound_.is_unfinished() ? Session::Work::kSome : Session::Work::kNone;
}

size_t Receiver::describe(PendingText& text) const {
  const size_t pulls = puller_.describe(text);
  if (inbound_.receive == nullptr) return pulls;
  text.lines.push_back(PendingText::kUnderPeer + describe_arrival(inbound_.envelope, *inbound_.receive));
  return pulls + 1;
}

[[gnu::flatten]] void post_against_unexpected(Inbox& inbox, Receive& receive) {
  Source* const source = receive.source;
  const auto find = [&] { return inbox.matcher(receive.tagged).messages.find(source, receive.tag, receive.ignore); };
  Unexpected* message = find();
  if (message != nullptr && !receive.is_multi()) return Receiver::of(*message).deliver(*message, receive);
  receive.used = receive.landing = 0;
  inbox.post(receive);
  for (; message != nullptr; message = find()) {
    Receive* part = inbox.slice(receive, message->envelope.length);
    const bool room_left = part != nullptr && List<Receive, ByAge>::holds(receive);
    if (part != nullptr) Receiver::of(*message).deliver(*message, *part);
    if (!room_left) return;
  }
  // Nothing else would end a receive from a peer that has died.
  if (source != nullptr) source->session.look_for_lost_peer();
}

void peek(Inbox& inbox, Source* source, const RxAttr& attr, uint64_t flags) {
  Unexpected* message = inbox.matcher(true).messages.find(source, attr.tag, attr.ignore);
  if (message == nullptr)
    return inbox.sink().fail(
        {.entry = {attr.context, receive_flags(true), 0, nullptr, 0, attr.tag}, .error = {FI_ENOMSG, "no match"}});
  if ((flags & FI_DISCARD) != 0) return discard(*message, attr);
  if ((flags & FI_CLAIM) != 0) inbox.claim(*message, attr.context);
  report_found(*message, attr);
}

bool receive_claimed(Inbox& inbox, const RxAttr& attr, const Buffer* buffer) {
  Unexpected* message = inbox.take_claim(attr.context);
  if (message == nullptr) return false;
  if (buffer == nullptr) {
    discard(*message, attr);
    return true;
  }
  Receive& receive = inbox.make(nullptr, attr);
  receive.buffer = *buffer;
  if (is_on_gpu(*buffer)) receive.manner |= Receive::kOnGpu;
  Receiver::of(*message).deliver(*message, receive);
  return true;
}

void drop_unmatched(Inbox& inbox, const ReceiveSink& at, bool only_old) {
  inbox.for_each_message([&](Unexpected& message) {
    if (&message.envelope.source->sink == &at && !message.claimed && (std::exchange(message.is_old, true) || !only_old))
      Receiver::of(message).drop(message);
    return true;
  });
}

}  // namespace xfer::tagged
