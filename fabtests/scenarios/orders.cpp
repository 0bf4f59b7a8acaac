// The FI_ORDER_* bits that hold only when they are asked for. The simulation tries them under any interleaving.
#include <optional>

#include "fixture/region.hpp"
#include "fixture/strict.hpp"
#include "fixture/two_hosts.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kOneSidedOrder = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;

// A large write, and with no wait a small one over its end, a read of it all, and a write that must not show there.
class Overlap {
 public:
  explicit Overlap(size_t size) : large_(size), copy_(size) {}

  void start(const Node& node, Remote to, uint64_t seed) {
    seed_ = seed;
    large_.refill(seed);
    small_.refill(seed + 1);
    last_.refill(seed + 2);
    start_write(node, large_, to);
    start_write(node, small_, to + (large_.size() - kSmall));
    start_read(node, copy_, to);
    start_write(node, last_, to);
  }

  void finish(Node& node) {
    for (Buffer* each : {&large_, &small_, &copy_, &last_}) node.done(*each);
    check_pattern(copy_.data(), copy_.size() - kSmall, seed_);
    check_pattern(copy_.data() + copy_.size() - kSmall, kSmall, seed_ + 1);
  }

 private:
  Buffer large_;
  Buffer copy_;
  Buffer small_{kSmall};
  Buffer last_{kSmall};
  uint64_t seed_ = 0;
};

SCENARIO(orders_keep_overlapping_reads_and_writes_in_turn, kOneSided) {
  for (const uint64_t order : {kOneSidedOrder, uint64_t{FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW}}) {
    Pair pair({.caps = kOneSidedCaps, .order = order});
    CHECK_EQ(pair.a.info->tx_attr->msg_order & order, order);
    Buffer window(kMiB);
    const Region region(pair.b, window, 1);
    Overlap overlap(window.size());
    for (uint64_t round = 0; round < 4; ++round) {
      if (on_verbs()) strict().hold_back_write();
      overlap.start(pair.a, region.at(pair.to_b), 3 * round);
      overlap.finish(pair.a);
    }
  }
}

// Without the order, the message passes a write that waits for its key.
SCENARIO(orders_keep_a_send_behind_a_write_and_an_atomic, kAnyLink) {
  Pair pair({.caps = kOneSidedCaps, .order = FI_ORDER_SAW | FI_ORDER_WAW});
  pair.round_trip();
  for (uint64_t key = 1; key < 4; ++key) {
    Buffer window(kLarge);
    const Region region(pair.b, window, key);
    Buffer source(kLarge, key);
    Buffer note(kSmall);
    uint64_t fetched = 0;
    pair.b.post(note, 0);
    start_write(pair.a, source, region.at(pair.to_b));
    start_fetch_add(pair.a, &fetched, region.at(pair.to_b) + (kLarge - 8));
    pair.a.inject({}, pair.to_b, 0);
    pair.b.done(note);
    check_pattern(window.data(), kLarge - 8, key);
    const auto last_of = [](Buffer& buffer) { return *reinterpret_cast<uint64_t*>(buffer.data() + kLarge - 8); };
    CHECK_EQ(last_of(window), last_of(source) + 1);
    pair.a.drain(2);
  }
}

SCENARIO(orders_keep_a_read_behind_a_send_and_wait_for_no_match, kAnyLink) {
  Pair pair({.caps = kOneSidedCaps, .order = FI_ORDER_RAS | FI_ORDER_WAS | FI_ORDER_SAR});
  Buffer window(kSmall, 0);
  const Region region(pair.b, window, 1);
  read_and_check(pair.a, kSmall, region.at(pair.to_b), 0);
  Buffer unmatched(kLarge, 9);
  pair.a.send(unmatched, pair.to_b, 9);
  pair.b.polled = false;
  for (uint64_t seed = 1; seed < 20; ++seed) {
    Buffer source(kSmall, seed);
    pair.b.post(window, 0);
    pair.a.inject(source, pair.to_b, 0);
    read_and_check(pair.a, kSmall, region.at(pair.to_b), seed);
  }
  pair.b.polled = true;
  pair.b.drain(19);
  pair.b.receive_and_check(kLarge, 9);
  pair.a.done(unmatched);
}

SCENARIO(orders_hold_across_rails_and_their_failure, kTwoHosts | kNeedsRoot) {
  wait_for_late_peers();
  set("ACK_TIMEOUT", "14");
  set("RETRY_COUNT", "3");
  Station station("47161", {.caps = kOneSidedCaps, .order = kOneSidedOrder});
  Buffer window(512 * kKiB);
  const Region region(station, window, 1);
  station.barrier();
  Overlap overlap(window.size());
  uint64_t seed = 0;
  const auto run_until = [&](auto done) {
    for (Deadline deadline("both hosts to be done"); !station.both(done()); deadline.pause()) {
      overlap.start(station, region.at(station.other), seed += 3);
      overlap.finish(station);
    }
  };
  run_until([&] { return station.counts().lane_bytes != 0; });
  std::optional<PoorCable> cut;
  overlap.start(station, region.at(station.other), seed += 3);
  if (this_host() == 0) cut.emplace(0, "loss 100%");
  overlap.finish(station);
  run_until([&] { return station.counts().reconnects != 0; });
  CHECK_EQ(station.counts().peer_failures, 0);
}

}  // namespace
}  // namespace scenarios
