// TCP: the fuzzer calls a real link over loopback, and writes records, payload and noise, cut where it likes.
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz/own_port.hpp"
#include "link/tcp/tcp_link.hpp"
#include "proto/rma/wire.hpp"

namespace xfer::fuzz {
namespace {

using namespace std::chrono_literals;
using namespace tcp;

const Port& port() {
  static const auto held = own_port<Port>(0U, false, true);
  return *held.second;
}

class Caller {
 public:
  explicit Caller(Input& input) {
    const SocketAddress address = port().name.to_sockaddr();
    insist(connect(socket_.get(), &address.any, sizeof address.v4) == 0);
    give_up_sending(socket_);  // so that it leaves no port in use
    Preamble preamble;
    if (input.below(32) == 1) reinterpret_cast<uint8_t*>(&preamble)[input.below(sizeof preamble)] ^= input.byte();
    queue(bytes_of(preamble));
  }

  void queue_record(uint8_t type, uint8_t flags, Bytes body, uint32_t link_word = 0) {
    queue(bytes_of(HeaderWord::of(sizeof(FrameHeader) + body.size(), type, flags).bits | link_word));
    queue(body);
  }

  void act(Input& input) {
    const uint32_t count = input.below(4) == 0 ? input.word() : heard_ - input.below(2);
    const uint32_t link_word = count | (input.below(2) == 0 ? 0 : kWantsReceipt);
    const unsigned action = input.below(8);
    if (action == 0) {
      queue(bytes_of(input.word()));
    } else if (action == 1) {
      queue(std::vector<std::byte>(input.word() % 100001));
    } else if (action == 2) {
      queue_record(wire::kLookup, 0, bytes_of(wire::Lookup{1, 0, 1, kRemoteRead, 0}), link_word);
    } else if (action == 3) {
      const wire::RegionInfo info{input.below(3), 1, 0, 100000, kRemoteRead | kRemoteWrite, 0};
      queue_record(wire::kEntry, 0, bytes_of(Entry{info, {0, uint64_t{kSoftNic} << kNicShift, info.length}}),
                   link_word);
    } else if (action < 6) {
      const auto kind = static_cast<uint8_t>(input.below(6));
      const Span span{input.below(4) == 0 ? input.word() : key_, input.word(), input.word()};
      std::vector<std::byte> body((kind == kData ? 0 : sizeof span) + input.word() % (kMaxFramePayload + 1));
      if (kind != kData) store(body.data(), span);
      queue_record(kOwnType, kind, body, link_word);
    } else {
      std::vector<std::byte> frame = input.frame();
      store(frame.data(), link_word);
      queue(frame);
    }
  }

  // Sends all but so many of the bytes that wait, and reads what has come.
  void exchange(size_t kept) {
    const size_t size = unsent_.size() - std::min(kept, unsent_.size());
    const ssize_t sent = send(socket_.get(), unsent_.data(), size, MSG_NOSIGNAL | MSG_DONTWAIT);
    unsent_.erase(unsent_.begin(), unsent_.begin() + std::max<ssize_t>(sent, 0));
    static std::array<std::byte, 1 << 16> room;
    for (ssize_t got = 0; (got = recv(socket_.get(), room.data(), room.size(), MSG_DONTWAIT)) > 0;)
      skim(Bytes(room).first(got).subspan(
          std::exchange(has_preamble_, true) ? 0 : std::min<size_t>(got, sizeof(Preamble))));
  }

 private:
  struct Entry {
    wire::RegionInfo info;
    wire::Extent extent;
  };

  void queue(Bytes bytes) { unsent_.insert(unsent_.end(), bytes.begin(), bytes.end()); }

  // Counts the victim's records and finds its keys, well enough for the fuzzer to get further.
  void skim(Bytes bytes) {
    while (bytes.size() >= sizeof(FrameHeader)) {
      const auto header = load<HeaderWord>(bytes.data());
      if (header.size() < sizeof header || header.size() > bytes.size()) return;
      heard_ += is_own(header, kReceipt) ? 0 : 1;
      if (header.type() == wire::kEntry && header.size() == sizeof header + sizeof(Entry))
        key_ = load<Entry>(&bytes[sizeof header]).extent.key;
      bytes = bytes.subspan(header.size());
    }
  }

  Descriptor socket_{socket(AF_INET, SOCK_STREAM, 0), "socket"};
  std::vector<std::byte> unsent_;
  bool has_preamble_ = false;
  uint32_t heard_ = 0;
  uint64_t key_ = 0;
};

void play(Input input) {
  SoftNic nic;
  Victim victim({port().name, 1, Victim::choose_settings(input)}, {{127, 0, 0, 1}, 1, 4},
                [&](LinkContext& context, Links& links) {
                  links.push_back(std::make_unique<NoWayOut>());
                  links.push_back(make_link(port(), nic, context));
                });
  Engine& engine = *victim.engine;
  Time clock{1h};
  const auto progress = [&](Duration passing) {
    victim.reactor.dispatch();
    engine.poll();
    engine.tick(clock += passing);
    victim.collect();
  };
  {
    Caller caller(input);
    const bool greets = input.below(16) != 1;
    if (greets) caller.queue_record(wire::kHello, 0, bytes_of(victim.greeting()));
    for (size_t kept = 0; !input.empty(); kept = input.below(4) == 1 ? input.byte() : 0) {
      caller.exchange(kept);
      const unsigned actor = input.below(8);
      if (actor == 0) engine.arm();
      progress(actor == 1 ? 600ms : 1ms);
      actor < 5 ? caller.act(input) : victim.act(input);
    }
    caller.exchange(0);
    progress(1ms);
  }
  do {
    progress(1min);
  } while (victim.reactor.dispatch() || (!victim.is_closing() && victim.session().has_begun() && clock < Time(3h)));
  victim.insist_that_all_has_ended();
}

}  // namespace
}  // namespace xfer::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  xfer::fuzz::play({data, size});
  return 0;
}
