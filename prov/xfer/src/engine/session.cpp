#include "engine/session.hpp"

#include "engine/budget.hpp"
#include "engine/handshake.hpp"
#include "engine/identity.hpp"
#include "engine/initiator.hpp"
#include "engine/receive.hpp"
#include "engine/rendezvous.hpp"
#include "engine/transmit.hpp"
#include "engine/unexpected.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;
using Phase = Peer::Phase;

constexpr Duration kFirstBackoff = 1ms;
constexpr Duration kLongestBackoff = 250ms;
// How long a dial may go unanswered at first. A card's own retries take a minute.
constexpr Duration kRedialPatience = 250ms;
constexpr Duration kFirstContactPatience = 1s;

char ignored_channel;

void fail_operations(Core& core, List<Operation>& operations, const Fate& fate, const Error& cause) {
  while (!operations.empty()) {
    Operation& operation = operations.pop_front();
    // Programs close without a barrier, and cannot place an error that has no context.
    if (fate.orderly && operation.intent.inject && !operation.intent.report) {
      abandon(core, operation);
    } else {
      fail(core, operation, cause);
    }
  }
}

// Connections that come up and then break have a likely cause, which neither side is told.
Error with_breaks(const Fate& fate, const Breaks& breaks) {
  if (fate.orderly || breaks.in_a_row < 3) return fate.cause;
  return {fate.cause.code(),
          format("%s; %u connections in a row came up and broke, as they do where the MTU differs", fate.cause.what(),
                 breaks.in_a_row),
          "give both hosts and every switch between them the same MTU"};
}

// The peer has no channel.
void finish(Core& core, Peer& peer) {
  const Fate fate = *std::exchange(peer.fate, std::nullopt);
  const Error cause = with_breaks(fate, peer.session.breaks).after(peer.text());
  if (fate.orderly) {
    XFER_DEBUG(FI_LOG_EP_CTRL, "%s", cause.what());
  } else {
    XFER_WARN(FI_LOG_EP_CTRL, "%s", cause.what());
    ++peer.counts.peer_failures;
    fail_directed_receives(core, peer, cause);
  }
  drop_slices(core, peer);
  for (auto* list :
       {&peer.issued, &peer.awaiting_transmit, &peer.awaiting_ack, &peer.offered, &peer.answering, &peer.condemned}) {
    fail_operations(core, *list, fate, cause);
  }
  fail_pulls(core, peer, cause);
  if (peer.session.inbound.receive != nullptr) fail(core, *peer.session.inbound.receive, cause);
  drop_unresolved(core, peer);
  close_account(core, peer.session);
  core.acks_due.remove_if_held(peer);
  core.paused.remove_if_held(peer);
  core.unsettled.remove_if_held(peer);
  // A peer that was never reached may only be slow to start, so the next first contact is as patient.
  peer.gone = peer.gone || peer.session.confirmed;
  peer.left_in_order = fate.orderly;
  peer.session = {};
  if (core.overseer != nullptr && !core.closing) core.overseer->on_session_ended(peer, {cause, fate.orderly});
}

// Puts the frames that may not have arrived back in front of those that wait.
void rewind(Peer& peer) {
  Session& session = peer.session;
  session.replayable = peer.unconfirmed.size();
  session.sent = session.transmitted;
  for (; !session.queued.empty(); session.queued.pop()) peer.unconfirmed.push(session.queued.front());
  session.queued = std::exchange(peer.unconfirmed, {});
}

void start_deadline(Core& core, Peer& peer) {
  peer.backoff = peer.silent_for = {};
  peer.abandoned_dials = 0;
  peer.was_turned_away = false;
  peer.give_up_at.reset();
  peer.last_failure = {FI_ETIMEDOUT, "it did not answer"};
  core.unsettled.add_once(peer);
}

