// Handshakes, packets, frames and directory entries: the fuzzer is the other end of an engine's connections, and
// their link.
#include <list>

#include "fuzz/victim.hpp"
#include "link/verbs/pack.hpp"

namespace xfer::fuzz {
namespace {

using namespace std::chrono_literals;

// Each holds every address of its version, so that no address of the fuzzer's is looked up in the host's routes.
std::vector<LocalAddress> rails() {
  return {{{"", {{10, 0, 0, 2}, 0, 4}, 0}, "first", 1},
          {{"", {{10, 0, 1, 2}, 0, 4}, 0}, "second", 1},
          {{"", {{0xfd}, 0, 6}, 0}, "second", 1}};
}

struct PuppetNic final : Nic {
  using Nic::Nic;
  std::optional<RemoteMr> pin(Piece piece, unsigned /*access*/, bool /*unique*/) override {
    return RemoteMr{0, uint64_t{number} << kNicShift, piece.length};
  }
  std::optional<RemoteMr> pin_cached(Piece piece, Piece /*whole*/, unsigned access) override {
    return pin(piece, access, false);
  }
};

// It swallows what the engine sends.
struct Puppet final : Connection {
  using Connection::Connection;

  void close() override { closed = true; }
  std::byte* reserve(uint32_t size) override {
    insist(size >= sizeof(FrameHeader) && size <= kMaxFrame);
    frame = std::vector<std::byte>(size);
    return closed || unconfirmed.size() >= 16 ? nullptr : frame.data();
  }
  bool commit(std::byte* reserved, HeaderWord header, bool /*want_receipt*/) override {
    insist(reserved == frame.data() && header.size() == frame.size());
    store(reserved, header);
    if (header.type() == wire::kLookup) looked_up = load<wire::Lookup>(reserved + sizeof header).key;
    unconfirmed.push_back(std::move(frame));
    return false;
  }
  Start start(Transfer& transfer) override {
    insist(reaches(transfer.key));
    if (closed || transfers.size() >= 4) return Start::kBusy;
    if (transfer.timed) transfer.local.length = std::min<size_t>(transfer.local.length, 30000);
    transfers.push_back(&transfer);
    return Start::kStarted;
  }

  bool is_lane = false;
  bool announced = false;
  bool closed = false;
  uint64_t looked_up = 0;  // the key
  std::vector<std::byte> frame;
  std::deque<std::vector<std::byte>> unconfirmed;
  std::deque<Transfer*> transfers;
};

class PuppetLink final : public Link {
 public:
  PuppetLink(Victim& victim, LinkContext& context, std::span<PuppetNic> nics)
      : victim_(victim), context_(context), nics_(nics) {}

  Channel* dial(const Dial& dial, ChannelEvents& owner, Error& /*why_not*/) override {
    return &add(owner, dial.path, dial.primary != nullptr);
  }
  [[nodiscard]] bool has_rails() const override { return true; }
  [[nodiscard]] size_t connection_limit() const override { return 2; }
  [[nodiscard]] size_t connections() const override { return puppets_.size(); }

  void act(Input& input) {
    const unsigned action = input.below(16);
    if (action == 0 || puppets_.empty()) return announce(add(context_.callers, path_on(0), false));
    Puppet& puppet = *std::next(puppets_.rbegin(), input.below(4) % static_cast<unsigned>(puppets_.size()));
    if (action == 1) return end(puppet, static_cast<Ending>(input.below(6)));
    if (!puppet.announced) return announce(puppet);
    if (action == 2) return greet(puppet, input);
    if (action == 3) return confirm(puppet);
    if (action == 4) return end_transfer(puppet, static_cast<Transfer::Outcome>(input.below(2)));
    if (action == 5) return hear_pack(puppet, input);
    if (action == 6) return answer_lookup(puppet, input);
    if (action == 7 && !puppet.is_lane && !puppet.closed) return dial_lane(puppet);
    hear(puppet, input.frame());
  }

  // A short run would seldom get this far by chance.
  void open_session(Input& input) {
    Input no_changes(nullptr, 0);
    Puppet& puppet = add(context_.callers, path_on(0), false);
    announce(puppet);
    greet(puppet, no_changes);
    if (input.below(2) == 0) return;
    victim_.start_long_write();
    answer_lookup(puppet, input);
  }

  void end_all() {
    for (size_t count = puppets_.size(); count != 0; --count) end(puppets_.front(), Ending::kRefused);
  }

 private:
  [[nodiscard]] Path path_on(uint8_t rail) const {
    Name peer = victim_.peer_name.with_port(0);
    peer.ip[2] = rail;
    return {rails()[rail].interface.address, peer};
  }

  // Frames take NIC 0 at both ends, and lanes NIC 1.
  Puppet& add(ChannelEvents& owner, const Path& path, bool is_lane) {
    Puppet& puppet = puppets_.emplace_back(owner, context_.counts.verbs_sends);
    puppet.path = path;
    puppet.is_lane = is_lane;
    puppet.nic = &nics_[is_lane ? 1 : 0];
    puppet.peer_nic = nic_set(puppet.nic->number);
    puppet.most_rails = 2;
    return puppet;
  }

