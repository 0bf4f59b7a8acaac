#include "engine/engine.hpp"

#include "engine/directory.hpp"
#include "engine/envelope_limit.hpp"
#include "engine/express.hpp"
#include "engine/farewell.hpp"
#include "engine/handshake.hpp"
#include "engine/initiator.hpp"
#include "engine/rendezvous.hpp"
#include "engine/session.hpp"
#include "engine/surplus.hpp"
#include "engine/target.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;

// The peer whose own channel this is, rather than a stranger's, an ignored one or a successor.
Peer* owner_of(const Channel& channel) {
  if (channel.user == nullptr || is_ignored(channel)) return nullptr;
  auto* peer = static_cast<Peer*>(channel.user);
  return peer->channel == &channel ? peer : nullptr;
}

bool carries_session(const Peer& peer) { return peer.is_open() || peer.phase == Peer::Phase::kDraining; }

Peer& peer_of(Transfer& transfer) {
  return transfer.is_slice ? *static_cast<Slice&>(transfer).operation->peer
                           : *static_cast<PullSlice&>(transfer).pull->envelope.peer;
}

void log_dropped(const Error& cause) { XFER_WARN(FI_LOG_EP_CTRL, "dropped an incoming connection: %s", cause.what()); }

}  // namespace

Engine::~Engine() {
  links.clear();
  discard_everything(*this);
}

void Engine::tick(Time now) {
  dumps.tick(now);
  for (const auto& link : links) link->tick(now);
  tick_sessions(*this, running_.at(now));
  if (now >= next_sweep_) {
    next_sweep_ = now + sweep_interval(config.settings);
    probe_peers(*this);
    drop_silent_callers();
    peers.collect();
    review_accounts(*this);
    review_pauses(*this);
    give_back_surplus(*this);
    stall_watch_.tick(*this, now);
  }
  flush();
}

// A caller that was only stopped dials again.
void Engine::drop_silent_callers() {
  std::erase_if(callers_, [](const auto& caller) { return owner_of(*caller.first) != nullptr; });
  for (auto& [channel, since] : callers_) {
    const bool parked = channel->user != nullptr && !is_ignored(*channel);
    if (!since || parked) since = time;
    if (time - *since < greeting_patience(config.settings)) continue;
    if (channel->user == nullptr) log_dropped(ungreeted());
    ignore(*channel);
    channel->close();
  }
}

Duration Engine::tick_interval() const {
  const bool sweeps =
      open_sessions != 0 || !callers_.empty() || has_surplus(*this) || config.settings.stall_dump != Duration::zero();
  Duration interval = !unsettled.empty() ? 5ms : sweeps ? sweep_interval(config.settings) : kForever;
  for (const auto& link : links) interval = std::min(interval, link->tick_interval());
  return interval;
}

void Engine::arm() {
  for (const auto& link : links) link->arm();
}

void Engine::on_established(Connection& connection) {
  if (connection.user == nullptr) callers_.emplace(&connection, std::nullopt);
  if (Peer* peer = owner_of(connection)) on_dial_established(*this, *peer, connection);
}

void Engine::on_frame(Connection& connection, FrameHeader header, const std::byte* frame) {
  const auto push = [this](const Completion& completion) __attribute__((always_inline)) {
    receives.queue->push_quietly(completion);
  };
  if (receives.queue == nullptr || !express::can_end_quietly(receives, true) ||
      !express::receive(*this, connection, std::bit_cast<HeaderWord>(header), frame, push))
    on_any_frame(connection, header, frame);
}

[[gnu::noinline]] void Engine::on_any_frame(Connection& connection, FrameHeader header, const std::byte* frame) {
  try {
    auto* peer = static_cast<Peer*>(connection.session);
    if (peer != nullptr && header.type == wire::kEager) [[likely]] {
      ++peer->session.received;
      if ((header.flags & wire::kAckWanted) != 0) acks_due.add_once(*peer);
      on_eager(*this, *peer, header.flags, {header, frame});
    } else {
      on_other_frame(connection, header, frame);
    }
  } catch (const Error& cause) {
    on_bad_frame(connection, cause);
  } catch (const std::bad_alloc&) {
    on_bad_frame(connection, {FI_ENOMEM, "no memory"});
  }
}

void Engine::on_other_frame(Connection& connection, FrameHeader header, const std::byte* frame) {
  wire::Reader reader(header, frame);
  if (connection.user == nullptr) {
    wire::require(header.type == wire::kHello, "its first frame is no greeting");
    const Greeted hello = read_greeting(reader);
    wire::require(hello.name.is_complete() && hello.session != 0, "its greeting is impossible");
    on_hello(*this, connection, hello);
    return;
  }
  Peer* peer = owner_of(connection);
  if (peer == nullptr || peer->fate) return;
  if (carries_session(*peer)) {
    on_numbered_frame(*peer, header, reader);
  } else {
    wire::require(header.type == wire::kWelcome, "its first frame is no greeting");
    on_welcome(*this, *peer, read_greeting(reader));
    admit_successor(*this, *peer);
  }
}

