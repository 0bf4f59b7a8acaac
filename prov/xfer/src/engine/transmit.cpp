#include "engine/transmit.hpp"

#include "engine/eager.hpp"
#include "engine/initiator.hpp"
#include "engine/rendezvous.hpp"
#include "engine/session.hpp"
#include "engine/target.hpp"

namespace xfer {
namespace {

// Tiny injects are charged for the memory that they occupy.
size_t inject_charge(const Operation& operation) {
  return operation.intent.inject ? std::max(operation.buffer.length(), kEnvelopePayload) : 0;
}

bool send_queued_frames(Peer& peer) {
  Session& session = peer.session;
  for (; !session.queued.empty(); session.queued.pop()) {
    const Bytes frame = session.queued.front();
    std::byte* room = peer.connection->reserve(frame.size());
    if (room == nullptr) return false;
    std::memcpy(room + sizeof(FrameHeader), frame.data() + sizeof(FrameHeader), frame.size() - sizeof(FrameHeader));
    const bool awaited = !peer.awaiting_transmit.empty() || session.goodbye != 0;
    commit_frame(peer, *peer.connection, load<FrameHeader>(frame.data()), awaited);
  }
  return true;
}

// Transfers go around the peer's CPU, so a fence also waits until that has handled every frame before it.
bool pass_fence(const Core& core, Peer& peer) {
  Session& session = peer.session;
  session.fencing = true;
  if (!peer.issued.empty()) return false;
  if (!core.closing) {
    if (!peer.awaiting_transmit.empty() || !peer.awaiting_ack.empty() || session.incomplete_offers != 0) return false;
    if (session.fence_frame == 0 && session.sent != session.fenced &&
        peer.connection->reserve(sizeof(FrameHeader)) != nullptr) {
      commit_frame(peer, *peer.connection, frame_header(wire::kFence, sizeof(FrameHeader), wire::kAckWanted), false);
      session.fence_frame = session.sent;
    }
    if (session.fence_frame != 0 || session.sent != session.fenced) return false;
  }
  session.fencing = false;
  return true;
}

bool post(Core& core, Operation& operation) {
  if (operation.intent.fence && !pass_fence(core, *operation.peer)) return false;
  operation.intent.fence = false;
  return operation.is_remote() ? post_remote(core, static_cast<RemoteOperation&>(operation))
                               : post_send(core, operation);
}

const Outlet& outlet_of(const Core& core, const Operation& operation) {
  return !operation.is_remote() ? core.sends : (operation.action & FI_READ) != 0 ? core.reads : core.writes;
}

bool is_cancellable(const Operation& operation) {
  if (operation.offset != 0 || (operation.intent.context == nullptr && !operation.intent.report)) return false;
  if (!operation.is_remote()) return true;
  const auto& remote = static_cast<const RemoteOperation&>(operation);
  return !remote.counted && remote.slices == 0 && !remote.was_stale;
}

// What came behind a fence still waits for what came before it.
void cancel(Core& core, Operation& operation) {
  Peer& peer = *operation.peer;
  const bool fence = operation.intent.fence;
  const bool first = &peer.backlog.front() == &operation;
  Operation* next = peer.backlog.after(operation);
  leave_backlog(operation);
  fail(core, operation, {FI_ECANCELED, "cancelled"});
  if (fence && next != nullptr) next->intent.fence = true;
  if (first && next == nullptr) {
    peer.session.fencing = false;
    peer.session.fence_frame = 0;
  }
  pump(core, peer);
}

void complete_up_to(Core& core, List<Operation>& operations, uint64_t sequence) {
  while (!operations.empty() && operations.front().sequence <= sequence) complete(core, operations.pop_front());
}

}  // namespace

void send_frame(Peer& peer, wire::Type type, Bytes body, Bytes payload) {
  const FrameHeader header = frame_header(type, sizeof header + body.size() + payload.size());
  const auto fill = [&](std::byte* to) {
    copy_payload(to, body.data(), body.size());
    copy_payload(to + body.size(), payload.data(), payload.size());
  };
  if (peer.is_open() && peer.session.queued.empty()) {
    if (std::byte* room = peer.connection->reserve(header.size)) {
      fill(room + sizeof header);
      commit_frame(peer, *peer.connection, header, type == wire::kGoodbye);
      return;
    }
  }
  fill(peer.session.queued.push(header));
  peer.clear = nullptr;
}

void enqueue(Core& core, Operation& operation) {
  Peer& peer = *operation.peer;
  const bool first = peer.backlog.empty();
  operation.serial = ++core.serials;
  peer.backlog.push_back(operation);
  peer.queued_inject_bytes += inject_charge(operation);
  if (!peer.has_session()) {
    begin_session(core, peer);
  } else if (first) {
    pump(core, peer);
  }
}

void requeue(Operation& operation) {
  Peer& peer = *operation.peer;
  peer.backlog.insert_sorted(operation,
                             [](const Operation& left, const Operation& right) { return left.serial < right.serial; });
  peer.queued_inject_bytes += inject_charge(operation);
  peer.clear = nullptr;
}

void pump(Core& core, Peer& peer) {
  if (!peer.is_open()) return;
  peer.clear = nullptr;
  if (!send_queued_frames(peer)) return;
  while (!peer.backlog.empty() && post(core, peer.backlog.front())) {
  }
  // A step may have queued a frame, which nothing may overtake.
  if (!peer.session.queued.empty()) return;
  answer_requests(peer);
  serve_reads(core, peer);
  if (peer.backlog.empty() && peer.session.queued.empty() && !peer.session.paused) peer.clear = peer.connection;
}

void leave_backlog(Operation& operation) {
  operation.unlink();
  operation.peer->queued_inject_bytes -= inject_charge(operation);
}

bool cancel_queued(Core& core, void* context) {
  Operation* found = nullptr;
  core.peers.for_each([&](Peer& peer) {
    for (Operation& operation : peer.backlog) {
      if (found != nullptr) return;
      if (operation.intent.context == context && is_cancellable(operation)) found = &operation;
    }
  });
  if (found != nullptr) cancel(core, *found);
  return found != nullptr;
}

void report_early(Core& core, Operation& operation) {
  if (std::exchange(operation.reported, true)) return;
  const Outlet& outlet = outlet_of(core, operation);
  outlet.succeed(operation.intent.report && outlet.queue != nullptr, completion_of(operation.intent, operation.action));
}

void abandon(Core& core, Operation& operation) {
  if (!operation.reported) outlet_of(core, operation).count_error();
  discard(core, operation);
}

void complete(Core& core, Operation& operation) {
  report_early(core, operation);
  discard(core, operation);
}

void fail(Core& core, Operation& operation, const Error& cause) {
  if (!operation.reported)
    outlet_of(core, operation).fail({.entry = completion_of(operation.intent, operation.action).entry, .error = cause});
  discard(core, operation);
}

void discard(Core& core, Operation& operation) {
  if (operation.is_remote()) return core.remote_pool.destroy(static_cast<RemoteOperation&>(operation));
  if (operation.id != 0) core.operation_ids.remove(operation.id);
  core.operation_pool.destroy(operation);
}

void await_level(Core& core, Operation& operation) {
  Peer& peer = *operation.peer;
  operation.sequence = peer.session.sent;
  if (operation.intent.level == Level::kDelivery) {
    peer.awaiting_ack.push_back(operation);
  } else if (operation.intent.level == Level::kTransmit && !peer.session.lossless) {
    peer.awaiting_transmit.push_back(operation);
  } else {
    complete(core, operation);
  }
}

void on_transmitted(Core& core, Peer& peer, uint64_t count) {
  peer.session.transmitted += count;
  complete_up_to(core, peer.awaiting_transmit, peer.session.transmitted);
  recheck_fence(core, peer);
}

void on_ack(Core& core, Peer& peer, uint64_t received) {
  wire::require(received <= peer.session.sent, "it acknowledged frames that were never sent");
  complete_up_to(core, peer.awaiting_transmit, received);
  complete_up_to(core, peer.awaiting_ack, received);
  Session& session = peer.session;
  if (session.fence_frame != 0 && received >= session.fence_frame) {
    // Whatever has followed it is of the protocol, since the backlog has stood still.
    session.fence_frame = 0;
    session.fenced = session.sent;
  }
  recheck_fence(core, peer);
}

void send_acks(Core& core) {
  while (!core.acks_due.empty()) {
    Peer& peer = core.acks_due.pop_front();
    send_frame(peer, wire::kAck, bytes_of(peer.session.received));
  }
}

}  // namespace xfer