  void dial_lane(Puppet& primary) {
    try {
      primary.events->on_lane(add(context_.callers, path_on(1), true));
    } catch (const Error&) {
      puppets_.pop_back();
    }
  }

  void announce(Puppet& puppet) {
    puppet.announced = true;
    puppet.events->on_established(puppet);
  }

  void hear(Puppet& puppet, const std::vector<std::byte>& frame) {
    puppet.events->on_frame(puppet, load<HeaderWord>(frame.data()), frame.data());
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
    const auto deliver = [&](HeaderWord header, const std::byte* frame) {
      insist(header.size() >= sizeof header && frame + header.size() <= packet.data() + size);
      puppet.events->on_frame(puppet, header, frame);
    };
    if (!verbs::unpack(packet, deliver)) end(puppet, Ending::kFatal);
  }

  // A sound greeting with some bytes changed, since the fuzzer would not guess a session's number.
  void greet(Puppet& puppet, Input& input) {
    struct {
      wire::Greeting fields;
      std::array<Name, 2> addresses;
    } greeting{victim_.greeting(), {path_on(0).to, path_on(1).to}};
    const Session& session = victim_.session();
    if (session.has_begun()) greeting.fields.session = session.id();
    greeting.fields.received = session.sent();
    greeting.fields.address_count = greeting.addresses.size();
    for (unsigned changes = input.below(4); changes != 0; --changes) {
      const unsigned offset = input.below(sizeof greeting);
      reinterpret_cast<uint8_t*>(&greeting)[offset] = input.byte();
    }
    std::vector<std::byte> frame = input.frame(bytes_of(greeting));
    store(frame.data(),
          HeaderWord::of(frame.size(), puppet.events == &context_.callers ? wire::kHello : wire::kWelcome));
    hear(puppet, frame);
  }

  // An entry whose pieces add up, on any NICs: perhaps on none that a connection leads to.
  void answer_lookup(Puppet& puppet, Input& input) {
    constexpr uint64_t kLength = 1 << 17;
    const wire::RegionInfo info{puppet.looked_up, 1, 0, kLength, kRemoteRead | kRemoteWrite, 0};
    std::vector<wire::Extent> pieces;
    for (unsigned covers = input.below(3); covers != 0; --covers) {
      const uint64_t first = input.word() % kLength;
      for (const uint64_t length : {first, kLength - first})
        pieces.push_back({0, uint64_t{input.below(3)} << kNicShift, length});
    }
    const Bytes extents = std::as_bytes(std::span(pieces));
    std::vector<std::byte> frame(sizeof(FrameHeader) + sizeof info + extents.size());
    std::byte* body = store(frame.data(), HeaderWord::of(frame.size(), wire::kEntry));
    copy_payload(store(body, info), extents.data(), extents.size());
    hear(puppet, frame);
  }

  void confirm(Puppet& puppet) {
    if (const size_t count = std::exchange(puppet.unconfirmed, {}).size()) puppet.events->on_transmitted(count);
    if (!puppet.closed) puppet.events->on_writable();
  }

  void end_transfer(Puppet& puppet, Transfer::Outcome outcome) {
    if (puppet.transfers.empty()) return;
    Transfer& transfer = *puppet.transfers.front();
    puppet.transfers.pop_front();
    std::memset(transfer.local.start, 1, transfer.local.length);
    puppet.events->on_transfer(puppet, transfer, outcome);
  }

  void end(Puppet& puppet, Ending ending) {
    puppet.closed = true;
    while (!puppet.transfers.empty()) end_transfer(puppet, Transfer::Outcome::kInterrupted);
    for (const auto& frame : puppet.unconfirmed) puppet.events->on_unconfirmed(frame);
    puppet.events->on_closed(puppet, ending, {FI_ECONNRESET, "ended"});
    puppets_.remove_if([&](const Puppet& each) { return &each == &puppet; });
  }

  Victim& victim_;
  LinkContext& context_;
  std::span<PuppetNic> nics_;
  std::list<Puppet> puppets_;
};

void play(Input input) {
  std::array<PuppetNic, 2> nics{PuppetNic(0), PuppetNic(1)};
  const Name peer{{10, 0, 0, static_cast<uint8_t>(1 + 2 * input.below(2))}, 1, 4};
  EndpointConfig config{{{10, 0, 0, 2}, 1, 4}, 1, Victim::choose_settings(input)};
  config.network = {rails(), {}};
  PuppetLink* link = nullptr;
  Victim victim(config, peer, [&](LinkContext& context, Links& links) {
    links.push_back(std::make_unique<PuppetLink>(victim, context, nics));
    link = static_cast<PuppetLink*>(links.back().get());
  });
  Engine& engine = *victim.engine;
  Time clock{1h};
  if (input.below(2) != 0) link->open_session(input);
  while (!input.empty()) {
    const unsigned actor = input.below(16);
    if (actor == 0) engine.tick(clock += input.byte() * 20ms);
    actor < 12 ? link->act(input) : victim.act(input);
    engine.poll();
    if (victim.is_closing()) engine.continue_closing();
    victim.collect();
  }
  // One tick counts for a tenth of the deadline at most.
  for (int round = 0; round < 40; ++round) {
    link->end_all();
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
