#include "proto/cm/connector.hpp"

namespace xfer {

void Listener::on_control(Session& session, wire::Reader reader) {
  const auto control = reader.take<Control>();
  wire::require(
      control.kind == Control::kRequest && reader.rest().size() <= kMaxConnectionData && session.received() == 1,
      "a listener takes one connection request, and nothing else");
  on_request({core_->config().name, session.peer().name(), control.token}, session.id(), reader.rest());
}

void Listener::answer(const Name& caller, uint64_t session, const Control& control, Bytes data) {
  Session& with_caller = core_->sessions_.peers().named(caller);
  if (with_caller.id() != session) return;
  with_caller.send(wire::kControl, bytes_of(control), data);
  with_caller.say_goodbye();
}

void Connector::introduce(const Introduction& introduction) {
  names_ = introduction;
  partner_ = introduction.caller;
  accepts_ = true;
  state_ = State::kIntroduced;
}

void Connector::require_state(State state, const char* otherwise) const {
  if (state_ != state) throw Error(state_ == State::kConnected ? FI_EISCONN : FI_EOPBADSTATE, otherwise);
}

void Connector::connect(const Name& listener, Bytes data) {
  require_state(State::kFresh, "fi_connect: the endpoint has been used for a connection already");
  names_ = {listener, core_->config().name, core_->sessions_.random()};
  partner_ = listener;
  state_ = State::kAsking;
  send(Control::kRequest, data);
}

// A listener may not have started yet, but any other partner has been there, and its refusal is final.
void Connector::send(Control::Kind kind, Bytes data) {
  partner().send(wire::kControl, bytes_of(Control{names_.token, kind, {}}), data);
  kind == Control::kRequest ? partner().begin() : partner().reach();
}

void Connector::accept(Bytes data) {
  require_state(State::kIntroduced,
                "fi_accept: the endpoint was not opened from a connection request, or has accepted it");
  state_ = State::kAccepting;
  acceptance_.assign(data.begin(), data.end());
  if (joined_) return finish_accepting();
  partner().reach();  // which shows whether the caller has gone
}

// The event comes first, so that it is ahead of any request that the caller makes next.
void Connector::finish_accepting() {
  addresses_.insert(partner_);
  state_ = State::kConnected;
  events_->report(FI_CONNECTED, {});
  send(Control::kAccept, acceptance_);
}

void Connector::end(const Error& for_receives) {
  state_ = State::kEnded;
  addresses_.remove(kPeer);
  core_->protocols_.inbox.fail_posted(nullptr, for_receives);
}

void Connector::shut_down() {
  if (state_ == State::kFresh) throw Error(FI_ENOTCONN, "fi_shutdown: the endpoint is not connected");
  if (state_ == State::kConnected) events_->report(FI_SHUTDOWN, {});
  end({FI_ECANCELED, "the connection was shut down"});
}

std::optional<Name> Connector::borrowed_name() const {
  return accepts_ ? std::optional(names_.listener) : std::nullopt;
}

Name Connector::peer_name() const {
  if (state_ == State::kFresh) throw Error(FI_ENOTCONN, "fi_getpeer: the endpoint is not connected");
  return accepts_ ? names_.caller : names_.listener;
}

bool Connector::admits(const Peer& peer) const {
  // After the end, what is still on its way from the peer is no violation.
  return peer.name() == partner_ && (state_ == State::kConnected || state_ == State::kEnded);
}

bool Connector::awaits(const Peer& peer) const {
  return peer.name() == partner_ &&
         (state_ == State::kAsking || state_ == State::kReferred || state_ == State::kAccepting);
}

void Connector::on_renamed(const Name& alias, const Name& name) {
  if (partner_ == alias) partner_ = name;
}

void Connector::on_control(Session& session, wire::Reader reader) {
  const Peer& peer = session.peer();
  const auto control = reader.take<Control>();
  const Bytes data = reader.rest();
  wire::require(peer.name() == partner_ && control.token == names_.token && data.size() <= kMaxConnectionData,
                "it is no party to this connection");
  const bool asking = state_ == State::kAsking;
  if (control.kind == Control::kReject && asking) {
    events_->report_rejection(data);
    end({FI_ECANCELED, "the connection was rejected"});
  } else if (control.kind == Control::kTaken && asking) {
    wire::require(control.taker.is_complete(), "it named an impossible endpoint");
    // If the listener's own name does not lead to it from here, neither does the taker's.
    partner_ = peer.own_name() == peer.name() ? control.taker : peer.name().with_port(control.taker.port);
    state_ = State::kReferred;
    send(Control::kJoin, {});
  } else if (control.kind == Control::kJoin && (state_ == State::kIntroduced || state_ == State::kAccepting)) {
    joined_ = true;
    if (state_ == State::kAccepting) finish_accepting();
  } else if (control.kind == Control::kAccept && state_ == State::kReferred) {
    addresses_.insert(partner_);
    state_ = State::kConnected;
    events_->report(FI_CONNECTED, data);
  }
}

void Connector::on_session_ended(const Peer& peer, const CloseReason& reason) {
  if (peer.name() != partner_ || state_ == State::kEnded) return;
  joined_ = false;
  // There may be no event queue yet. fi_accept will find out again that the caller has gone.
  if (state_ == State::kIntroduced) return;
  if (state_ == State::kConnected) {
    events_->report(FI_SHUTDOWN, {});
  } else {
    const bool hung_up = reason.orderly || reason.cause.code() == FI_ECONNRESET;
    const Error cause =
        hung_up ? Error(accepts_ ? FI_ECONNABORTED : FI_ECONNREFUSED, reason.cause.what()) : reason.cause;
    events_->report_failure(cause.after(accepts_ ? "fi_accept failed" : "fi_connect failed"));
  }
  end(reason.orderly ? Error(FI_ECANCELED, reason.cause.what()) : reason.cause);
}

}  // namespace xfer
