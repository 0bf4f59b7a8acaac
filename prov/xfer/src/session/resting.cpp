// Closing a connection by agreement, and doing without one.
//
// One side sends kWantRest and carries on. The other leaves once it is idle or has had its turn: it sends nothing new,
// and then kRest as soon as all that it has sent or started has arrived. At that the first leaves too, and closes. So
// nothing is in flight, and a break at any point is mended like any other.
#include "session/session.hpp"

namespace xfer {

bool Session::can_rest() const { return has_feature(wire::kRests) && !is_lossless() && !context_.config.is_connected; }

bool Session::was_used() {
  const bool used = std::exchange(activity_seen_, activity()) != activity();
  if (used) ++context_.activity_;
  return used;
}

bool Session::is_busy() const {
  return !state_.queued.empty() || List<Session, AckDue>::holds(*this) || work() != Work::kNone;
}

// A closing endpoint ends its sessions in any case.
void Session::on_evicted() {
  if (!is_open() || context_.is_closing() || std::exchange(parting_.we_asked, true)) return;
  send(wire::kWantRest, bytes_of(uint64_t{state_.wants_depth ? 1U : 0U}));
}

void Session::on_want_rest(bool deep) {
  wire::require(can_rest(), "it asked to close a connection that cannot rest");
  state_.wants_depth = state_.wants_depth || deep;
  if (!is_open() || parting_.asked_at || context_.is_closing()) return;
  parting_.asked_at = context_.time_;
  context_.cache_.on_closing(*this);
  shelve(&context_.unsettled_);
}

void Session::on_rest() {
  if (!can_rest()) return end({wire::Violation("it closed a connection that cannot rest")});
  parting_.heard_rest = parting_.has_left = true;
  if (is_open()) leave();
}

void Session::leave() {
  if (List<Session, AckDue>::holds(*this)) {
    context_.acks_due_.remove(*this);
    if (!defers_ack()) send(wire::kAck, bytes_of(received()));
  }
  if (!context_.is_closing()) on_leaving();
  phase_ = Phase::kLeaving;
  parting_.has_left = true;
  hold_back();
  --context_.open_sessions_;
  context_.cache_.on_closing(*this);
  shelve(&context_.unsettled_);
  if (lanes_) lanes_->release();
  // The probe's completion confirms the frames before it.
  state_.transmitted != state_.sent ? connection_->probe() : connection_->release();
  continue_leaving();
}

void Session::continue_leaving() {
  if (state_.transmitted != state_.sent || work() == Work::kTransfers) return;
  if (parting_.heard_rest) return drain();
  std::byte* frame = parting_.sent_rest ? nullptr : connection_->reserve(sizeof(FrameHeader));
  if (frame == nullptr) return;
  connection_->commit(frame, HeaderWord::of(sizeof(FrameHeader), wire::kRest), false);
  connection_->release();
  parting_.sent_rest = true;
}

void Session::rest() {
  rests_since_ = context_.time_;
  shelve(&context_.unconnected_);
  if (is_busy()) wake();
}

// It does not dial here, since a dial that fails at once would end the session under its caller.
void Session::wake() {
  if (!std::exchange(rests_since_, std::nullopt)) return;
  deadline_.start();
  shelve(&context_.unsettled_);
}

// Without a connection, only a dial shows that a peer has died.
bool Session::is_overdue_for_visit() const {
  return is_resting() && need() >= Need::kAnswer &&
         context_.time_ - *rests_since_ >= context_.settings().patience() / 4;
}

std::optional<Session::Stored> Session::store() const {
  const std::optional<Allowances> allowances = is_resting() && need() == Need::kNothing ? on_store() : std::nullopt;
  if (!allowances) return std::nullopt;
  Stored stored{peer_, state_, *allowances};
  stored.state.queued = {};
  stored.state.has_forgotten = true;
  stored.state.wants_depth = false;
  return stored;
}

void Session::restore(Stored stored) {
  peer_ = std::move(stored.peer);
  state_ = std::move(stored.state);
  state_.received_in_time = state_.received;  // in case this endpoint has begun to close meanwhile
  rests_since_ = context_.time_;
  on_restored(stored.allowances);
}

}  // namespace xfer
