// Shared memory: the fuzzer calls a real link over its socket, and then writes what it likes into all that they share.
#include "fuzz/own_port.hpp"
#include "link/shm/segment.hpp"
#include "link/shm/shm_link.hpp"

namespace xfer::fuzz {
namespace {

using namespace std::chrono_literals;
using namespace shm;

const std::pair<Name, std::unique_ptr<Port>>& held_port() {
  static const auto held = own_port<Port>(true);
  return held;
}

class Caller {
 public:
  explicit Caller(Input& input) {
    Introduction introduction{.slot = input.word()};
    const unsigned flaw = input.below(32);
    if (flaw == 1) reinterpret_cast<uint8_t*>(&introduction)[input.below(8)] ^= input.byte();
    const std::array files{ready_file_.get(), flaw == 2 ? ready_file_.get() : segment_file_.get()};
    std::ignore = send_introduction(socket_, introduction, std::span(files).first(flaw == 3 ? 1 : 2));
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
    } else if (action == 3) {
      // A sound tagged message, which is all that a queue's direct read takes.
      std::vector<std::byte> frame(wire::head_size(wire::kTagged) + input.below(2 * kShortPayload));
      store(store(frame.data(), HeaderWord::of(frame.size(), wire::kEager, wire::kTagged)), uint64_t{input.below(2)});
      write(frame, frame.size());
    } else {
      const std::vector<std::byte> frame = input.frame();
      write(frame, static_cast<uint16_t>(action == 2 ? input.word() : frame.size()));
    }
  }

 private:
  Descriptor socket_ = connect_to(held_port().first);
  Descriptor ready_file_ = make_shared_file(sizeof(ReadyBits));
  Descriptor segment_file_ = make_shared_file(sizeof(Segment));
  Mapping mapping_ = map_shared_file(segment_file_, sizeof(Segment));
  Segment& segment_ = *reinterpret_cast<Segment*>(mapping_.start());
  uint64_t position_ = 0;
};

void play(Input input) {
  Settings settings = Victim::choose_settings(input);
  settings.single_copy = false;  // a sanitizer knows nothing of the addresses that the fuzzer would name
  Victim victim({held_port().first, 1, settings}, {{127, 0, 0, 1}, 1, 4}, [](LinkContext& context, Links& links) {
    links.push_back(std::make_unique<NoWayOut>());
    links.push_back(make_link(*held_port().second, context));
  });
  Engine& engine = *victim.engine;
  Reactor& reactor = victim.reactor;
  Time clock{1h};
  const auto progress = [&](Duration passing) {
    reactor.dispatch();
    // As a read of the queue does.
    List<Engine::Ring>* rings = engine.only_rings();
    if (rings != nullptr && !rings->empty() && !rings->front().is_unusual() && victim.queue.empty())
      engine.receive_from<tagged::Reach::kUsual>(rings->front(), victim.queue, 2,
                                                 [&](size_t, const Completion& each) { victim.queue.push(each); });
    engine.poll();
    engine.tick(clock += passing);
    victim.collect();
  };
  {
    Caller caller(input);
    std::vector<std::byte> hello(sizeof(FrameHeader) + sizeof(wire::Greeting));
    store(store(hello.data(), HeaderWord::of(hello.size(), wire::kHello)), victim.greeting());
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
  } while (reactor.dispatch() || (!victim.is_closing() && victim.session().has_begun() && clock < Time(3h)));
  victim.insist_that_all_has_ended();
}

}  // namespace
}  // namespace xfer::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  xfer::fuzz::play({data, size});
  return 0;
}
