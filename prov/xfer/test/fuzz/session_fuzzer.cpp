// Handshakes, packets, frames and directory entries: the fuzzer is the other end of an engine's connections, and
// their link.
#include <list>

#include "fuzz/victim.hpp"
#include "link/verbs/pack.hpp"

namespace xfer::fuzz {
namespace {

using namespace std::chrono_literals;

struct PuppetCard final : Card, Registration::Source {
  using Card::Card;
  std::optional<Exposure> expose_region(void* start, size_t length, unsigned /*access*/) override {
    return expose_source(start, length);
  }
  std::optional<Exposure> expose_source(const void* /*start*/, size_t /*length*/) override {
    return Exposure{0, uint64_t{number} << kCardShift, Registration(*this, {})};
  }
  void release() override {}
};

// It swallows what the engine sends.
struct Puppet final : Connection {
  void close() override { closed = true; }
  std::byte* reserve(uint32_t size) override {
    insist(size >= sizeof(FrameHeader) && size <= kMaxFrame);
    frame = std::vector<std::byte>(size);
    return closed || unconfirmed.size() >= 16 ? nullptr : frame.data();
  }
  bool commit(FrameHeader header, bool /*want_receipt*/) override {
    insist(header.size == frame.size());
    store(frame.data(), header);
    unconfirmed.push_back(std::move(frame));
    return false;
  }
  std::optional<Exposure> expose(const void* start, size_t length) override {
    return card->expose_source(start, length);
  }
  Start start(Transfer& transfer) override {
    insist(reaches(transfer.key));
    if (closed || transfers.size() >= 4) return Start::kBusy;
    transfers.push_back(&transfer);
    return Start::kStarted;
  }
  Start stripe(Transfer& transfer, const Stripe& stripe) override {
    insist(place_among(stripe) != nullptr);
    transfer.length = std::min<size_t>(transfer.length, 30000);
    return start(transfer);
  }

  bool announced = false;
  bool closed = false;
  std::vector<std::byte> frame;
  std::deque<std::vector<std::byte>> unconfirmed;
  std::deque<Transfer*> transfers;
};

class PuppetLink final : public Link {
 public:
  PuppetLink(Victim& victim, std::span<PuppetCard> cards) : victim_(victim), events_(*victim.engine), cards_(cards) {}

  Channel* dial(const Destination& /*to*/, Error& /*why_not*/) override { return &add(); }
  void tick(Time /*now*/) override {}
  [[nodiscard]] Duration tick_interval() const override { return kForever; }
  void arm() override {}

  void act(Input& input) {
    const unsigned action = input.below(16);
    if (action == 0 || puppets_.empty()) return announce(add());
    Puppet& puppet = *std::next(puppets_.rbegin(), input.below(4) % static_cast<unsigned>(puppets_.size()));
    if (action == 1) return end(puppet, static_cast<Ending>(input.below(4)));
    if (!puppet.announced) return announce(puppet);
    if (action == 2) return greet(puppet, input);
    if (action == 3) return confirm(puppet);
    if (action == 4) return end_transfer(puppet, static_cast<Transfer::Outcome>(input.below(2)));
    if (action == 5) return hear_pack(puppet, input);
    if (action == 6) return answer_lookup(puppet, input);
    hear(puppet, input.frame());
  }

  void end_all() {
    for (size_t count = puppets_.size(); count != 0; --count) end(puppets_.front(), Ending::kRefused);
  }

 private:
  Puppet& add() {
    Puppet& puppet = puppets_.emplace_back();
    puppet.kind = LinkKind::kVerbs;
    puppet.card = cards_.data();
    puppet.further_cards = {&cards_[1]};
    puppet.peer_card = card_set(0);
    puppet.lane_cards = card_set(1);
    return puppet;
  }

  void announce(Puppet& puppet) {
    puppet.announced = true;
    events_.on_established(puppet);
  }

  void hear(Puppet& puppet, const std::vector<std::byte>& frame) {
    events_.on_frame(puppet, load<FrameHeader>(frame.data()), frame.data());
  }

  // Some frames, whose headers may lie about their sizes, cut off anywhere.
  void hear_pack(Puppet& puppet, Input& input) {
    std::vector<std::byte> frames;
    for (unsigned count = 1 + input.below(4); count != 0; --count) {
      std::vector<std::byte> frame = input.frame();
      if (input.below(4) == 3) store(&frame[offsetof(FrameHeader, size)], static_cast<uint16_t>(input.word()));
      frames.resize(round_up(frames.size(), verbs::kPackAlignment));
      frames.insert(frames.end(), frame.begin(), frame.end());
    }
    const size_t size = std::min<size_t>(frames.size() - input.word() % frames.size(), kMaxFrame);
    const std::vector packet(frames.data(), frames.data() + size);  // exactly, so that a sanitizer sees an overrun
    const auto deliver = [&](FrameHeader header, const std::byte* frame) {
      insist(header.size >= sizeof header && frame + header.size <= packet.data() + size);
      events_.on_frame(puppet, header, frame);
    };
    if (!verbs::unpack(packet, deliver)) end(puppet, Ending::kFatal);
  }

