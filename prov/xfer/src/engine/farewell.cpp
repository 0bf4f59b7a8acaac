#include "engine/farewell.hpp"

#include "engine/receive.hpp"
#include "engine/rendezvous.hpp"
#include "engine/session.hpp"
#include "engine/transmit.hpp"
#include "engine/unexpected.hpp"

namespace xfer {
namespace {

Fate closed_here() { return {{FI_ESHUTDOWN, "this endpoint is closing"}, true}; }

void fall_silent(Core& core) {
  core.sends = core.receives = core.reads = core.writes = core.remote_reads = core.remote_writes = {};
}

// A stale atomic counts, since the target skips those behind it until it has made its lookup.
bool has_begun(const Operation& operation) {
  if (operation.offset != 0 || !operation.is_remote()) return operation.offset != 0;
  const auto& remote = static_cast<const RemoteOperation&>(operation);
  return remote.slices != 0 || remote.was_stale;
}

void hand_over(Core& core, Peer& peer) {
  if (peer.connection != nullptr) peer.connection->session = nullptr;
  peer.session.received_in_time = peer.session.received;
  for (Operation& operation : peer.backlog) {
    if (operation.intent.inject || has_begun(operation)) continue;
    leave_backlog(operation);
    fail(core, operation, {FI_ECANCELED, "the connection was shut down"});
  }
  peer.offered.append(peer.answering);
  for (Operation& operation : peer.offered) {
    if (!operation.intent.inject) continue;
    send_frame(peer, wire::kHandover, bytes_of(operation.id), {operation.copy.data(), operation.buffer.length()});
  }
  pump(core, peer);
  // Its completion confirms the frames before it, even if there is no credit for a goodbye.
  if (peer.is_open()) peer.connection->probe();
}

Farewell part_from(Core& core, Peer& peer) {
  Session& session = peer.session;
  if (!peer.has_session() || peer.fate) return Farewell::kDone;
  if (!peer.backlog.empty()) return Farewell::kOwed;
  for (const Operation& operation : peer.issued) {
    if (operation.intent.inject) return Farewell::kOwed;
  }
  // A peer that has our greeting may have begun the session.
  if (!session.confirmed) return peer.phase == Peer::Phase::kGreeting ? Farewell::kCourtesy : Farewell::kDone;
  say_goodbye(peer);
  const uint64_t safe = session.lossless ? session.sent : session.transmitted;
  if (safe < session.goodbye) return safe + 1 == session.goodbye ? Farewell::kCourtesy : Farewell::kOwed;
  end_session(core, peer, closed_here());
  return Farewell::kDone;
}

}  // namespace

void say_goodbye(Peer& peer) {
  Session& session = peer.session;
  if (session.goodbye != 0) return;
  session.goodbye = session.sent + session.queued.size() + 1;
  send_frame(peer, wire::kGoodbye, bytes_of(session.received_in_time));
}

void cut_farewell_short(Core& core) {
  core.peers.for_each([&](Peer& peer) {
    if (peer.has_session()) end_session(core, peer, closed_here());
  });
}

void begin_farewell(Core& core) {
  fall_silent(core);
  begin_shutdown(core);
}

void begin_shutdown(Core& core) {
  if (std::exchange(core.closing, true)) return;
  core.peers.for_each([&](Peer& peer) {
    if (peer.has_session()) hand_over(core, peer);
  });
}

Farewell continue_farewell(Core& core) {
  Farewell worst = Farewell::kDone;
  core.peers.for_each([&](Peer& peer) { worst = std::max(worst, part_from(core, peer)); });
  return worst;
}

void discard_everything(Core& core) {
  core.closing = true;
  fall_silent(core);
  core.peers.for_each([&](Peer& peer) {
    peer.clear = peer.successor = peer.connection = nullptr;
    peer.channel = nullptr;
    peer.phase = Peer::Phase::kIdle;
    peer.fate.reset();
    end_session(core, peer, closed_here());
  });
  for (Matcher& matcher : core.matchers) {
    for (Unexpected& message : matcher.messages()) drop(core, message);
    for (Receive& receive : matcher.receives()) {
      withdraw(matcher, receive);
      core.receive_pool.destroy(receive);
    }
  }
  for (auto& [context, message] : std::exchange(core.claims, {})) drop(core, *message);
}

}  // namespace xfer
