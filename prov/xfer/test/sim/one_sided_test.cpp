// Reads, writes, atomics and the region directory, held against the model in remote_world.cpp.
#include <rdma/fi_rma.h>

#include "sim/remote_world.hpp"
#include "sim/trouble.hpp"

#include "cmocka.hpp"

namespace xfer::sim {
namespace {

constexpr std::array<Weather, 3> kPaths{{{.max_transfer = 9000}, {.refused_pins = 100}, {.lossless = true}}};
constexpr std::array<Verb, 4> kVerbs{Verb::kWrite, Verb::kRead, Verb::kAdd, Verb::kFetchAdd};

// Node 0 has the entry of the region.
void warm(RemoteWorld& world, uint64_t key = 1) {
  const Accessed& accessed = world.access(0, 1, {.verb = Verb::kRead, .parts = {{key}}});
  world.run();
  assert_int_equal(accessed.outcome, 0);
}

std::vector<const Accessed*> post_one_of_each(RemoteWorld& world) {
  return {&world.access(0, 1, {.parts = {{1, 40000}}, .has_data = true}),
          &world.access(0, 1, {.verb = Verb::kAdd, .has_data = true}),
          &world.access(0, 1, {.verb = Verb::kRead, .parts = {{1, 12000}, {2, 100}}, .pieces = 3}),
          &world.access(0, 1, {.verb = Verb::kFetchAdd, .parts = {{2, 16}, {1, 8}}, .has_data = true}),
          &world.access(0, 1, {.parts = {{2, 100}}, .has_data = true, .inject = true}),
          &world.access(0, 1, {.verb = Verb::kAdd, .parts = {{2}}, .has_data = true}),
          &world.access(0, 1, {.parts = {{1, 9}, {2, 9000}}, .level = Level::kDelivery, .fence = true})};
}

// Runs post_one_of_each once for each frame and part of a transfer, with the mishap after that one.
void at_every_position(const Weather& weather, bool fatal, void (*mishap)(RemoteWorld&)) {
  for (uint64_t position = 1;; ++position) {
    situation = "position " + std::to_string(position);
    Weather slow = weather;
    slow.pace = 50;
    RemoteWorld world(2, slow, position % 2 == 0, {}, position);
    world.sessions_may_end = fatal;
    world.open_area(1, {.counted = kBothRights, .pieces = 2});
    world.open_area(1, {.key = 2, .length = 10000});
    bool reached = false;
    world.network.on_carried = [&] {
      if (world.network.carried != position) return;
      reached = true;
      if (mishap == nullptr) world.network.cut();
    };
    const auto posted = post_one_of_each(world);
    for (int steps = 0; steps < 10000 && !reached && posted.back()->outcome == kPending; ++steps) world.step();
    if (mishap != nullptr) mishap(world);
    world.finish_all();
    for (const Accessed* accessed : posted) SIM_CHECK(fatal || accessed->outcome == 0);
    SIM_CHECK(reached || position > 20);
    if (!reached) break;
  }
  situation.clear();
}

void a_cut_at_any_position_changes_nothing(void**) {
  for (const Weather& weather : {kPaths[0], kPaths[1]}) at_every_position(weather, false, nullptr);
}

void a_key_may_be_reused_at_any_position(void**) {
  for (const Weather& weather : kPaths)
    at_every_position(weather, false, [](RemoteWorld& world) { world.reopen_area(*world.find_area(1, 1)); });
}

void either_side_may_die_or_close_at_any_position(void**) {
  for (const Weather& weather : kPaths) {
    at_every_position(weather, true, [](RemoteWorld& world) { world.kill(0); });
    at_every_position(weather, true, [](RemoteWorld& world) { world.kill(1); });
    at_every_position(weather, true, [](RemoteWorld& world) { world.close(0); });
    at_every_position(weather, true, [](RemoteWorld& world) { world.close(1); });
  }
}

// Posts reads and writes of the same bytes all at once, and cuts connections under them. Returns whether each read saw
// what the writes before it had left, and no more.
bool keeps_overlapping_accesses_in_turn(uint64_t seed, uint64_t order) {
  constexpr size_t kLength = 80000;
  Dice dice(seed);
  std::vector<std::byte> model(kLength);
  std::deque<std::pair<std::vector<std::byte>, std::vector<std::byte>>> buffers;  // as they are, and as they should be
  RemoteWorld world(2, choose_weather(dice, {.cuts = true}), false, {}, seed);
  Node& node = world.nodes[0];
  world.kill(0);
  node.info.tx_attr->msg_order = order;
  world.start(0);
  Area& area = world.open_area(1, {.length = kLength});
  area.memory.write(0, model);
  for (uint8_t number = 1; number <= 12; ++number) {
    const size_t length = dice.pick<size_t>({8, 5000, kLength});
    const bool reads = dice.chance(40);
    if (!reads) std::fill_n(model.begin(), length, std::byte{number});
    const std::vector<std::byte> expected(model.data(), model.data() + length);
    const iovec piece{buffers.emplace_back(reads ? std::vector<std::byte>(length) : expected, expected).first.data(),
                      length};
    const fi_rma_iov range{RemoteWorld::kBase, length, area.key};
    const fi_msg_rma message{&piece, nullptr, 1, node.address_of(1), &range, 1, nullptr, 0};
    SIM_CHECK((reads ? fi_readmsg : fi_writemsg)(node.endpoint, &message, 0) == 0);
  }
  for (int steps = 0; total_of(node.access_counter) < buffers.size(); ++steps) {
    SIM_CHECK(steps < 1000000);
    if (steps < 600 && dice.chance(1)) cut_one(dice, world.network, static_cast<int>(dice.below(2)));
    world.step();
  }
  world.settle();
  return area.memory.read(0, kLength) == model &&
         std::ranges::all_of(buffers, [](auto& each) { return each.first == each.second; });
}

void orders_hold_when_connections_fail_and_only_if_asked_for(void**) {
  size_t passed_unordered = 0;
  const uint64_t seeds = for_each_seed(60, [&](uint64_t seed) {
    SIM_CHECK(keeps_overlapping_accesses_in_turn(seed, FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW));
    passed_unordered += keeps_overlapping_accesses_in_turn(seed, 0) ? 1 : 0;
  });
  assert_true(seeds < 60 || passed_unordered < seeds);
}

void misses_share_one_refresh_and_hits_need_none(void**) {
  for (const Weather& weather : kPaths) {
    RemoteWorld world(2, weather);
    world.open_area(1);
    for (size_t count = 0; count < 1000; ++count) {
      world.access(0, 1, {.verb = kVerbs[count % 4]});
      if (count % 100 == 99) world.run();
    }
    world.finish_all();
    assert_int_equal(world.counts(0).refreshes, 1);
    assert_int_equal(world.counts(0).dumps, 0);
    assert_int_equal(world.counts(0).rma_direct, &weather == kPaths.data() ? 500 : 0);
  }
}

void a_stale_entry_costs_one_refresh_and_no_dump(void**) {
  for (const Weather& weather : kPaths) {
    for (const Verb verb : kVerbs) {
      RemoteWorld world(2, weather);
      Area& area = world.open_area(1);
      warm(world);
      world.reopen_area(area);
      for (int count = 0; count < 5; ++count) world.access(0, 1, {.verb = verb});
      world.finish_all();
      assert_int_equal(world.counts(0).refreshes, 2);
      assert_int_equal(world.counts(0).dumps + world.counts(0).dumps_suppressed, 0);
      const bool by_nic = &weather == kPaths.data() && (verb == Verb::kWrite || verb == Verb::kRead);
      assert_int_equal(world.network.rejections, by_nic ? 1 : 0);
    }
  }
}

void a_bad_request_costs_one_refresh_and_one_dump(void**) {
  const std::pair<std::vector<Part>, int> requests[] = {
      {{{9}}, FI_EKEYREJECTED}, {{{1, 16, 99984}}, FI_EACCES}, {{{2}}, FI_EACCES}, {{{1}, {9}}, FI_EKEYREJECTED}};
  for (const Weather& weather : kPaths) {
    for (const Verb verb : kVerbs) {
      for (const auto& [parts, code] : requests) {
        RemoteWorld world(2, weather, true);
        world.open_area(1);
        world.open_area(1, {.key = 2, .length = 64, .access = verb == Verb::kRead ? kRemoteWrite : kRemoteRead});
        warm(world);
        const Accessed& bad = world.access(0, 1, {.verb = verb, .parts = parts, .has_data = verb != Verb::kRead});
        world.finish_all();
        assert_int_equal(bad.outcome, code);
        assert_int_equal(world.counts(0).refreshes, 2);
        assert_int_equal(world.counts(0).dumps, 1);
        assert_int_equal(world.counts(0).reconnects, 0);
      }
    }
  }
}

void an_entry_that_is_stale_twice_fails_with_one_dump(void**) {
  for (const Weather& weather : kPaths) {
    RemoteWorld world(2, weather);
    Area& first = world.open_area(1);
    warm(world);
    Area& second = world.reopen_area(first);
    const Accessed& accessed = world.access(0, 1, {.verb = Verb::kAdd});
    for (int steps = 0; steps < 100 && world.account(1, 0).count(wire::kEntry) < 2; ++steps) world.step();
    world.nodes[1].stopped = true;
    world.run();
    world.reopen_area(second);
    world.nodes[1].stopped = false;
    world.finish_all();
    assert_int_equal(accessed.outcome, FI_EKEYREJECTED);
    assert_int_equal(world.counts(0).refreshes, 2);
    assert_int_equal(world.counts(0).dumps, 1);
  }
}

void a_refusal_spares_good_requests_for_the_same_key(void**) {
  RemoteWorld world(2, {});
  world.open_area(1, {.access = kRemoteRead});
  const Accessed& bad = world.access(0, 1);
  const Accessed& good = world.access(0, 1, {.verb = Verb::kRead});
  world.finish_all();
  assert_int_equal(bad.outcome, FI_EACCES);
  assert_int_equal(good.outcome, 0);
  assert_int_equal(world.counts(0).dumps + world.counts(0).dumps_suppressed, 1);
}

void a_write_is_not_counted_by_the_next_region_with_its_key(void**) {
  RemoteWorld world(2, {});
  Area& first = world.open_area(1, {.counted = kRemoteWrite});
  warm(world);
  world.nodes[1].stopped = true;
  const Accessed& accessed = world.access(0, 1, {.parts = {{1, 20000}}});
  world.run();
  assert_int_equal(accessed.outcome, 0);
  const Area& second = world.reopen_area(first);
  world.nodes[1].stopped = false;
  world.finish_all();
  assert_int_equal(fi_cntr_read(second.counter.get()), 0);
}

void a_fence_waits_until_the_peer_has_handled_earlier_messages(void**) {
  RemoteWorld world(2, {});
  world.open_area(1);
  warm(world);
  world.nodes[1].stopped = true;
  world.send(0, 1);
  const Accessed& plain = world.access(0, 1);
  const Accessed& fenced = world.access(0, 1, {.fence = true});
  const Accessed& later = world.access(0, 1);
  world.settle();
  assert_int_equal(plain.outcome, 0);
  assert_int_equal(fenced.outcome, kPending);
  assert_int_equal(later.outcome, kPending);
  world.nodes[1].stopped = false;
  world.finish_all();
}

void a_region_too_large_to_pin_whole_is_split_or_served(void**) {
  constexpr size_t kMiB = size_t{1} << 20;
  for (const size_t largest : {16 * kMiB, 15 * kMiB}) {
    RemoteWorld world(2, {.largest_pin = largest});
    world.open_area(1, {.length = 17 * kMiB});
    world.access(0, 1, {.parts = {{1, 20000, 16 * kMiB - 9999}}, .has_data = true});
    world.run();
    assert_int_equal(world.network.pins(), largest == 16 * kMiB ? 2 : 0);
    assert_int_equal(world.counts(0).rma_direct, largest == 16 * kMiB ? 1 : 0);
    world.finish_all();
  }
}

void closing_hands_over_injects_even_if_both_sides_close(void**) {
  for (const Weather& weather : kPaths) {
    for (const int closing : {1, 2}) {
      RemoteWorld world(2, weather);
      world.sessions_may_end = true;
      for (int node = 0; node < closing; ++node) {
        world.open_area(1 - node);
        for (int count = 0; count < 40; ++count) {
          const Verb verb = count % 3 == 0 ? Verb::kAdd : Verb::kWrite;
          world.access(node, 1 - node,
                       {.verb = verb, .has_data = count % 2 == 0, .inject = true, .fence = count == 20});
        }
      }
      for (int node = 0; node < closing; ++node) world.close(node);
      // With the clock standing still, so that no deadline helps.
      world.run();
      for (int node = 0; node < closing; ++node) assert_true(world.is_gone(node));
      world.finish_all();
    }
  }
}

void a_closing_target_acknowledges_no_message_that_it_dropped(void**) {
  RemoteWorld world(3, {});
  world.sessions_may_end = true;
  world.open_area(0);
  world.open_area(1);
  warm(world);
  world.nodes[1].stopped = true;
  const Sent& dropped = world.send(0, 1, {.level = Level::kDelivery});
  world.access(0, 1, {.parts = {{1, 20000}}, .level = Level::kDelivery, .has_data = true});
  world.run();
  world.access(1, 0, {.inject = true});
  world.close(1);
  world.nodes[1].stopped = false;
  world.finish_all();
  assert_int_equal(dropped.outcome, FI_ESHUTDOWN);
}

void closing_hands_over_an_atomic_that_was_skipped(void**) {
  RemoteWorld world(2, {.credits = 3});
  world.sessions_may_end = true;
  Area& own = world.open_area(0);
  Area& reused = world.open_area(1);
  world.open_area(1, {.key = 2});
  world.access(1, 0);
  warm(world, 1);
  warm(world, 2);
  world.reopen_area(reused);
  world.access(0, 1, {.verb = Verb::kAdd});
  world.access(0, 1, {.verb = Verb::kAdd, .parts = {{2}}, .inject = true});
  world.nodes[0].stopped = true;
  world.run();
  // With no credit, and an invalidation waiting for one, the stale atomic cannot make its lookup before the close.
  world.nodes[1].stopped = true;
  for (int count = 0; count < 3; ++count) world.send(0, 1);
  world.close_area(own);
  world.nodes[0].stopped = false;
  world.run();
  world.close(0);
  world.nodes[1].stopped = false;
  world.finish_all();
}

void an_entry_that_shrinks_under_a_write_is_fetched_again(void**) {
  RemoteWorld world(2, {.transfer_slots = 1, .max_transfer = 9000});
  world.sessions_may_end = true;
  world.open_area(1);
  warm(world);
  auto info = world.account(1, 0).latest<wire::RegionInfo>(wire::kEntry);
  world.nodes[1].stopped = true;
  world.access(0, 1, {.verb = Verb::kAdd});
  const Accessed& write = world.access(0, 1, {.parts = {{1, 40000}}});
  info.length = 64;
  End& end = world.end(0, 1);
  const uint64_t slice = world.account(0, 1).latest<wire::Atomic>(wire::kAtomic).slice;
  end.forge(frame_of(wire::kReply, 0, 0, wire::Reply{slice, wire::kStale}));
  end.forge(frame_of(wire::kEntry, 0, 0, info, wire::Extent{0, SimNic::kFirstRegionKey, info.length}));
  world.run();
  assert_int_equal(write.outcome, kPending);
  assert_int_equal(world.counts(0).refreshes, 3);
  world.kill(1);
  world.finish_all();
}

// `slice` is that of a read of 8 bytes, `foreign` is with another peer, and a lookup of key 5 is unanswered.
std::vector<std::vector<Frame>> violations(uint64_t slice, uint64_t foreign, const wire::Target& target) {
  using namespace wire;
  const Transaction request{1, target, 8, 0};
  const Atomic add{1, 0, FI_UINT64, FI_SUM, 0, 1};
  const RegionInfo info{5, 1, RemoteWorld::kBase, 64, kBothRights, 0};
  const Frame refusal = frame_of(kRefusal, 0, 8);
  std::vector<std::vector<Frame>> all{
      {frame_of(kWrite, 0, 9, request)},
      {frame_of(kWriteFrom, 0, 0, request, Extent{0, 0, 9})},
      {frame_of(kAtomic, 0, 7, add, target)},
      {frame_of(kAtomic, 0, 16, add, target)},
      {frame_of(kAtomic, 0, 8, add, Target{target.key, target.generation, target.address, UINT64_MAX})},
      {frame_of(kAtomic, 0, 8, Atomic{1, 0, 999, FI_SUM, 0, 1}, target)},
      {frame_of(kAtomic, 0, 8, Atomic{1, 0, FI_UINT64, 999, 1, 1}, target)},
      {frame_of(kAtomic, 0, 8, Atomic{1, 0, FI_UINT64, FI_CSWAP, 0, 1}, target)},
      {frame_of(kAtomic, 0, 9 * sizeof target, Atomic{1, 0, FI_UINT64, FI_SUM, 0, 9})},
      {frame_of(kReply, 0, 8, Reply{slice + 99, kPerformed})},
      {frame_of(kReply, 0, 8, Reply{foreign, kPerformed})},
      {frame_of(kReply, 0, 7, Reply{slice, kPerformed})},
      {frame_of(kReply, 0, 9, Reply{slice, kMore})},
      {frame_of(kReply, 0, 0, Reply{slice, static_cast<Status>(99)})},
      {frame_of(kNotice, 0, 0, Notice{8, 0, kBothRights})},
      {frame_of(kEntry, 0, 0, RegionInfo{6, 1, 0, 64, kBothRights, 0})},
      {frame_of(kEntry, 0, 0, info, Extent{0, 0, 63})},
      {frame_of(kEntry, 0, 0, info, Extent{0, 0, 65}, Extent{0, 0, UINT64_MAX})},
      {frame_of(kEntry, 0, 3, info)},
      {refusal, refusal}};
  for (uint8_t type = kLookup; type <= kNotice; ++type) all.push_back({frame_of(type, 0, 7)});
  return all;
}

void a_malformed_frame_ends_that_session_only(void**) {
  for (const Weather& weather : {kPaths[1], kPaths[2]}) {
    for (size_t index = 0; index < violations(0, 0, {}).size(); ++index) {
      situation = "violation " + std::to_string(index);
      RemoteWorld world(3, weather);
      world.sessions_may_end = true;
      world.open_area(0, {.length = 64});
      world.access(2, 0, {.verb = Verb::kRead});
      world.run();
      const auto own = world.account(0, 2).latest<wire::RegionInfo>(wire::kEntry);
      std::array<const Accessed*, 3> reads{};
      for (const int other : {1, 2}) {
        world.open_area(other, {.length = 64});
        world.access(0, other);
        world.run();
        world.nodes[other].stopped = true;
        reads[other] = &world.access(0, other, {.verb = Verb::kRead});
      }
      world.access(0, 1, {.parts = {{5}}});
      const auto slice = [&](int other) {
        return world.account(0, other).latest<wire::Transaction>(wire::kRead).slice;
      };
      const auto all = violations(slice(1), slice(2), {own.key, own.generation, RemoteWorld::kBase, 8});
      for (const Frame& frame : all[index]) world.end(0, 1).forge(frame);
      world.run();
      SIM_CHECK(reads[1]->outcome == FI_EIO && world.counts(0).peer_failures == 1);
      for (Node& node : world.nodes) node.stopped = false;
      world.finish_all();
      SIM_CHECK(reads[2]->outcome == 0 && world.counts(2).peer_failures == 0);
    }
  }
}

class Run {
 public:
  Run(uint64_t seed, const Trouble& trouble)
      : dice_(seed),
        trouble_(trouble),
        count_(2 + static_cast<int>(dice_.below(2))),
        world_{count_, choose_weather(dice_, trouble), dice_.chance(40), choose_settings(dice_), dice_.any()} {
    world_.sessions_may_end = trouble.closes || trouble.kills;
    world_.network.weather.refused_pins = dice_.pick({0U, 0U, 20U, 100U});
    world_.registered_buffers = dice_.pick({0U, 20U, 60U});
  }