// How long a card repeats a packet that gets no answer.
Duration time_of_retries(const Settings& settings) {
  return Duration(int64_t{4096} << settings.ack_timeout) * (settings.retry_count + 1);
}

// The longest that it takes to learn that a host has fallen silent: until a probe, and until the card gives that up.
Duration time_to_notice(const Settings& settings) { return 2 * sweep_interval(settings) + time_of_retries(settings); }

Error past_deadline(const Settings& settings, int code, const char* what, const Error& latest) {
  const double seconds = std::chrono::duration<double>(settings.peer_deadline).count();
  return {code, format("%s within %g s (FI_XFER_PEER_DEADLINE): %s", what, seconds, latest.what())};
}

// A path can carry a handshake and nothing longer. So the deadline runs on across connections that get nothing
// through. No one break uses more than half of it, since the connection may have been idle for most of its life.
bool breaks_in_vain(const Core& core, Session& session) {
  const Settings& settings = core.config.settings;
  Breaks& breaks = session.breaks;
  const Duration life = core.time - std::exchange(breaks.latest, core.time);
  // A card may take four times as long as it is told to.
  breaks.in_a_row = life < greeting_patience(settings) + 4 * time_of_retries(settings) ? breaks.in_a_row + 1 : 1;

  const bool frames_stuck =
      std::exchange(breaks.transmitted, session.transmitted) == session.transmitted && session.replayable != 0;
  const bool transfers_stuck = breaks.transfer_interrupted && !breaks.transfer_ended;
  breaks.transfer_interrupted = breaks.transfer_ended = false;
  if (!frames_stuck && !transfers_stuck) {
    breaks.stuck_for = {};
    return false;
  }
  const Duration lost = breaks.stuck_for == Duration::zero() ? time_to_notice(settings) : life;
  breaks.stuck_for += std::min(lost, settings.peer_deadline / 2);
  return settings.peer_deadline != Duration::zero() && breaks.stuck_for >= settings.peer_deadline &&
         breaks.in_a_row >= 3;
}

// A path that leads nowhere is passed over. The patience grows, since the peer may only be slow.
bool has_waited_in_vain(const Core& core, Peer& peer, Time now) {
  const bool known = peer.session.confirmed;
  if (!known && !peer.channel->has_alternatives) return false;
  if (!peer.abandon_dial_at) {
    const Duration least = known ? kRedialPatience : kFirstContactPatience;
    Duration patience = least * (1 << std::min(peer.abandoned_dials / 3, 6U));
    if (core.config.settings.peer_deadline != Duration::zero())
      patience = std::clamp<Duration>((*peer.give_up_at - now) / 2, least, patience);
    peer.abandon_dial_at = now + patience;
  }
  return now >= *peer.abandon_dial_at;
}

void on_drained(Core& core, Peer& peer, Ending ending, const Error& cause) {
  rewind(peer);
  if (cause.code() == FI_ETIMEDOUT) peer.silent_for = time_to_notice(core.config.settings);
  const Session& session = peer.session;
  const bool parted = session.goodbye != 0 && (session.lossless || session.transmitted >= session.goodbye);
  if (parted || session.lossless || ending == Ending::kFatal) end_session(core, peer, {cause, parted});
  if (!peer.fate && breaks_in_vain(core, peer.session))
    end_session(core, peer, {past_deadline(core.config.settings, FI_ETIMEDOUT, "nothing got through", cause)});
  if (peer.fate) finish(core, peer);
  admit_successor(core, peer);
  if (peer.channel != nullptr) return;
  if (peer.has_session()) {
    XFER_INFO(FI_LOG_EP_CTRL, "reconnecting to %s: %s", peer.name.text().c_str(), cause.what());
    dial(core, peer);
  } else if (!peer.backlog.empty()) {
    begin_session(core, peer);
  }
}

