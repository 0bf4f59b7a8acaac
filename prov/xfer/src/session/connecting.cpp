// The life of a session: dialling, losing a connection, and the end.
#include "session/session.hpp"

namespace xfer {
namespace {

// A dial that is abandoned within this time does not mark its path as failed.
constexpr Duration kDialInVain = std::chrono::milliseconds(200);

}  // namespace

void Session::begin() {
  if (has_begun()) return wake();
  state_.id = context_.random() | 1;
  state_.first_allowance = on_begin();
  deadline_.start();
  dial();
}

void Session::reach() {
  if (has_begun()) return wake();
  gone_ = true;
  left_in_order_ = false;
  begin();
}

void Session::look_for_lost_peer() {
  if (gone_ && !left_in_order_) begin();
}

// If a remote peer's route is also an address of this host, the address of its last connection is dialled.
Name Session::address_to_dial() const {
  const bool leads_astray = !context_.is_here(state_.remote) && context_.is_here(peer_.route());
  return leads_astray ? state_.remote : peer_.route().with_port(0);
}

Dial Session::choose_dial(const Link& link) {
  const Name to = address_to_dial();
  Dial dial{{{}, to}, peer_.route().port};
  dial.deep = state_.wants_depth;
  attempt_ = {.is_fallback = link.is_fallback()};
  if (!link.has_rails() || to.is_loopback()) return dial;

  const std::vector<Path> paths = rail_paths();
  dial.path = context_.paths_.best(paths);
  if (dial.path.to != to) dial.expects = peer_.own_name();
  dial.dumps = (paths.size() == 1 || state_.addresses.empty()) && !can_fall_back();
  attempt_ = {now(), paths.size(), dial.path.to == to || dial.path.to == state_.remote};
  return dial;
}

void Session::dial() {
  Error why_not(FI_EHOSTUNREACH, "no link leads to it");
  rests_since_.reset();
  deadline_.on_dial();
  shelve(&context_.unsettled_);
  for (Link* link : context_.links_) {
    if (link == context_.rails_ && passes_over_rails()) continue;
    const bool is_paced = link->connection_limit() != 0;
    if (is_paced && !context_.cache_.admit_dial(*this)) return shelve(nullptr);
    const int code_before = why_not.code();
    try {
      channel_ = link->dial(choose_dial(*link), *this, why_not);
    } catch (const Error& cause) {
      peer_.set_medium(link->medium());
      return end({cause});
    }
    if (channel_ != nullptr || why_not.code() != code_before) peer_.set_medium(link->medium());
    if (channel_ != nullptr) {
      if (!is_paced) context_.cache_.release(*this);
      phase_ = Phase::kDialling;
      return;
    }
    if (why_not.code() == FI_ECONNREFUSED) return retry(Ending::kRefused, why_not);
    if (why_not.code() == FI_EAGAIN) return retry(Ending::kBusy, why_not);
  }
  end({why_not});
}

void Session::on_turn(Duration waited) {
  deadline_.on_waited(waited);
  dial();
}

// Gives up the dial or the greeting, if there is one.
void Session::hang_up() {
  if (channel_ == nullptr) return;
  if (phase_ == Phase::kDialling && attempt_.paths != 0 && now() - attempt_.began >= kDialInVain)
    context_.paths_.mark(channel_->path, Paths::Failure::kDial, now());
  refusals_ = 0;
  peer_.set_medium(channel_->describe_device());
  channel_->abandon();
  if (lanes_) lanes_->abandon();
  forget_channels();
}

void Session::forget_channels() {
  hold_back();
  channel_ = connection_ = nullptr;
  lanes_.reset();
  parting_ = {};
  phase_ = Phase::kIdle;
  context_.cache_.release(*this);
}

// After a dial that came to nothing.
void Session::retry(Ending ending, const Error& cause) {
  const bool known = has_been_open();
  if (ending == Ending::kFatal || (ending == Ending::kRefused && (known || gone_)) ||
      (ending == Ending::kNoRoute && !known))
    return end({with_advice(cause), context_.is_closing() || (gone_ && left_in_order_)});
  XFER_DEBUG(FI_LOG_EP_CTRL, "will dial %s again: %s", peer_.name().text().c_str(), cause.what());
  context_.cache_.release(*this);
  if (ending == Ending::kBusy) deadline_.renew();
  deadline_.on_failed_dial(cause);
}

void Session::on_host_reply(const Channel& dial, HostReply reply) {
  if (&dial != channel_) return;
  reply == HostReply::kAlive ? deadline_.on_host_alive(context_.time_) : deadline_.on_rejected();
}

void Session::on_established(Connection& connection) {
  if (&connection != channel_) {
    lanes_->on_established(connection);
    return pump();
  }
  adopt(connection);
  context_.greeter_.greet(*this);
}

void Session::adopt(Connection& connection) {
  connection.events = this;
  channel_ = connection_ = &connection;
  phase_ = Phase::kGreeting;
  greeting_unconfirmed_ = true;
  state_.rails_told = static_cast<uint8_t>(context_.network_.rails.size());
}

// Takes a connection that the peer has made, for the session that its greeting names.
void Session::accept(Connection& connection, uint64_t id) {
  hang_up();
  if (!has_begun()) state_.first_allowance = on_begin();
  state_.id = id;
  rests_since_.reset();
  adopt(connection);
}

bool Session::agrees(const wire::Greeting& theirs) const {
  return theirs.received >= state_.sent && theirs.received - state_.sent <= state_.replayable;
}

// Both sides have drained any earlier connection, so `theirs` says exactly which frames need sending again.
void Session::open(const Greeted& theirs) {
  const uint64_t arrived = theirs.received - state_.sent;
  for (uint64_t frame = 0; frame < arrived; ++frame) state_.queued.pop();
  state_.transmitted = state_.sent += arrived;
  context_.counts.replayed_frames += std::exchange(state_.replayable, 0) - arrived;

  const bool has_rested = std::exchange(state_.has_rested, false);
  on_link(!has_been_open());
  if (!has_rested) ++(has_been_open() ? peer_.counts.reconnects : context_.counts.sessions);
  std::exchange(state_.has_been_open, true) ? on_resumed(theirs.has_forgotten != 0 || connection_->hides_rejections)
                                            : on_first_open(theirs.allowance);
  state_.identified = true;
  state_.features = theirs.features;
  state_.lossless = connection_->lossless;
  learn_addresses(theirs.addresses);
  state_.remote = connection_->path.to;
  peer_.set_medium(connection_->describe_device());
  gone_ = false;
  received_at_open_ = state_.received;
  phase_ = Phase::kOpen;
  ++context_.open_sessions_;
  shelve(&context_.open_);
  is_lossless() ? context_.cache_.release(*this) : context_.cache_.on_open(*this, can_rest());
  on_receipts();
  pump();
  if (has_rested && !context_.is_closing()) on_rested();
}

void Session::merge_into(Session& other) {
  on_merged(other);
  // Before a session opens, only a connected endpoint has frames for it.
  for (FrameQueue& frames = state_.queued; !frames.empty(); frames.pop()) {
    other.send(wire::kControl, frames.front().subspan(sizeof(FrameHeader)));
    other.reach();
  }
  end({{FI_EADDRINUSE, "it is known as " + other.peer_.name().text()}, true});
}

// Closes the open connection. on_drained follows once it and its lanes have delivered all that they have.
void Session::drain() {
  if (!is_open() && phase_ != Phase::kLeaving) return;
  if (is_open()) --context_.open_sessions_;
  phase_ = Phase::kDraining;
  hold_back();
  deadline_.start();
  shelve(&context_.unsettled_);
  context_.cache_.on_closing(*this);
  channel_->close();
  if (lanes_) lanes_->close();
}

void Session::on_closed(Channel& channel, Ending ending, const Error& cause) {
  if (&channel != channel_) {
    lanes_->on_closed(channel, ending, cause);
    return has_drained() ? on_drained() : pump();
  }
  peer_.set_medium(channel.describe_device());
  if (ending == Ending::kPathLost) context_.paths_.mark_lost(channel.path, cause);
  refusals_ = ending == Ending::kRefusedOnPath || ending == Ending::kNoRoute ? refusals_ + 1 : 0;
  if (phase_ >= Phase::kOpen) {
    drain();
    drained_by_ = {ending, cause, channel.silence};
    channel_ = connection_ = nullptr;
    if (lanes_) lanes_->on_closed(channel, ending, cause);
    if (has_drained()) on_drained();
    return;
  }

  const bool was_established = phase_ == Phase::kGreeting;
  if (ending == Ending::kBusy) {
    ++context_.busy_replies_;
  } else if (was_established) {
    // The peer may only have tired of waiting for our greeting. The next dial shows whether it is there.
    if (ending == Ending::kRefused) ending = Ending::kBroken;
    if (cause.code() == FI_ETIMEDOUT) deadline_.on_silence(false, channel.silence);
  } else if (attempt_.paths != 0) {
    if (ending == Ending::kRefusedOnPath) ending = refusals_ >= attempt_.paths ? Ending::kRefused : Ending::kBroken;
    // Only the peer's own answer, or the failure of the only path, is final.
    if (!attempt_.is_sure || (ending == Ending::kNoRoute && attempt_.paths > 1)) ending = Ending::kBroken;
    if (ending != Ending::kRefused && ending != Ending::kFatal)
      context_.paths_.mark(channel.path, Paths::Failure::kDial, now());
  }
  if (lanes_) lanes_->abandon();
  forget_channels();
  on_failed_dial(ending, cause, was_established);
  context_.greeter_.admit_parked(*this);
}

bool Session::has_drained() const {
  return phase_ == Phase::kDraining && channel_ == nullptr && (!lanes_ || lanes_->empty()) && !has_copies();
}

void Session::on_copies_ended() {
  if (has_drained()) on_drained();
}

void Session::on_drained() {
  const auto [ending, cause, silence] = drained_by_;
  // Only a frame from the peer shows that it has had our greeting.
  if (state_.received != received_at_open_) state_.has_forgotten = false;
  const bool agreed = parting_.has_left && unconfirmed_.empty() && ending != Ending::kPathLost;
  forget_channels();
  if (!state_.is_on_fallback && !agreed) choice_.rails_failure = cause;
  // The peer may have closed it in order to move up.
  if (state_.is_on_fallback && !agreed) choice_.next = Choice::kRails;
  // The frames that may not have arrived go back in front of those that wait.
  state_.replayable = unconfirmed_.size();
  state_.sent = state_.transmitted;
  for (; !state_.queued.empty(); state_.queued.pop()) unconfirmed_.push(state_.queued.front());
  state_.queued = std::exchange(unconfirmed_, {});

  if (cause.code() == FI_ETIMEDOUT) deadline_.on_silence(true, silence);
  const bool parted = has_said_goodbye() && (is_lossless() || state_.transmitted >= state_.goodbye);
  if (is_ending()) {
    finish();
  } else if (parted || is_lossless() || ending == Ending::kFatal) {
    end({cause, parted});
  } else if (agreed) {
    state_.has_rested = true;
    ++context_.counts.agreed_closes;
  } else if (const auto stuck = state_.breaks.on_break(context_.settings(), context_.time_, state_.transmitted,
                                                       state_.replayable != 0, cause)) {
    end({*stuck});
  }

  context_.greeter_.admit_parked(*this);
  if (channel_ != nullptr) return;
  if (has_begun() && state_.has_rested) {
    rest();
  } else if (has_begun()) {
    XFER_INFO(FI_LOG_EP_CTRL, "reconnecting to %s: %s", peer_.name().text().c_str(), cause.what());
    dial();
  } else if (need() == Need::kSession) {
    begin();
  }
}

void Session::end(CloseReason reason) {
  if (is_ending()) return;
  end_ = std::move(reason);
  if (connection_ != nullptr) connection_->admitted = false;
  on_ending();
  drain();
  if (phase_ == Phase::kDraining) return;
  hang_up();
  finish();
}

void Session::finish() {
  CloseReason reason = *std::exchange(end_, std::nullopt);
  reason.cause = (reason.orderly ? reason.cause : state_.breaks.explain(reason.cause)).after(peer_.text());
  XFER_LOG(reason.orderly ? FI_LOG_DEBUG : FI_LOG_WARN, FI_LOG_EP_CTRL, "%s", reason.cause.what());
  if (!reason.orderly) ++peer_.counts.peer_failures;
  context_.acks_due_.remove_if_held(*this);
  context_.cache_.release(*this);
  rests_since_.reset();
  shelve(&context_.unconnected_);
  // A peer that was never reached may only be slow to start, so the next first contact is as patient.
  gone_ = gone_ || has_been_open();
  left_in_order_ = reason.orderly;
  state_ = {};
  choice_ = {};
  unconfirmed_ = {};
  on_ended(reason);
}

void Session::on_address_removed() {
  if (!has_begun()) shelve(&context_.unconnected_);
}

void Session::tick(Duration elapsed) {
  if (phase_ == Phase::kLeaving) return continue_leaving();
  if (is_open()) {
    if (!is_busy() || context_.time_ - *parting_.asked_at >= ConnectionCache::kTurn) leave();
    return;
  }
  // A process that holds an established connection is alive, however long it takes to answer.
  if (phase_ >= Phase::kGreeting) return deadline_.extend(elapsed);
  using Dialling = Deadline::Dialling;
  // After a rest nothing suggests a fault, so the dial is as patient as a first one.
  const Dialling first = attempt_.paths > 1 || has_other_link() ? Dialling::kFirstOfSeveralPaths : Dialling::kOnlyPath;
  const Dialling dialling = has_been_open() && !state_.has_rested ? Dialling::kAgain : first;
  switch (deadline_.check(context_.time_, phase_ == Phase::kIdle ? Dialling::kNo : dialling)) {
    case Deadline::Due::kNothing:
      if (phase_ != Phase::kIdle) return;
      shelve(nullptr);
      pause_ = context_.paused_.emplace(deadline_.end_of_pause(), this);
      return;
    case Deadline::Due::kDial: return dial();
    case Deadline::Due::kProbe: return channel_->probe();
    case Deadline::Due::kGiveUp: return end({with_advice(deadline_.expiry())});
    case Deadline::Due::kAbandonDial:
      hang_up();
      return on_failed_dial(Ending::kBroken, {FI_ETIMEDOUT, "it did not answer"}, false);
  }
}

// There are no heartbeats, so a silent peer that owes us something is probed.
void Session::sweep() {
  const bool silent = std::exchange(state_.received_at_sweep, state_.received) == state_.received;
  if (silent && connection_ != nullptr && !connection_->lossless &&
      (phase_ == Phase::kGreeting || phase_ == Phase::kLeaving || state_.transmitted != state_.sent ||
       !state_.queued.empty() || need() >= Need::kAnswer))
    connection_->probe();
  if (was_used()) context_.cache_.on_used(*this);
  if (!is_open() || has_said_goodbye() || context_.is_closing()) return;
  on_sweep();
  const auto rails = static_cast<uint8_t>(context_.network_.rails.size());
  if (std::exchange(state_.rails_told, rails) != rails && has_feature(wire::kLearnsRails) && !is_lossless())
    send(wire::kAddresses, std::as_bytes(std::span<const Name>(context_.own_addresses())));
  if (connection_->is_fallback) return look_for_rail();
  if (connection_->cramped && can_rest()) {
    state_.wants_depth = true;
    on_evicted();
  }
}

// Says goodbye once the peer has everything, and ends the session once it has that too.
CloseProgress Session::continue_closing() {
  if (!has_begun() || is_ending() || (is_resting() && !context_.wakes_for_goodbye_)) return CloseProgress::kDone;
  if (need() >= Need::kDelivery) return CloseProgress::kOwed;
  // A peer that has our greeting may have begun the session.
  if (!has_been_open()) return phase_ == Phase::kGreeting ? CloseProgress::kCourtesy : CloseProgress::kDone;
  say_goodbye();
  const uint64_t safe = is_lossless() ? state_.sent : state_.transmitted;
  if (safe < state_.goodbye) return safe + 1 == state_.goodbye ? CloseProgress::kCourtesy : CloseProgress::kOwed;
  end(closed_here());
  return CloseProgress::kDone;
}

}  // namespace xfer
