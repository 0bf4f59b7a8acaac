#include "engine/eager.hpp"
#include "engine/rendezvous.hpp"
#include "engine/unexpected.hpp"

namespace xfer {
namespace {

bool is_injected(const Envelope& envelope) { return (envelope.flags & wire::kInjected) != 0; }

void drop_slice(Core& core, PullSlice& slice) {
  slice.unlink();
  core.pull_slice_pool.destroy(slice);
}

// Returns the receive that the pull was filling.
Receive& retire(Core& core, Pull& pull) {
  Receive& receive = *pull.receive;
  if (is_injected(pull.envelope)) pull.envelope.peer->session.pulled_injects.erase(pull.offer);
  if (pull.id != 0) core.pull_ids.remove(pull.id);
  for (PullSlice& slice : pull.slices) drop_slice(core, slice);
  pull.unlink();
  core.pull_pool.destroy(pull);
  return receive;
}

void finish(Core& core, Pull& pull) {
  const Envelope envelope = pull.envelope;
  if (pull.framed) envelope.peer->connection->on_framed(pull.end);
  send_frame(*envelope.peer, wire::kDone, bytes_of(pull.offer));
  complete(core, retire(core, pull), envelope);
}

uint64_t id_of(Core& core, Pull& pull) {
  if (pull.id == 0) pull.id = core.pull_ids.add(pull);
  return pull.id;
}

void ask(Core& core, Pull& pull) {
  pull.asked = true;
  const wire::Request request{pull.offer, id_of(core, pull), pull.offset, pull.end, pull.direct ? 1U : 0U};
  send_frame(*pull.envelope.peer, wire::kRequest, bytes_of(request));
}

void add_key(Pull& pull, uint64_t key) {
  if ((pull.keyed & card_of(key)) != 0 || pull.key_count == pull.keys.size()) return;
  pull.keyed |= card_of(key);
  pull.keys[pull.key_count++] = key;
}

void add_keys(Pull& pull, wire::Reader further) {
  while (!further.rest().empty()) add_key(pull, further.take<uint64_t>());
}

void take_extent(Pull& pull, const wire::Extent& extent, wire::Reader further_keys) {
  pull.origin = extent.address - pull.offset;
  pull.exposed_end = pull.offset + std::min(extent.length, pull.end - pull.offset);
  pull.keyed = pull.wanted = pull.key_count = 0;
  add_key(pull, extent.key);
  add_keys(pull, further_keys);
}

void stall(Pull& pull) {
  pull.stalled = true;
  pull.unlink();
  pull.envelope.peer->stalled_pulls.push_back(pull);
}

Connection::Start start_striped(Core& core, Pull& pull, PullSlice& slice, std::span<std::byte> whole) {
  Peer& peer = *pull.envelope.peer;
  if (const Cards lacking = peer.connection->lane_cards & ~(pull.keyed | pull.wanted); lacking != 0) {
    pull.wanted |= lacking;
    send_frame(peer, wire::kWantKeys, bytes_of(wire::WantKeys{pull.offer, id_of(core, pull)}));
  }
  Stripe stripe;
  stripe.whole = whole;
  for (const uint64_t key : std::span(pull.keys.data(), pull.key_count)) stripe.add(slice.address, key);
  return peer.connection->stripe(slice, stripe);
}

// Starts the next slice. False if the connection has no room.
bool fetch(Core& core, Pull& pull) {
  Connection& connection = *pull.envelope.peer->connection;
  const auto keys = std::span(pull.keys.data(), pull.key_count);
  const auto key = std::find_if(keys.begin(), keys.end(), [&](uint64_t each) { return connection.reaches(each); });
  if (key == keys.end()) {  // the session has moved to another rail
    pull.exposed_end = pull.offset;
    return true;
  }
  const Buffer& buffer = pull.receive->buffer;
  const auto piece = buffer.piece_at(pull.offset, std::min(pull.exposed_end - pull.offset, connection.max_transfer));
  PullSlice& slice = core.pull_slice_pool.make(pull, pull.offset);
  pull.slices.push_back(slice);
  slice.local = piece.data();
  slice.length = piece.size();
  slice.address = pull.origin + pull.offset;
  slice.key = *key;
  const auto whole = buffer.piece_around(pull.offset, pull.end, kLargestExtent);
  const Connection::Start started =
      whole.size() >= kSmallestStripe ? start_striped(core, pull, slice, whole) : connection.start(slice);
  if (started == Connection::Start::kStarted || started == Connection::Start::kFinished) pull.offset += slice.length;
  if (started == Connection::Start::kRefused) pull.direct = false;
  if (started != Connection::Start::kStarted) drop_slice(core, slice);
  return started != Connection::Start::kBusy;
}

bool can_fetch(const Pull& pull) {
  return pull.direct && pull.offset < pull.exposed_end && pull.redo_from == Pull::kNothing;
}

// Once no slice is running. What has arrived behind a slice that failed is fetched again.
void settle(Core& core, Pull& pull) {
  pull.offset = std::min(pull.offset, std::exchange(pull.redo_from, Pull::kNothing));
  core.counts.direct_bytes += pull.offset - std::exchange(pull.settled, pull.offset);
}

void advance(Core& core, Pull& pull) {
  do {
    while (can_fetch(pull)) {
      if (!pull.envelope.peer->is_open() || !fetch(core, pull)) return stall(pull);
    }
    // A request withdraws what is exposed.
    if (!pull.slices.empty()) return;
    settle(core, pull);
  } while (can_fetch(pull));
  pull.offset == pull.end ? finish(core, pull) : ask(core, pull);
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
  // A private copy, filled up with the first key to what an unexpected message keeps.
  std::array<std::byte, sizeof(wire::Offer) + kMostRails * sizeof(uint64_t)> copy;
  const auto offer = reader.take<wire::Offer>();
  std::byte* end = store(copy.data(), offer);
  while (end < copy.data() + kEnvelopePayload || (end != copy.data() + copy.size() && !reader.rest().empty()))
    end = store(end, reader.rest().empty() ? offer.extent.key : reader.take<uint64_t>());
  envelope.length = offer.length;
  wire::require(offer.length <= kMaxMessageSize && offer.extent.length <= offer.length,
                "it offered an impossible length");
  if (is_injected(envelope)) {
    const bool known =
        peer.session.offered_injects.contains(offer.offer) || peer.session.pulled_injects.contains(offer.offer);
    wire::require(offer.length <= kInjectSize && offer.extent.length == 0 && !known, "it offered an impossible inject");
  }
  if (Receive* receive = match(core, envelope)) {
    begin_pull(core, *receive, envelope, wire::Reader({copy.data(), end}));
  } else {
    Unexpected& message = hold(core, envelope, Unexpected::Form::kOffered);
    std::memcpy(message.payload.data(), copy.data(), kEnvelopePayload);
    if (is_injected(envelope)) peer.session.offered_injects.emplace(offer.offer, &message);
  }
  top_up(core, peer);
}

void begin_pull(Core& core, Receive& receive, const Envelope& envelope, wire::Reader offer) {
  const auto offered = offer.take<wire::Offer>();
  Pull& pull = core.pull_pool.make(receive, envelope, offered.offer);
  envelope.peer->pulls.push_back(pull);
  if (is_injected(envelope)) envelope.peer->session.pulled_injects.emplace(offered.offer, &pull);
  take_extent(pull, offered.extent, offer);
  pull.framed = pull.exposed_end != 0 && envelope.peer->is_open() && envelope.peer->connection->prefers_frames();
  pull.direct = !pull.framed;
  advance(core, pull);
}

void on_window(Core& core, Peer& peer, wire::Reader reader) {
  const auto window = reader.take<wire::Window>();
  Pull& pull = asking_pull(core, peer, window.pull);
  wire::require(!is_injected(pull.envelope), "it exposed an inject");
  pull.asked = false;
  take_extent(pull, window.extent, reader);
  advance(core, pull);
}

void on_keys(Core& core, Peer& peer, wire::Reader reader) {
  // The pull has not waited for them, and may have finished with that extent.
  Pull* pull = core.pull_ids.find(reader.take<uint64_t>());
  if (pull == nullptr || pull->envelope.peer != &peer || pull->asked || core.closing) return;
  add_keys(*pull, reader);
  resume_pulls(core, peer);
}

void on_data(Core& core, Peer& peer, wire::Reader reader) {
  Pull& pull = asking_pull(core, peer, reader.take<uint64_t>());
  const Bytes payload = reader.rest();
  wire::require(payload.size() <= pull.end - pull.offset, "it sent more payload than was asked for");
  pull.receive->buffer.write(pull.offset, payload);
  pull.settled = pull.offset += payload.size();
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

void on_pull_transfer(Core& core, PullSlice& slice, Transfer::Outcome outcome) {
  Pull& pull = *slice.pull;
  if (outcome != Transfer::Outcome::kDone) pull.redo_from = std::min(pull.redo_from, slice.offset);
  if (outcome == Transfer::Outcome::kRejected) pull.direct = false;
  drop_slice(core, slice);
  if (pull.stalled) return;  // it keeps its turn
  outcome == Transfer::Outcome::kInterrupted ? stall(pull) : advance(core, pull);
}

void resume_pulls(Core& core, Peer& peer) {
  List<Pull> waiting;
  waiting.append(peer.stalled_pulls);
  // The first to stall again shows that the connection is full.
  while (!waiting.empty() && peer.stalled_pulls.empty()) {
    Pull& pull = waiting.pop_front();
    pull.stalled = false;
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