// A listener that has turned us away may be a stranger, so from then on its being there proves nothing.
void heed_signs_of_life(const Core& core, Peer& peer) {
  const Life life = peer.channel != nullptr ? std::exchange(peer.channel->life, Life::kUnknown) : Life::kUnknown;
  if (life == Life::kTurnedAway) peer.was_turned_away = true;
  if (life != Life::kListening || peer.was_turned_away) return;
  renew_deadline(peer);
  // The dial is kept, since each new one takes a place in the stopped listener's queue.
  peer.abandon_dial_at = core.time + core.config.settings.peer_deadline / 2;
}

bool waits_for(const Peer& peer) {
  return peer.directed != 0 || !peer.backlog.empty() || !peer.awaiting_ack.empty() || !peer.offered.empty() ||
         !peer.answering.empty() || !peer.issued.empty() || !peer.pulls.empty() || peer.session.inbound.unfinished() ||
         peer.session.transmitted != peer.session.sent || !peer.session.queued.empty();
}

}  // namespace

void begin_session(Core& core, Peer& peer) {
  peer.session.id = core.random() | 1;
  open_account(core, peer.session);
  start_deadline(core, peer);
  dial(core, peer);
}

void reach(Core& core, Peer& peer) {
  if (peer.has_session()) return;
  peer.gone = true;
  peer.left_in_order = false;
  begin_session(core, peer);
}

void send_control(Core& core, Peer& peer, Bytes body, Bytes payload) {
  send_frame(peer, wire::kControl, body, payload);
  reach(core, peer);
}

void dial(Core& core, Peer& peer) {
  Error why_not(FI_EHOSTUNREACH, "no link leads to it");
  const Destination destination{route_to(core, peer), peer.own_name, peer.session.addresses, peer.session.remote};
  peer.abandon_dial_at.reset();
  for (const auto& link : core.links) {
    const int code_before = why_not.code();
    try {
      peer.channel = link->dial(destination, why_not);
    } catch (const Error& cause) {
      peer.carrier = link->medium();
      return end_session(core, peer, {cause});
    }
    if (peer.channel != nullptr || why_not.code() != code_before) peer.carrier = link->medium();
    if (peer.channel != nullptr) {
      peer.channel->user = &peer;
      peer.phase = Phase::kDialling;
      return;
    }
    if (why_not.code() == FI_ECONNREFUSED) return retry(core, peer, Ending::kRefused, why_not);
    if (why_not.code() == FI_EAGAIN) {
      renew_deadline(peer);
      return retry(core, peer, Ending::kBroken, why_not);
    }
  }
  end_session(core, peer, {why_not});
}

void renew_deadline(Peer& peer) {
  peer.give_up_at.reset();
  peer.silent_for = {};
}

void ignore(Channel& channel) { channel.user = &ignored_channel; }

bool is_ignored(const Channel& channel) { return channel.user == &ignored_channel; }

void hang_up(Peer& peer) {
  if (peer.channel == nullptr) return;
  peer.note_carrier();
  ignore(*peer.channel);
  peer.channel->close();
  peer.channel = peer.connection = nullptr;
  peer.phase = Phase::kIdle;
}

void drain(Core& core, Peer& peer) {
  if (!peer.is_open()) return;
  peer.phase = Phase::kDraining;
  peer.clear = nullptr;
  --core.open_sessions;
  start_deadline(core, peer);
  peer.channel->close();
}

void end_session(Core& core, Peer& peer, Fate fate) {
  if (peer.fate) return;
  peer.fate = std::move(fate);
  if (peer.connection != nullptr) peer.connection->session = nullptr;
  // What is posted from now on is for whoever has the name next.
  for (Operation& operation : peer.backlog) {
    leave_backlog(operation);
    peer.condemned.push_back(operation);
  }
  drain(core, peer);
  if (peer.phase == Phase::kDraining) return;
  hang_up(peer);
  finish(core, peer);
}