  // Returns the NICs' rejections.
  uint64_t play() {
    const unsigned busy = dice_.pick({15U, 40U, 70U});
    const unsigned cuts = trouble_.cuts ? dice_.pick({1U, 5U, 25U}) : 0;
    const unsigned churn = dice_.pick({0U, 3U, 12U});
    for (int node = 0; node < count_; ++node) {
      for (uint64_t key = 0; key < kKeys; ++key) open(node, key);
    }
    for (int turn = 0; turn < 250; ++turn) {
      const int node = any_node();
      Node& self = world_.nodes[node];
      if (world_.is_gone(node) && dice_.chance(10)) world_.start(node);
      if (world_.is_usable(node) && dice_.chance(busy)) dice_.chance(90) ? access(node) : exchange(node);
      if (dice_.chance(churn)) replace(node, dice_.below(kKeys));
      if (dice_.chance(cuts)) cut_one(dice_, world_.network, node);
      if (world_.is_usable(node) && trouble_.closes && dice_.chance(1))
        trouble_.kills&& dice_.chance(60) ? world_.kill(node) : world_.close(node);
      if (dice_.chance(3)) self.stopped = true;
      if (dice_.chance(20)) self.stopped = false;
      world_.step(std::chrono::microseconds(dice_.pick({10, 500, 4000})));
    }
    for (Node& node : world_.nodes) node.stopped = false;
    world_.finish_all();
    return world_.network.rejections;
  }

