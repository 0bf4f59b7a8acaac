// Reads, writes, atomics and the region directory, held against the model in remote_world.cpp.
//
// XFER_SIM_SEED and XFER_SIM_SEEDS choose the random runs, as in random_test.cpp.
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
    while (!reached && posted.back()->outcome == kPending) world.step();
    if (mishap != nullptr) mishap(world);
    world.finish_all();
    for (const Accessed* accessed : posted) SIM_CHECK(fatal || accessed->outcome == 0);
    if (!reached) return SIM_CHECK(position > 20);
  }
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
      const bool by_card = &weather == kPaths.data() && (verb == Verb::kWrite || verb == Verb::kRead);
      assert_int_equal(world.network.rejections, by_card ? 1 : 0);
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
    while (second.region.fetches.empty()) world.step();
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
  assert_int_equal(second.counter.successes(), 0);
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
    assert_int_equal(world.network.card.pins(), largest == 16 * kMiB ? 2 : 0);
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
      for (int node = 0; node < closing; ++node) assert_null(world.nodes[node].engine.get());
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
      const Area& own = world.open_area(0, {.length = 64});
      std::array<const Accessed*, 3> reads{};
      for (const int other : {1, 2}) {
        world.open_area(other, {.length = 64});
        world.access(0, other);
        world.run();
        world.nodes[other].stopped = true;
        reads[other] = &world.access(0, other, {.verb = Verb::kRead});
      }
      world.access(0, 1, {.parts = {{5}}});
      const auto all = violations(world.peer(0, 1).slices.front().id, world.peer(0, 2).slices.front().id,
                                  {own.key, own.region.generation, RemoteWorld::kBase, 8});
      for (const Frame& frame : all[index]) static_cast<End*>(world.peer(0, 1).channel)->forge(frame);
      world.run();
      SIM_CHECK(reads[1]->outcome == FI_EIO && world.counts(0).peer_failures == 1);
      for (Node& node : world.nodes) node.stopped = false;
      world.finish_all();
      SIM_CHECK(reads[2]->outcome == 0 && world.counts(2).peer_failures == 0);
    }
  }
}

}  // namespace
}  // namespace xfer::sim

int main() {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_cut_at_any_position_changes_nothing),
      cmocka_unit_test(a_key_may_be_reused_at_any_position),
      cmocka_unit_test(either_side_may_die_or_close_at_any_position),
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
      cmocka_unit_test(a_malformed_frame_ends_that_session_only),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