  // A sound greeting with some bytes changed, since the fuzzer would not guess a session's number.
  void greet(Puppet& puppet, Input& input) {
    wire::Greeting greeting = victim_.greeting();
    const Session& session = victim_.peer().session;
    if (session.id != 0) greeting.session = session.id;
    greeting.received = session.sent;
    for (unsigned changes = input.below(4); changes != 0; --changes) {
      const unsigned offset = input.below(sizeof greeting);
      reinterpret_cast<uint8_t*>(&greeting)[offset] = input.byte();
    }
    std::vector<std::byte> frame = input.frame(bytes_of(greeting));
    store(frame.data(), frame_header(puppet.user == nullptr ? wire::kHello : wire::kWelcome, frame.size()));
    hear(puppet, frame);
  }

  // An entry whose pieces add up, on any cards.
  void answer_lookup(Puppet& puppet, Input& input) {
    constexpr uint64_t kLength = 1 << 17;
    const auto& lookup = victim_.peer().session.lookup;
    const wire::RegionInfo info{lookup ? lookup->key : 0, 1, 0, kLength, kRemoteRead | kRemoteWrite, 0};
    std::vector<wire::Extent> pieces;
    for (unsigned covers = input.below(3); covers != 0; --covers) {
      const uint64_t first = input.word() % kLength;
      for (const uint64_t length : {first, kLength - first})
        pieces.push_back({0, uint64_t{input.below(3)} << kCardShift, length});
    }
    const Bytes extents = std::as_bytes(std::span(pieces));
    std::vector<std::byte> frame(sizeof(FrameHeader) + sizeof info + extents.size());
    std::byte* body = store(frame.data(), frame_header(wire::kEntry, frame.size()));
    copy_payload(store(body, info), extents.data(), extents.size());
    hear(puppet, frame);
  }

  void confirm(Puppet& puppet) {
    if (const size_t count = std::exchange(puppet.unconfirmed, {}).size()) events_.on_transmitted(puppet, count);
    if (!puppet.closed) events_.on_writable(puppet);
  }

  void end_transfer(Puppet& puppet, Transfer::Outcome outcome) {
    if (puppet.transfers.empty()) return;
    Transfer& transfer = *puppet.transfers.front();
    puppet.transfers.pop_front();
    std::memset(transfer.local, 1, transfer.length);
    events_.on_transfer(transfer, outcome);
  }

  void end(Puppet& puppet, Ending ending) {
    puppet.closed = true;
    while (!puppet.transfers.empty()) end_transfer(puppet, Transfer::Outcome::kInterrupted);
    for (const auto& frame : puppet.unconfirmed) events_.on_unconfirmed(puppet, frame);
    events_.on_closed(puppet, ending, {FI_ECONNRESET, "ended"});
    puppets_.remove_if([&](const Puppet& each) { return &each == &puppet; });
  }

  Victim& victim_;
  LinkEvents& events_;
  std::span<PuppetCard> cards_;
  std::list<Puppet> puppets_;
};

void play(Input input) {
  std::array<PuppetCard, 2> cards{PuppetCard(0), PuppetCard(1)};
  const Name peer{{10, 0, 0, static_cast<uint8_t>(1 + 2 * input.below(2))}, 1, 4};
  Victim victim({{10, 0, 0, 2}, 1, 4}, peer, Victim::choose_settings(input));
  Engine& engine = *victim.engine;
  auto& link = static_cast<PuppetLink&>(*engine.links.emplace_back(std::make_unique<PuppetLink>(victim, cards)));
  Time clock{1h};
  while (!input.empty()) {
    const unsigned actor = input.below(16);
    if (actor == 0) engine.tick(clock += input.byte() * 20ms);
    actor < 12 ? link.act(input) : victim.act(input);
    engine.flush();
    if (engine.closing) continue_farewell(engine);
    victim.collect();
  }
  // One tick counts for a tenth of the deadline at most.
  for (int round = 0; round < 40; ++round) {
    link.end_all();
    engine.tick(clock += 1min);
  }
  victim.insist_that_all_has_ended();
}

}  // namespace
}  // namespace xfer::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  xfer::fuzz::play({data, size});
  return 0;
}