 private:
  static constexpr uint64_t kKeys = 2;
  static constexpr size_t kLength = 300000;

  int any_node() { return static_cast<int>(dice_.below(count_)); }
  int any_peer(int node) {
    return dice_.chance(90) ? (node + 1 + static_cast<int>(dice_.below(count_ - 1))) % count_ : node;
  }
  size_t any_pieces() { return dice_.chance(60) ? 1 : 1 + dice_.below(kIovLimit); }

  void open(int node, uint64_t key) {
    const auto one_right = dice_.pick<unsigned>({kRemoteRead, kRemoteWrite});
    world_.open_area(node, {key, dice_.chance(90) ? kLength : kLength / 4, dice_.chance(85) ? kBothRights : one_right,
                            dice_.pick({0U, 0U, one_right, kBothRights}), any_pieces()});
  }

  void replace(int node, uint64_t key) {
    Area* area = world_.find_area(node, key);
    if (area != nullptr) world_.close_area(*area);
    if (area == nullptr || dice_.chance(85)) open(node, key);
  }

  void access(int from) {
    const int to = any_peer(from);
    AccessOptions options{.verb = dice_.pick({Verb::kWrite, Verb::kWrite, Verb::kRead, Verb::kAdd, Verb::kFetchAdd}),
                          .parts = {},
                          .level = dice_.pick({Level::kInject, Level::kTransmit, Level::kDelivery}),
                          .fence = dice_.chance(10),
                          .pieces = any_pieces()};
    const bool atomic = options.verb == Verb::kAdd || options.verb == Verb::kFetchAdd;
    size_t length = 0;
    for (size_t parts = dice_.pick({1, 1, 1, 2, 4}); parts != 0; --parts) {
      const uint64_t key = dice_.chance(2) ? kKeys : dice_.below(kKeys);
      const size_t most =
          world_.used(to, key) > kLength * 2 / 3 ? 80 : dice_.pick({8, 80, 80, 80, 3000, 10000, 35000, 100000});
      const size_t part = atomic ? 8 + 8 * dice_.below(4) : 1 + dice_.below(most);
      options.parts.push_back({key, part, !atomic || dice_.chance(2) ? dice_.below(8) : 0});
      length += part;
    }
    options.has_data = options.verb != Verb::kRead && dice_.chance(atomic ? 80 : 40);
    options.inject =
        (options.verb == Verb::kWrite || options.verb == Verb::kAdd) && length <= kInjectSize && dice_.chance(40);
    world_.access(from, to, options);
  }