void retry(Core& core, Peer& peer, Ending ending, const Error& cause) {
  const bool known = peer.session.confirmed;
  if (ending == Ending::kFatal || (ending == Ending::kRefused && (known || peer.gone)) ||
      (ending == Ending::kNoRoute && !known)) {
    const bool orderly = core.closing || (peer.gone && peer.left_in_order);
    end_session(core, peer, {cause, orderly});
    return;
  }
  XFER_DEBUG(FI_LOG_EP_CTRL, "will dial %s again: %s", peer.name.text().c_str(), cause.what());
  peer.last_failure = cause;
  peer.backoff = std::clamp(peer.backoff * 2, kFirstBackoff, kLongestBackoff);
  peer.redial_at.reset();
}

void on_channel_closed(Core& core, Peer& peer, Ending ending, const Error& cause) {
  peer.note_carrier();
  heed_signs_of_life(core, peer);
  if (peer.phase == Phase::kGreeting) {
    // The peer may only have tired of waiting for our greeting. The next dial shows whether it is there.
    if (ending == Ending::kRefused) ending = Ending::kBroken;
    // The deadline stood still for a host that was silent.
    if (cause.code() == FI_ETIMEDOUT && peer.give_up_at) *peer.give_up_at -= time_of_retries(core.config.settings);
  }
  drain(core, peer);
  const bool carried_frames = peer.phase == Phase::kDraining;
  peer.channel = peer.connection = nullptr;
  peer.phase = Phase::kIdle;
  if (carried_frames) {
    on_drained(core, peer, ending, cause);
  } else {
    retry(core, peer, ending, cause);
    admit_successor(core, peer);
  }
}

void on_goodbye(Core& core, Peer& peer, uint64_t received) {
  on_ack(core, peer, received);
  end_session(core, peer, {{FI_ESHUTDOWN, "it has closed its endpoint"}, true});
}

void tick_sessions(Core& core, Time now) {
  const Duration elapsed = now - std::exchange(core.time, now);
  const Duration deadline = core.config.settings.peer_deadline;
  for (Peer& peer : core.unsettled) {
    // A process that holds an established connection is alive, however long it takes to answer.
    if (peer.connection != nullptr) {
      if (peer.give_up_at) *peer.give_up_at += elapsed;
      continue;
    }
    heed_signs_of_life(core, peer);
    if (!peer.give_up_at)
      peer.give_up_at = now + std::max(deadline - peer.silent_for, std::min<Duration>(deadline / 2, 1s));
    if (deadline != Duration::zero() && now >= *peer.give_up_at) {
      const int code = peer.last_failure.code() == FI_ECONNREFUSED ? FI_ECONNREFUSED : FI_ETIMEDOUT;
      end_session(core, peer, {past_deadline(core.config.settings, code, "not reached", peer.last_failure)});
    } else if (peer.phase == Phase::kIdle) {
      if (!peer.redial_at) peer.redial_at = now + peer.backoff;
      if (now >= *peer.redial_at) dial(core, peer);
    } else if (has_waited_in_vain(core, peer, now)) {
      ++peer.abandoned_dials;
      hang_up(peer);
      retry(core, peer, Ending::kBroken, {FI_ETIMEDOUT, "it did not answer"});
    } else if (deadline != Duration::zero() && *peer.give_up_at - now < deadline * 3 / 4) {
      peer.channel->probe();
    }
  }
}

Duration sweep_interval(const Settings& settings) {
  const Duration deadline = settings.peer_deadline;
  return deadline == Duration::zero() ? 1s : std::clamp<Duration>(deadline / 40, 10ms, 1s);
}

void probe_peers(Core& core) {
  core.peers.for_each([](Peer& peer) {
    if (peer.connection == nullptr || peer.connection->lossless) return;
    const bool silent = std::exchange(peer.session.received_at_sweep, peer.session.received) == peer.session.received;
    if (silent && (peer.phase == Phase::kGreeting || waits_for(peer))) peer.connection->probe();
  });
}

}  // namespace xfer
