// Shared memory: the fuzzer calls a real link over its socket, and then writes what it likes into all that they share.
#include <unistd.h>

#include "engine/express.hpp"
#include "fuzz/victim.hpp"
#include "link/shm/segment.hpp"
#include "link/shm/shm_link.hpp"

namespace xfer::fuzz {
namespace {

using namespace std::chrono_literals;
using namespace shm;

// A port that this process holds, so that it calls nobody but itself.
const std::pair<Name, std::unique_ptr<Port>>& own_port() {
  static const auto held = [] {
    for (Name name{{127, 0, 0, 1}, static_cast<uint16_t>(20000 + getpid() % 10000), 4};; ++name.port) {
      try {
        return std::pair(name, std::make_unique<Port>(name, true));
      } catch (const Error& cause) {
        insist(cause.code() == FI_EADDRINUSE);
      }
    }
  }();
  return held;
}

// Stands before the real link, so that the victim dials nothing.
struct NoWayOut final : Link {
  Channel* dial(const Destination& /*to*/, Error& why_not) override {
    why_not = {FI_ECONNREFUSED, "nobody is there"};
    return nullptr;
  }
  void tick(Time /*now*/) override {}
  [[nodiscard]] Duration tick_interval() const override { return kForever; }
  void arm() override {}
};

class Caller {
 public:
  explicit Caller(Input& input) {
    Introduction introduction{.slot = input.word()};
    const unsigned flaw = input.below(32);
    if (flaw == 1) reinterpret_cast<uint8_t*>(&introduction)[input.below(8)] ^= input.byte();
    const std::array files{board_file_.get(), flaw == 2 ? board_file_.get() : segment_file_.get()};
    send_introduction(socket_, introduction, std::span(files).first(flaw == 3 ? 1 : 2));
  }

  void write(const std::vector<std::byte>& frame, uint16_t claimed_size) {
    auto header = load<FrameHeader>(frame.data());
    std::memcpy(&segment_.rings[0][position_ % kRingSize], frame.data(), frame.size());
    header.link_word = stamp_at(position_);
    header.size = claimed_size;
    store(&segment_.rings[0][position_ % kRingSize], header);
    position_ = position_after(position_, frame.size());
    ring(socket_);
  }

  void act(Input& input) {
    const unsigned action = input.below(8);
    if (action == 0) {
      store(mapping_.start() + input.below(sizeof segment_.sides / 8) * size_t{8}, input.word());
    } else if (action == 1) {
      store(&segment_.rings[input.below(2)][(position_ + input.word() * 8) % kRingSize], input.word());
    } else {
      const std::vector<std::byte> frame = input.frame();
      write(frame, static_cast<uint16_t>(action == 2 ? input.word() : frame.size()));
    }
  }

 private:
  Descriptor socket_ = connect_to(own_port().first);
  Descriptor board_file_ = make_shared_file(sizeof(Board));
  Descriptor segment_file_ = make_shared_file(sizeof(Segment));
  Mapping mapping_ = map_shared_file(segment_file_, sizeof(Segment));
  Segment& segment_ = *reinterpret_cast<Segment*>(mapping_.start());
  uint64_t position_ = 0;
};

void play(Input input) {
  Reactor reactor;
  Settings settings = Victim::choose_settings(input);
  settings.single_copy = false;  // a sanitizer knows nothing of the addresses that the fuzzer would name
  Victim victim(own_port().first, {{127, 0, 0, 1}, 1, 4}, settings);
  Engine& engine = *victim.engine;
  engine.links.push_back(std::make_unique<NoWayOut>());
  engine.links.push_back(make_link(*own_port().second, settings, reactor, engine));
  Time clock{1h};
  const auto progress = [&](Duration passing) {
    reactor.dispatch();
    if (shm::Hub* hub = express::only_rings(engine);
        hub != nullptr && !hub->polled.empty() && !hub->polled.front().is_unusual()) {
      express::receive_from(engine, *hub, hub->polled.front(), 2,
                            [&](size_t, const Completion& each) { engine.receives.queue->push(each); });
    }
    engine.poll();
    engine.tick(clock += passing);
    victim.collect();
  };
  {
    Caller caller(input);
    std::vector<std::byte> hello(sizeof(FrameHeader) + sizeof(wire::Greeting));
    store(store(hello.data(), frame_header(wire::kHello, hello.size())), victim.greeting());
    caller.write(hello, hello.size());
    for (int step = 0; step < 2; ++step) progress(1ms);
    while (!input.empty()) {
      const unsigned actor = input.below(8);
      if (actor == 0) engine.arm();
      actor < 6 ? caller.act(input) : victim.act(input);
      progress(actor == 1 ? 600ms : 1ms);
    }
  }
  do {
    progress(1min);
  } while (reactor.dispatch() || (!engine.closing && victim.peer().has_session() && clock < Time(3h)));
  victim.insist_that_all_has_ended();
}

}  // namespace
}  // namespace xfer::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  xfer::fuzz::play({data, size});
  return 0;
}