  void exchange(int from) {
    const int to = any_peer(from);
    const auto length = dice_.pick<size_t>({8, 10000, 40000});
    world_.send(from, to,
                {.length = length, .level = dice_.pick({Level::kInject, Level::kTransmit, Level::kDelivery})});
    if (world_.is_usable(to)) world_.receive(to, {.length = 40000});
  }

  Dice dice_;
  Trouble trouble_;
  int count_;
  RemoteWorld world_;
};

void play(const Trouble& trouble) {
  uint64_t rejections = 0;
  const uint64_t seeds = for_each_seed(50, [&](uint64_t seed) { rejections += Run(seed, trouble).play(); });
  if (!trouble.lossless && seeds >= 50) assert_true(rejections > 0);
}

void random_accesses_are_exact_on_a_lossy_link(void**) { play({}); }
void random_accesses_are_exact_on_a_lossless_link(void**) { play({.lossless = true}); }
void random_accesses_are_exact_when_connections_fail(void**) { play({.cuts = true}); }
void random_injects_outlive_closing(void**) { play({.cuts = true, .closes = true}); }
void random_accesses_end_when_peers_die(void**) { play({.cuts = true, .closes = true, .kills = true}); }
void random_accesses_end_when_local_peers_die(void**) { play({.lossless = true, .closes = true, .kills = true}); }

}  // namespace
}  // namespace xfer::sim

