#include "api/connector.hpp"

#include "engine/receive.hpp"
#include "engine/session.hpp"

namespace xfer {

Bytes check_connection_data(const void* data, size_t length) {
  require(length <= kMaxConnectionData && (data != nullptr || length == 0), FI_EINVAL,
          "connection data is null, or longer than FI_OPT_CM_DATA_SIZE");
  return {static_cast<const std::byte*>(data), length};
}

void Connector::introduce(const Introduction& introduction) {
  names_ = introduction;
  partner_ = introduction.caller;
  accepts_ = true;
  state_ = State::kIntroduced;
}

void Connector::require_state(State state, const char* otherwise) const {
  require(state_ == state, state_ == State::kConnected ? FI_EISCONN : FI_EOPBADSTATE, otherwise);
}

void Connector::connect(const Name& listener, Bytes data) {
  require_state(State::kFresh, "fi_connect: the endpoint has been used for a connection already");
  names_ = {listener, core_->config.name, core_->random()};
  partner_ = listener;
  state_ = State::kAsking;
  // As for any first contact, a refusal is tried again: programs start a server and its client together.
  Peer& peer = core_->peers.named(listener);
  send_frame(peer, wire::kControl, bytes_of(Control{names_.token, Control::kRequest, {}}), data);
  if (!peer.has_session()) begin_session(*core_, peer);
}

void Connector::accept(Bytes data) {
  require_state(State::kIntroduced,
                "fi_accept: the endpoint was not opened from a connection request, or has accepted it");
  state_ = State::kAccepting;
  acceptance_.assign(data.begin(), data.end());
  Peer& peer = core_->peers.named(partner_);
  if (joined_) return finish_accepting(peer);
  reach(*core_, peer);  // which shows whether the caller has gone
}

// The event comes first, so that it is ahead of any request that the caller makes next.
void Connector::finish_accepting(Peer& peer) {
  addresses.insert(partner_);
  state_ = State::kConnected;
  events->report(FI_CONNECTED);
  send_control(*core_, peer, bytes_of(Control{names_.token, Control::kAccept, {}}), acceptance_);
}

void Connector::end(const Error& for_receives) {
  state_ = State::kEnded;
  addresses.remove(kPeer);
  fail_receives(*core_, for_receives);
}

void Connector::shut_down() {
  require(state_ != State::kFresh, FI_ENOTCONN, "fi_shutdown: the endpoint is not connected");
  if (state_ == State::kConnected) events->report(FI_SHUTDOWN);
  end({FI_ECANCELED, "the connection was shut down"});
}

std::optional<Name> Connector::borrowed_name() const {
  return accepts_ ? std::optional(names_.listener) : std::nullopt;
}

Name Connector::peer_name() const {
  require(state_ != State::kFresh, FI_ENOTCONN, "fi_getpeer: the endpoint is not connected");
  return accepts_ ? names_.caller : names_.listener;
}

bool Connector::admits(const Peer& peer) const {
  // After the end, what is still on its way from the peer is no violation.
  return peer.name == partner_ && (state_ == State::kConnected || state_ == State::kEnded);
}

void Connector::on_renamed(const Name& alias, const Name& name) {
  if (partner_ == alias) partner_ = name;
}

void Connector::on_control(Peer& peer, wire::Reader reader) {
  const auto control = reader.take<Control>();
  const Bytes data = reader.rest();
  wire::require(peer.name == partner_ && control.token == names_.token && data.size() <= kMaxConnectionData,
                "it is no party to this connection");
  const bool asking = state_ == State::kAsking;
  if (control.kind == Control::kReject && asking) {
    events->report_rejection(data);
    end({FI_ECANCELED, "the connection was rejected"});
  } else if (control.kind == Control::kTaken && asking) {
    wire::require(control.taker.is_complete(), "it named an impossible endpoint");
    // If the listener's own name does not lead to it from here, neither does the taker's.
    partner_ = peer.own_name == peer.name ? control.taker : peer.name.with_port(control.taker.port);
    state_ = State::kReferred;
    send_control(*core_, core_->peers.named(partner_), bytes_of(Control{names_.token, Control::kJoin, {}}), {});
  } else if (control.kind == Control::kJoin && (state_ == State::kIntroduced || state_ == State::kAccepting)) {
    joined_ = true;
    if (state_ == State::kAccepting) finish_accepting(peer);
  } else if (control.kind == Control::kAccept && state_ == State::kReferred) {
    addresses.insert(partner_);
    state_ = State::kConnected;
    events->report(FI_CONNECTED, data);
  }
}

void Connector::on_session_ended(Peer& peer, const Fate& fate) {
  if (peer.name != partner_ || state_ == State::kEnded) return;
  joined_ = false;
  // There may be no event queue yet. fi_accept will find out again that the caller has gone.
  if (state_ == State::kIntroduced) return;
  if (state_ == State::kConnected) {
    events->report(FI_SHUTDOWN);
  } else {
    const bool hung_up = fate.orderly || fate.cause.code() == FI_ECONNRESET;
    const Error cause = hung_up ? Error(accepts_ ? FI_ECONNABORTED : FI_ECONNREFUSED, fate.cause.what()) : fate.cause;
    events->report_failure(cause.after(accepts_ ? "fi_accept failed" : "fi_connect failed"));
  }
  end(fate.orderly ? Error(FI_ECANCELED, fate.cause.what()) : fate.cause);
}

}  // namespace xfer
