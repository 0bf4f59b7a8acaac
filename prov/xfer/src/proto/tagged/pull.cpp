#include "proto/tagged/pull.hpp"

namespace xfer::tagged {

using Start = Connection::Start;

void PullPool::Slice::on_end(Outcome outcome) { pull.puller.on_slice_ended(*this, outcome); }

void Puller::add_keys(Pull& pull, wire::Reader keys) {
  while (!keys.rest().empty()) {
    const auto key = keys.take<uint64_t>();
    if ((pull.keyed & nic_of(key)) != 0 || pull.key_count == pull.keys.size()) continue;
    pull.keyed |= nic_of(key);
    pull.keys[pull.key_count++] = key;
  }
}

void Puller::take_extent(Pull& pull, const wire::Extent& extent, wire::Reader further_keys) {
  pull.origin = extent.address - pull.offset;
  pull.exposed_end = pull.offset + std::min(extent.length, pull.end - pull.offset);
  pull.keyed = pull.wanted = pull.key_count = 0;
  add_keys(pull, wire::Reader(bytes_of(extent.key)));
  add_keys(pull, further_keys);
}

void Puller::begin(Receive& receive, const Envelope& envelope, wire::Reader offer) {
  const auto offered = offer.take<wire::Offer>();
  Pull& pull = pool_.pulls_.make(*this, receive, envelope, offered.offer);
  running_.push_back(pull);
  if (is_injected(envelope)) injects_.emplace(offered.offer, &pull);
  take_extent(pull, offered.extent, offer);
  pull.framed = pull.exposed_end != 0 && !receive.is_on_gpu() && (offered.extent.key & wire::kByHandle) == 0 &&
                session_.is_open() && session_.connection().prefers_frames(Connection::Way::kFromPeer);
  if (pull.framed) session_.connection().on_framing();
  pull.direct = !pull.framed;
  advance(pull);
}

// Fetches what is exposed, and once that has arrived asks for the rest or finishes.
void Puller::advance(Pull& pull) {
  const auto can_fetch = [&] {
    return pull.direct && pull.offset < pull.exposed_end && pull.redo_from == Pull::kNothing;
  };
  do {
    while (can_fetch()) {
      if (!session_.is_open() || !fetch(pull)) return stall(pull);
    }
    // A request withdraws what is exposed, so it waits for the slices.
    if (!pull.slices.empty()) return;
    // What has arrived behind a slice that failed is fetched again.
    pull.offset = std::min(pull.offset, std::exchange(pull.redo_from, Pull::kNothing));
    session_.context().counts.direct_bytes += pull.offset - std::exchange(pull.settled, pull.offset);
  } while (can_fetch());
  if (pull.offset == pull.end) return finish(pull);
  pull.asked = true;
  session_.send(wire::kRequest,
                bytes_of(wire::Request{pull.offer, id_of(pull), pull.offset, pull.end, directness_of(pull)}));
}

wire::Directness Puller::directness_of(const Pull& pull) const {
  if (!pull.direct) return wire::kOnlyFrames;
  const bool takes_handle = is_on_gpu(pull.receive.buffer.piece_at(pull.offset, 1)) && source_.gpu.opens_handles();
  return takes_handle ? wire::kHandleToo : wire::kAnyWindow;
}

// Where that cannot be done or fails, the bytes are asked for again, and then come through staging memory.
[[gnu::noinline]] void Puller::copy_shared(Slice& slice) {
  Pull& pull = slice.pull;
  if (!source_.gpu.copy_shared(&slice, slice.local, pull.origin + pull.offset, pull.keys[0], false)) {
    pull.exposed_end = pull.offset;
    return drop(slice);
  }
  pull.offset += slice.local.length;
  source_.gpu.then(&slice, [this, &slice](const Error* failure) {
    if (!source_.gpu.has_shared_copy_held(failure)) {
      slice.pull.redo_from = std::min(slice.pull.redo_from, slice.offset);
      slice.pull.exposed_end = 0;
    }
    on_slice_ended(slice, Transfer::Outcome::kDone);
  });
}

// Starts the next slice. False if the connection has no room.
bool Puller::fetch(Pull& pull) {
  Places places;
  for (const uint64_t key : std::span(pull.keys.data(), pull.key_count)) places.add(pull.origin + pull.offset, key);
  if (places.reached_by(session_.connection()) == nullptr) {  // the session has moved to another rail
    pull.exposed_end = pull.offset;
    return true;
  }
  Slice& slice = pool_.slices_.make(pull, pull.offset);
  pull.slices.push_back(slice);
  ++transfers_;
  slice.local = pull.receive.buffer.piece_at(pull.offset, pull.exposed_end - pull.offset);
  if ((pull.keys[0] & wire::kByHandle) != 0) [[unlikely]] {
    copy_shared(slice);
    return true;
  }
  slice.whole = pull.receive.buffer.piece_around(pull.offset, pull.end);
  if (const NicSet lacking = session_.remote_lane_nics() & ~(pull.keyed | pull.wanted);
      lacking != 0 && slice.whole.length >= kSmallestStripe) {
    pull.wanted |= lacking;
    session_.send(wire::kWantKeys, bytes_of(wire::WantKeys{pull.offer, id_of(pull)}));
  }
  const bool spreads = slice.whole.length >= kSmallestStripe;
  const Start started = is_on_gpu(slice.local) ? source_.gpu.start_read(&pull.receive, slice, places, spreads)
                                               : session_.start(slice, places, spreads);
  if (started == Start::kStarted || started == Start::kFinished) pull.offset += slice.local.length;
  if (started == Start::kRefused) pull.direct = false;
  if (started != Start::kStarted) drop(slice);
  return started != Start::kBusy;
}

void Puller::on_slice_ended(Slice& slice, Transfer::Outcome outcome) {
  if (session_.context().is_closing()) return;
  Pull& pull = slice.pull;
  if (outcome != Transfer::Outcome::kDone) pull.redo_from = std::min(pull.redo_from, slice.offset);
  if (outcome == Transfer::Outcome::kRejected) pull.direct = false;
  drop(slice);
  if (pull.stalled) return;  // it keeps its turn
  outcome == Transfer::Outcome::kInterrupted ? stall(pull) : advance(pull);
}

void Puller::drop(Slice& slice) {
  slice.unlink();
  --transfers_;
  pool_.slices_.destroy(slice);
}

void Puller::stall(Pull& pull) {
  pull.stalled = true;
  pull.unlink();
  stalled_.push_back(pull);
  session_.wake();
}

void Puller::resume() {
  if (stalled_.empty() || session_.context().is_closing()) return;
  List<Pull> waiting;
  waiting.append(stalled_);
  // The first to stall again shows that the connection is full.
  while (!waiting.empty() && stalled_.empty()) {
    Pull& pull = waiting.pop_front();
    pull.stalled = false;
    running_.push_back(pull);
    advance(pull);
  }
  stalled_.append(waiting);
}

uint64_t Puller::id_of(Pull& pull) {
  if (pull.id == 0) pull.id = pool_.ids_.add(pull);
  return pull.id;
}

Puller::Pull& Puller::asking(uint64_t id) const {
  Pull* pull = pool_.ids_.find(id);
  wire::require(pull != nullptr && &pull->puller == this && pull->asked, "it answered a request that was not made");
  return *pull;
}

void Puller::on_window(wire::Reader reader) {
  const auto window = reader.take<wire::Window>();
  Pull& pull = asking(window.pull);
  wire::require(!is_injected(pull.envelope), "it exposed an inject");
  pull.asked = false;
  take_extent(pull, window.extent, reader);
  advance(pull);
}

void Puller::on_keys(wire::Reader reader) {
  // The pull has not waited for them, and may have finished with that extent.
  Pull* pull = pool_.ids_.find(reader.take<uint64_t>());
  if (pull == nullptr || &pull->puller != this || pull->asked) return;
  add_keys(*pull, reader);
  resume();
}

void Puller::on_data(wire::Reader reader) {
  Pull& pull = asking(reader.take<uint64_t>());
  const Bytes payload = reader.rest();
  wire::require(payload.size() <= pull.end - pull.offset, "it sent more payload than was asked for");
  source_.write(pull.receive, pull.offset, payload);
  pull.settled = pull.offset += payload.size();
  session_.context().counts.copied_bytes += payload.size();
  if (pull.offset == pull.end) finish(pull);
}

void Puller::on_withdraw(wire::Reader reader) {
  Pull& pull = asking(reader.take<uint64_t>());
  inbox_->fail(retire(pull), source_,
               {FI_EIO, session_.peer().text() + " has withdrawn its message: " + wire::take_text(reader),
                "look at the sender's error"});
}

void Puller::on_handover(uint64_t offer, Bytes payload) {
  if (!has_inject(offer)) return;
  Pull& pull = *injects_.at(offer);
  wire::require(payload.size() == pull.envelope.length, "it handed over another length than it offered");
  source_.write(pull.receive, 0, payload);
  finish(pull);
}

// Returns the receive that the pull was filling.
Receive& Puller::retire(Pull& pull) {
  Receive& receive = pull.receive;
  if (is_injected(pull.envelope)) injects_.erase(pull.offer);
  if (pull.id != 0) pool_.ids_.remove(pull.id);
  for (Slice& slice : pull.slices) drop(slice);
  pull.unlink();
  pool_.pulls_.destroy(pull);
  return receive;
}

void Puller::finish(Pull& pull) {
  const Envelope envelope = pull.envelope;
  if (pull.framed) session_.connection().on_framed(pull.end);
  const uint64_t offer = pull.offer;
  const bool on_gpu = pull.receive.is_on_gpu();
  if (!on_gpu) session_.send(wire::kDone, bytes_of(offer));
  inbox_->complete(retire(pull), envelope);
  if (!on_gpu) return;
  // The sender takes it for delivery.
  source_.gpu.then(nullptr, [this, offer, id = session_.id()](const Error*) {
    if (session_.id() == id && !session_.has_said_goodbye()) session_.send(wire::kDone, bytes_of(offer));
  });
}

void Puller::fail_all(const Error& cause) {
  running_.append(stalled_);
  for (Pull& pull : running_) inbox_->fail(retire(pull), source_, cause);
}

size_t Puller::describe(PendingText& text) const {
  const auto line = [](const Pull& pull) { return describe_arrival(pull.envelope, pull.receive); };
  const size_t running = text.list(PendingText::kUnderPeer, running_, line);
  return running + text.list(PendingText::kUnderPeer, stalled_, line);
}

}  // namespace xfer::tagged