int main() {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_cut_at_any_position_changes_nothing),
      cmocka_unit_test(a_key_may_be_reused_at_any_position),
      cmocka_unit_test(either_side_may_die_or_close_at_any_position),
      cmocka_unit_test(orders_hold_when_connections_fail_and_only_if_asked_for),
      cmocka_unit_test(misses_share_one_refresh_and_hits_need_none),
      cmocka_unit_test(a_stale_entry_costs_one_refresh_and_no_dump),
      cmocka_unit_test(a_bad_request_costs_one_refresh_and_one_dump),
      cmocka_unit_test(an_entry_that_is_stale_twice_fails_with_one_dump),
      cmocka_unit_test(a_refusal_spares_good_requests_for_the_same_key),
      cmocka_unit_test(a_write_is_not_counted_by_the_next_region_with_its_key),
      cmocka_unit_test(a_fence_waits_until_the_peer_has_handled_earlier_messages),
      cmocka_unit_test(a_region_too_large_to_pin_whole_is_split_or_served),
      cmocka_unit_test(closing_hands_over_injects_even_if_both_sides_close),
      cmocka_unit_test(a_closing_target_acknowledges_no_message_that_it_dropped),
      cmocka_unit_test(closing_hands_over_an_atomic_that_was_skipped),
      cmocka_unit_test(an_entry_that_shrinks_under_a_write_is_fetched_again),
      cmocka_unit_test(a_malformed_frame_ends_that_session_only),
      cmocka_unit_test(random_accesses_are_exact_on_a_lossy_link),
      cmocka_unit_test(random_accesses_are_exact_on_a_lossless_link),
      cmocka_unit_test(random_accesses_are_exact_when_connections_fail),
      cmocka_unit_test(random_injects_outlive_closing),
      cmocka_unit_test(random_accesses_end_when_peers_die),
      cmocka_unit_test(random_accesses_end_when_local_peers_die),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