void Engine::on_numbered_frame(Peer& peer, FrameHeader header, wire::Reader reader) {
  ++peer.session.received;
  if (header.type == wire::kGoodbye) return on_goodbye(*this, peer, reader.take<uint64_t>());
  if (header.type == wire::kControl) {
    wire::require(overseer != nullptr, "it asked an unconnected endpoint for a connection");
    if (!closing) overseer->on_control(peer, reader);
    return;
  }
  wire::require(overseer == nullptr || overseer->admits(peer), "it sent to an endpoint that is not connected to it");
  if (!closing && !reports_strangers) peer.connection->session = &peer;  // its eager frames take the short way
  // One-sided traffic goes on, since two endpoints that close together may each have injects for the other.
  if (closing && !wire::is_one_sided(header.type)) return;
  // An acknowledgement would cover the messages that were dropped above.
  if ((header.flags & wire::kAckWanted) != 0 && !closing) acks_due.add_once(peer);
  switch (header.type) {
    case wire::kEager: return on_eager(*this, peer, header.flags, reader);
    case wire::kEagerFirst: return on_eager_first(*this, peer, header.flags, reader);
    case wire::kEagerMore: return on_eager_more(*this, peer, reader.rest());
    case wire::kOffer: return on_offer(*this, peer, header.flags, reader);
    case wire::kRequest: return on_request(*this, peer, reader.take<wire::Request>());
    case wire::kWindow: return on_window(*this, peer, reader);
    case wire::kData: return on_data(*this, peer, reader);
    case wire::kDone: return on_done(*this, peer, reader.take<uint64_t>());
    case wire::kHandover: return on_handover(*this, peer, reader);
    case wire::kAck: return on_ack(*this, peer, reader.take<uint64_t>());
    case wire::kWant: return on_want(*this, peer, reader.take<uint64_t>());
    case wire::kGrant: return on_grant(*this, peer, reader.take<wire::Grant>());
    case wire::kRecall: return on_recall(peer);
    case wire::kReturn: return on_return(*this, peer, reader.take<uint64_t>());
    case wire::kPause: return on_pause(*this, peer, true);
    case wire::kResume: return on_pause(*this, peer, false);
    case wire::kFence: return;
    case wire::kLookup: return on_lookup(*this, peer, reader.take<wire::Lookup>());
    case wire::kEntry: return on_entry(*this, peer, reader);
    case wire::kRefusal: return on_refusal(*this, peer, reader);
    case wire::kInvalidate: return on_invalidate(peer, reader.take<uint64_t>());
    case wire::kWrite: return on_write(*this, peer, header.flags, reader);
    case wire::kWriteFrom: return on_write_from(*this, peer, header.flags, reader);
    case wire::kRead: return on_read(*this, peer, header.flags, reader);
    case wire::kAtomic: return on_atomic(*this, peer, header.flags, reader);
    case wire::kReply: return on_reply(*this, peer, reader);
    case wire::kNotice: return on_notice(*this, peer, header.flags, reader);
    case wire::kWantKeys: return on_want_keys(*this, peer, reader.take<wire::WantKeys>());
    case wire::kKeys: return on_keys(*this, peer, reader);
    case wire::kWantExtents: return on_want_extents(*this, peer, reader.take<uint64_t>());
    case wire::kExtents: return on_extents(*this, peer, reader);
    default: wire::violated("a frame has an unknown type");
  }
}

void Engine::on_bad_frame(Connection& connection, const Error& cause) {
  if (Peer* peer = owner_of(connection)) {
    end_session(*this, *peer, {cause});
    return admit_successor(*this, *peer);
  }
  log_dropped(cause);
  if (connection.user == nullptr) ignore(connection);
  connection.close();
}

void Engine::on_transmitted(Connection& connection, uint32_t count) {
  Peer* peer = owner_of(connection);
  if (peer == nullptr) return;
  const uint32_t greetings = std::min(count, peer->greetings_unconfirmed);
  peer->greetings_unconfirmed -= greetings;
  xfer::on_transmitted(*this, *peer, count - greetings);
}

void Engine::on_writable(Connection& connection) {
  Peer* peer = owner_of(connection);
  if (peer == nullptr) return;
  pump(*this, *peer);
  if (!closing) resume_pulls(*this, *peer);
}

void Engine::on_transfer(Transfer& transfer, Transfer::Outcome outcome) {
  ++transfers_ended;
  Breaks& breaks = peer_of(transfer).session.breaks;
  (outcome == Transfer::Outcome::kInterrupted ? breaks.transfer_interrupted : breaks.transfer_ended) = true;
  if (transfer.is_slice) return on_slice_transfer(*this, static_cast<Slice&>(transfer), outcome);
  if (!closing) on_pull_transfer(*this, static_cast<PullSlice&>(transfer), outcome);
}

void Engine::on_unconfirmed(Connection& connection, Bytes frame) {
  Peer* peer = owner_of(connection);
  const uint8_t type = load<FrameHeader>(frame.data()).type;
  if (peer != nullptr && type != wire::kHello && type != wire::kWelcome) peer->unconfirmed.push(frame);
}

void Engine::on_closed(Channel& channel, Ending ending, const Error& cause) {
  callers_.erase(&channel);
  if (Peer* peer = owner_of(channel)) {
    on_channel_closed(*this, *peer, ending, cause);
  } else if (!is_ignored(channel)) {
    if (channel.user != nullptr) static_cast<Peer*>(channel.user)->successor = nullptr;
    // The link has found it malformed, and there is no session whose end would say so.
    if (ending == Ending::kFatal && cause.code() == FI_EIO) log_dropped(cause);
  }
}

}  // namespace xfer
