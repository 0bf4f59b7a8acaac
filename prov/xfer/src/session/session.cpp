#include "session/session.hpp"

#include <algorithm>

namespace xfer {

Session::Session(SessionContext& context, const Name& name) : context_(context), peer_(name) {
  shelve(&context_.unconnected_);
}

Session::~Session() {
  shelve(nullptr);
  context_.cache_.release(*this);
}

void Session::shelve(List<Session>* shelf) {
  if (pause_) context_.paused_.erase(*std::exchange(pause_, std::nullopt));
  if (std::exchange(shelf_, shelf) == shelf) return;
  List<Session>::remove_if_held(*this);
  if (shelf != nullptr) shelf->push_back(*this);
}

void Session::send(wire::Type type, Bytes body, Bytes payload, uint8_t flags) {
  const auto fill = [&](std::byte* to) {
    copy_payload(to, body.data(), body.size());
    copy_payload(to + body.size(), payload.data(), payload.size());
  };
  const size_t size = body.size() + payload.size();
  if (can_send() && try_send(type, flags, size, fill, type == wire::kGoodbye)) return;
  fill(state_.queued.push(HeaderWord::of(sizeof(FrameHeader) + size, type, flags)));
  hold_back();
  wake();
}

void Session::pump() {
  if (is_open()) batch(false, [&] { send_waiting(); });
}

void Session::send_waiting() {
  hold_back();
  for (FrameQueue& queued = state_.queued; !queued.empty(); queued.pop()) {
    const auto header = load<HeaderWord>(queued.front().data());
    const Bytes body = queued.front().subspan(sizeof header);
    const auto fill = [&](std::byte* to) { copy_payload(to, body.data(), body.size()); };
    // An operation or the goodbye may wait for the receipt of a frame that is sent again.
    const bool want_receipt = has_said_goodbye() || need() >= Need::kAnswer;
    if (!try_send(static_cast<wire::Type>(header.type()), header.flags(), body.size(), fill, want_receipt)) return;
  }
  if (on_room() && can_send()) clear_.front() = clear_[static_cast<size_t>(connection_->type)] = connection_;
}

void Session::on_frame(Connection& connection, HeaderWord header, const std::byte* frame) {
  if (&connection != connection_ || is_ending()) return;
  const wire::Reader reader(header, frame);
  if (phase_ != Phase::kGreeting && header.type() == wire::kRest) return on_rest();
  if (phase_ != Phase::kGreeting) return receive([&] { on_numbered_frame(header, reader); });
  try {
    context_.greeter_.on_answer(*this, header, reader);
    context_.greeter_.admit_parked(*this);
  } catch (...) {
    on_bad_frame();
  }
}

void Session::on_numbered_frame(HeaderWord header, wire::Reader reader) {
  const bool is_goodbye = header.type() == wire::kGoodbye;
  if (is_goodbye || header.type() == wire::kAck) {
    const auto received = reader.take<uint64_t>();
    wire::require(received <= state_.sent, "it acknowledged frames that were never sent");
    state_.acknowledged = std::max(state_.acknowledged, received);
    on_receipts();
    if (is_goodbye) return end({{FI_ESHUTDOWN, "it has closed its endpoint"}, true});
  } else if (header.type() == wire::kWantRest) {
    on_want_rest(reader.take<uint64_t>() != 0);
  } else if (header.type() == wire::kAddresses) {
    learn_addresses(wire::take_addresses(reader, reader.rest().size() / sizeof(Name)));
  } else if (header.type() != wire::kFence) {
    on_protocol_frame(header, reader);
  }
  // The acknowledgement of a closing endpoint would cover the messages that it has dropped.
  if ((header.flags() & wire::kAckWanted) != 0 && !context_.is_closing() && has_begun())
    context_.acks_due_.add_once(*this);
}

void Session::learn_addresses(std::vector<Name> addresses) {
  state_.addresses = std::move(addresses);
  state_.has_rails = connection_->most_rails > 1 && state_.addresses.size() > 1;
}

void Session::acknowledge() {
  if (context_.copier && defers_ack()) [[unlikely]]
    return;
  const auto send_ack = [&] { send(wire::kAck, bytes_of(received())); };
  can_send() && connection_->delays_ack() ? batch(true, send_ack) : send_ack();
}

void Session::on_bad_frame() {
  end({current_error()});
  context_.greeter_.admit_parked(*this);
}

void Session::on_transmitted(uint32_t count) {
  // Neither the greeting nor a kRest has a number.
  count -= std::exchange(greeting_unconfirmed_, false) ? 1 : 0;
  state_.transmitted = std::min(state_.transmitted + count, state_.sent);
  on_receipts();
}

void Session::on_unconfirmed(Bytes frame) {
  if (!std::exchange(greeting_unconfirmed_, false) && load<FrameHeader>(frame.data()).type != wire::kRest)
    unconfirmed_.push(frame);
}

Lanes& Session::lanes() {
  if (!lanes_) lanes_ = std::make_unique<Lanes>(*connection_, *context_.rails_, context_.paths_, context_.counts);
  return *lanes_;
}

std::vector<Nic*> Session::nics() const {
  std::vector<Nic*> all = lanes_ ? lanes_->nics() : std::vector<Nic*>();
  if (!lanes_ && connection_ != nullptr && connection_->nic != nullptr) all.push_back(connection_->nic);
  return all;
}

void Session::on_lane(Connection& lane) {
  if (connection_ == nullptr || phase_ == Phase::kDraining) return ChannelEvents::on_lane(lane);
  lanes().admit(lane);
}

Connection::Start Session::start_on_rails(Transfer& transfer, const Places& places) {
  const Connection::Start started = lanes().start(transfer, places, state_.addresses, peer_.name().port);
  if (started == Connection::Start::kBusy) awaits_rail_ = true;
  return started;
}

void Session::on_transfer(Connection& connection, Transfer& transfer, Transfer::Outcome outcome) {
  ++transfers_ended_;
  state_.breaks.on_transfer(outcome == Transfer::Outcome::kInterrupted);
  const bool timed = transfer.timed;
  if (timed) lanes_->on_slice_ended(connection, transfer.local.length);
  // A write on a failed lane may still be on its way. Only a new handshake proves that the peer has shut it out.
  if (outcome != Transfer::Outcome::kDone && &connection != connection_) drain();
  transfer.on_end(outcome);
  if (timed && std::exchange(awaits_rail_, false)) pump();
}

void Session::say_goodbye() {
  if (has_said_goodbye()) return;
  state_.goodbye = state_.sent + state_.queued.size() + 1;
  send(wire::kGoodbye, bytes_of(state_.received_in_time));
}

void Session::stop_receiving() {
  state_.received_in_time = state_.received;
  if (connection_ != nullptr) connection_->admitted = false;
}

std::string Session::describe() const {
  if (is_open()) return "connected";
  if (phase_ == Phase::kGreeting) return "has not answered our greeting";
  if (phase_ == Phase::kLeaving || is_resting()) return "its connection is closed until it is needed";
  if (phase_ == Phase::kIdle && has_begun() && shelf_ == nullptr && !pause_) return "waits for its turn to be dialled";
  return format("%s, because %s", has_been_open() ? "reconnecting" : "not reached yet",
                deadline_.last_failure().what());
}

}  // namespace xfer
