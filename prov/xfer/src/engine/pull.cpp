#include "engine/eager.hpp"
#include "engine/rendezvous.hpp"
#include "engine/unexpected.hpp"

namespace xfer {
namespace {

bool is_injected(const Envelope& envelope) { return (envelope.flags & wire::kInjected) != 0; }

// Returns the receive that the pull was filling.
Receive& retire(Core& core, Pull& pull) {
  Receive& receive = *pull.receive;
  if (is_injected(pull.envelope)) pull.envelope.peer->session.pulled_injects.erase(pull.offer);
  if (pull.id != 0) core.pull_ids.remove(pull.id);
  pull.unlink();
  core.pull_pool.destroy(pull);
  return receive;
}

void finish(Core& core, Pull& pull) {
  const Envelope envelope = pull.envelope;
  send_frame(*envelope.peer, wire::kDone, bytes_of(pull.offer));
  complete(core, retire(core, pull), envelope);
}

void ask(Core& core, Pull& pull) {
  if (pull.id == 0) pull.id = core.pull_ids.add(pull);
  pull.asked = true;
  const wire::Request request{pull.offer, pull.id, pull.offset, pull.end, pull.direct ? 1U : 0U};
  send_frame(*pull.envelope.peer, wire::kRequest, bytes_of(request));
}

void count_transfer(Core& core, Pull& pull) {
  pull.offset += pull.length;
  pull.extent.address += pull.length;
  pull.extent.length -= pull.length;
  core.counts.direct_bytes += pull.length;
}

void stall(Pull& pull) {
  pull.unlink();
  pull.envelope.peer->stalled_pulls.push_back(pull);
}

void advance(Core& core, Pull& pull) {
  Peer& peer = *pull.envelope.peer;
  while (pull.offset != pull.end) {
    if (pull.extent.length == 0 || !pull.direct) return ask(core, pull);
    if (!peer.is_open()) return stall(pull);
    const size_t most = std::min({pull.extent.length, pull.end - pull.offset, peer.connection->max_transfer});
    const auto piece = pull.receive->buffer.piece_at(pull.offset, most);
    pull.local = piece.data();
    pull.length = piece.size();
    pull.address = pull.extent.address;
    pull.key = pull.extent.key;
    switch (peer.connection->start(pull)) {
      case Connection::Start::kStarted: return;
      case Connection::Start::kBusy: return stall(pull);
      case Connection::Start::kFinished: count_transfer(core, pull); break;
      case Connection::Start::kRefused: pull.direct = false; break;
    }
  }
  finish(core, pull);
}

Pull& asking_pull(Core& core, const Peer& peer, uint64_t id) {
  Pull* pull = core.pull_ids.find(id);
  wire::require(pull != nullptr && pull->envelope.peer == &peer && pull->asked,
                "it answered a request that was not made");
  return *pull;
}

}  // namespace

void on_offer(Core& core, Peer& peer, uint8_t flags, wire::Reader reader) {
  Envelope envelope = read_head(peer, flags, reader);
  const auto offer = reader.take<wire::Offer>();
  envelope.length = offer.length;
  wire::require(offer.length <= kMaxMessageSize && offer.extent.length <= offer.length,
                "it offered an impossible length");
  if (is_injected(envelope)) {
    const bool known =
        peer.session.offered_injects.contains(offer.offer) || peer.session.pulled_injects.contains(offer.offer);
    wire::require(offer.length <= kInjectSize && offer.extent.length == 0 && !known, "it offered an impossible inject");
  }
  if (Receive* receive = match(core, envelope)) {
    begin_pull(core, *receive, envelope, offer);
  } else {
    Unexpected& message = hold(core, envelope, Unexpected::Form::kOffered);
    store(message.payload.data(), offer);
    if (is_injected(envelope)) peer.session.offered_injects.emplace(offer.offer, &message);
  }
  top_up(core, peer);
}

void begin_pull(Core& core, Receive& receive, const Envelope& envelope, const wire::Offer& offer) {
  Pull& pull = core.pull_pool.make(receive, envelope, offer);
  envelope.peer->pulls.push_back(pull);
  if (is_injected(envelope)) envelope.peer->session.pulled_injects.emplace(offer.offer, &pull);
  advance(core, pull);
}

void on_window(Core& core, Peer& peer, const wire::Window& window) {
  Pull& pull = asking_pull(core, peer, window.pull);
  wire::require(!is_injected(pull.envelope), "it exposed an inject");
  pull.asked = false;
  pull.extent = window.extent;
  advance(core, pull);
}

void on_data(Core& core, Peer& peer, wire::Reader reader) {
  Pull& pull = asking_pull(core, peer, reader.take<uint64_t>());
  const Bytes payload = reader.rest();
  wire::require(payload.size() <= pull.end - pull.offset, "it sent more payload than was asked for");
  pull.receive->buffer.write(pull.offset, payload);
  pull.offset += payload.size();
  core.counts.copied_bytes += payload.size();
  if (pull.offset == pull.end) finish(core, pull);
}

void on_handover(Core& core, Peer& peer, wire::Reader reader) {
  const auto offer = reader.take<uint64_t>();
  Session& session = peer.session;
  // An offer that is in neither place has been received or discarded already.
  if (const auto held = session.offered_injects.find(offer); held != session.offered_injects.end()) {
    take_handover(core, *held->second, reader.rest());
  } else if (const auto pulled = session.pulled_injects.find(offer); pulled != session.pulled_injects.end()) {
    Pull& pull = *pulled->second;
    wire::require(reader.rest().size() == pull.envelope.length, "it handed over another length than it offered");
    pull.receive->buffer.write(0, reader.rest());
    finish(core, pull);
  }
}

void on_pull_transfer(Core& core, Pull& pull, Transfer::Outcome outcome) {
  if (outcome == Transfer::Outcome::kInterrupted) return stall(pull);
  if (outcome == Transfer::Outcome::kDone) {
    count_transfer(core, pull);
  } else {
    pull.direct = false;
  }
  advance(core, pull);
}

void resume_pulls(Core& core, Peer& peer) {
  List<Pull> waiting;
  waiting.append(peer.stalled_pulls);
  // The first to stall again shows that the connection is full.
  while (!waiting.empty() && peer.stalled_pulls.empty()) {
    Pull& pull = waiting.pop_front();
    peer.pulls.push_back(pull);
    advance(core, pull);
  }
  peer.stalled_pulls.append(waiting);
}

void fail_pulls(Core& core, Peer& peer, const Error& cause) {
  peer.pulls.append(peer.stalled_pulls);
  for (Pull& pull : peer.pulls) fail(core, retire(core, pull), cause);
}

}  // namespace xfer
