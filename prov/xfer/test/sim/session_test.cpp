// The life of a session: first contact, failed connections, crossed dials, restarts, aliases, deadlines and closing.
#include "sim/world.hpp"

#include "cmocka.hpp"

namespace xfer::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::array<Weather, 2> kBothLinks{{{.lossless = false}, {.lossless = true}}};

void exchange(World& world, int from, int to) {
  const Posted& posted = world.receive(to, {.tag = 99, .source = from});
  const Sent& sent = world.send(from, to, {.tag = 99});
  world.settle();
  assert_int_equal(sent.outcome, 0);
  assert_int_equal(posted.outcome, 0);
}

void pass(World& world, Duration time) {
  for (const Time end = present + time; present < end;) world.step(5ms);
}

void the_first_send_makes_one_connection(void**) {
  for (const Weather& weather : kBothLinks) {
    World world(2, weather);
    world.receive(1, {.source = 0});
    world.settle();
    assert_int_equal(world.network.dials, 0);
    for (int count = 0; count < 5; ++count) world.send(0, 1);
    world.run();
    exchange(world, 1, 0);
    assert_int_equal(world.network.dials, 1);
    assert_int_equal(world.counts(0).sessions, 1);
    assert_int_equal(weather.lossless ? world.counts(0).shm_sends : world.counts(0).verbs_sends, 5);
    world.finish();
  }
}

void a_thousand_peers_reach_one_endpoint(void**) {
  constexpr int kPeers = 1000;
  World world(kPeers + 1, {});
  for (int node = 1; node <= kPeers; ++node) world.send(node, 0, {.length = 4000});
  world.run();
  assert_int_equal(world.counts(0).unexpected_bytes, kPeers * 4000);
  world.network.cut();
  for (int node = 1; node <= kPeers; ++node) world.send(node, 0, {.length = 4000});
  world.run();
  assert_int_equal(world.counts(0).reconnects, kPeers);
  assert_int_equal(world.counts(0).messages_received, 2 * kPeers);
}

void a_peer_that_starts_late_is_reached(void**) {
  for (const Weather& weather : kBothLinks) {
    World world(2, weather);
    world.kill(1);
    const Sent& sent = world.send(0, 1);
    pass(world, 9s);
    assert_int_equal(sent.outcome, kPending);
    assert_in_range(world.network.dials, 10, 60);
    world.start(1);
    world.finish();
  }
}

// Cuts the connection once, after each thing that it carries in turn, the greetings included.
void cut_everywhere(const SendOptions& options, Weather weather, const Settings& settings = {}) {
  uint64_t replayed = 0;
  for (const unsigned variant : {0, 1, 2, 3, 4, 5, 6, 7}) {
    weather.credits = (variant & 1) != 0 ? 2 : 16;
    weather.silent_failures = weather.last_receipts = (variant & 2) != 0 ? 100 : 0;
    const bool posted_first = (variant & 4) != 0;
    for (uint64_t position = 1;; ++position) {
      situation = "variant " + std::to_string(variant) + ", cut after " + std::to_string(position);
      World world(2, weather, settings);
      world.network.on_carried = [&] {
        if (world.network.carried == position) world.network.cut();
      };
      for (int count = 0; count < 3; ++count) {
        if (posted_first) world.receive(1, {.length = options.length, .source = 0, .pieces = options.pieces});
        world.send(0, 1, options);
      }
      world.run();
      world.send(1, 0, options);
      world.finish();
      assert_int_equal(world.counts(0).sessions, 1);
      assert_int_equal(world.counts(1).sessions, 1);
      replayed += world.counts(0).replayed_frames;
      if (world.network.carried < position) break;
    }
  }
  assert_true(replayed > 0);
}

void inline_sends_survive_a_cut_anywhere(void**) {
  for (const Level level : {Level::kInject, Level::kTransmit, Level::kDelivery, Level::kMatch}) {
    cut_everywhere({.level = level}, {});
  }
}

void injects_survive_a_cut_anywhere(void**) {
  const SendOptions inject{.length = kInjectSize, .level = Level::kInject, .inject = true, .report = false};
  Settings no_budget;
  no_budget.unexpected_budget = 0;
  cut_everywhere(inject, {});
  cut_everywhere(inject, {}, no_budget);
}

void long_eager_sends_survive_a_cut_anywhere(void**) {
  cut_everywhere({.length = 30000}, {});
  cut_everywhere({.length = 30000, .level = Level::kDelivery, .pieces = 3}, {});
}

void direct_rendezvous_survives_a_cut_anywhere(void**) {
  cut_everywhere({.length = 50000}, {.max_transfer = 20000});
  cut_everywhere({.length = 90000, .pieces = 3}, {.transfer_slots = 1});
}

void copied_rendezvous_survives_a_cut_anywhere(void**) {
  cut_everywhere({.length = 40000}, {.refused_exposures = 100});
  cut_everywhere({.length = 40000}, {.rejected_transfers = 100});
}

void a_replayed_send_completes_without_waiting_for_a_probe(void**) {
  World world(2, {});
  exchange(world, 0, 1);
  world.step();
  const Sent& sent = world.send(0, 1);
  world.network.cut();
  world.run();
  assert_int_equal(world.counts(0).replayed_frames, 1);
  assert_int_equal(sent.outcome, 0);
}

// Lets only the connections from the `first` end on make progress.
void run_ends(World& world, size_t first) {
  for (bool any = true; std::exchange(any, false);) {
    for (size_t index = first; index < world.network.ends.size(); ++index) {
      End& end = world.network.ends[index];
      any = end.move() || world.deliver(end) || any;
    }
  }
}

void a_hello_that_was_overtaken_disturbs_nothing(void**) {
  World world(2, {});
  world.send(0, 1);
  End& abandoned = world.network.ends.front();
  assert_true(abandoned.move() && world.deliver(abandoned) && abandoned.move());
  abandoned.cut();
  assert_true(abandoned.move() && world.deliver(abandoned) && abandoned.is_gone());
  world.tick(0);
  present += 1s;
  world.tick(0);
  run_ends(world, 2);
  assert_int_equal(world.counts(1).messages_received, 1);
  world.finish();
  assert_int_equal(world.counts(1).reconnects, 0);
}

// Choices 0 and 1 are the two first sends. Each further one gives one end its next event, if it has one.
bool play_choice(World& world, std::array<bool, 2>& has_sent, size_t choice) {
  if (choice < 2) {
    if (std::exchange(has_sent[choice], true)) return false;
    world.send(static_cast<int>(choice), static_cast<int>(1 - choice), {.level = Level::kInject});
  } else if (choice - 2 >= world.network.ends.size() || !world.deliver(world.network.ends[choice - 2])) {
    return false;
  }
  for (uint64_t before = UINT64_MAX; std::exchange(before, world.network.activity) != world.network.activity;) {
    world.network.move();
  }
  return true;
}

// Returns how many of the orders that start with `choices` had dials that crossed.
unsigned explore(const Weather& weather, std::vector<size_t>& choices) {
  constexpr size_t kDepth = 11;
  constexpr size_t kChoices = 2 + 6;
  {
    World world(2, weather);
    std::array<bool, 2> has_sent{};
    for (const size_t choice : choices) {
      if (!play_choice(world, has_sent, choice)) return 0;
    }
    if (choices.size() == kDepth ||
        (world.network.open_end(0, 1) != nullptr && world.network.open_end(1, 0) != nullptr)) {
      situation = "order";
      for (const size_t choice : choices) situation += " " + std::to_string(choice);
      play_choice(world, has_sent, 0);
      play_choice(world, has_sent, 1);
      world.finish();
      for (const int node : {0, 1}) {
        assert_int_equal(world.counts(node).sessions, 1);
        assert_int_equal(world.counts(node).reconnects, 0);
        assert_int_equal(world.network.ends_of(node).size(), 1);
      }
      return world.counts(0).crossed_dials + world.counts(1).crossed_dials != 0 ? 1 : 0;
    }
  }
  unsigned crossed = 0;
  for (size_t choice = 0; choice < kChoices; ++choice) {
    choices.push_back(choice);
    crossed += explore(weather, choices);
    choices.pop_back();
  }
  return crossed;
}

void crossed_dials_leave_one_connection_in_every_order(void**) {
  for (const Weather& weather : kBothLinks) {
    std::vector<size_t> choices;
    assert_true(explore(weather, choices) > 100);
  }
}

void a_death_ends_what_waits_for_that_peer_only(void**) {
  for (Weather weather : kBothLinks) {
    weather.silent_failures = 100;
    World world(3, weather);
    world.sessions_may_end = true;
    exchange(world, 0, 1);
    const Sent& offered = world.send(0, 1, {.length = 50000});
    const Posted& directed = world.receive(0, {.source = 1});
    const Posted& open_to_all = world.receive(0);
    world.send(1, 0, {.tag = 1});
    world.send(1, 0, {.length = 50000, .tag = 2});
    world.send(1, 0, {.length = 50000, .tag = 3});
    world.run();
    Posted& claim = world.take(0, {.length = 50000, .tag = 3}, false);
    world.kill(1);
    world.settle();
    assert_true(offered.outcome > 0);
    assert_true(directed.outcome > 0);
    assert_int_equal(open_to_all.outcome, kPending);
    assert_int_equal(world.counts(0).peer_failures, 1);
    assert_int_equal(world.receive(0, {.tag = 1, .source = 1}).outcome, 0);
    assert_int_equal(world.take(0, {.tag = 2}, false).outcome, FI_ENOMSG);
    world.receive_claimed(claim);
    assert_int_equal(claim.outcome, FI_ECONNRESET);

    const uint64_t dials = world.network.dials;
    const Sent& later = world.send(0, 1);
    world.run();
    assert_int_equal(later.outcome, FI_ECONNREFUSED);
    assert_int_equal(world.network.dials, dials + 1);
    const Posted& hopeless = world.receive(0, {.source = 1});
    world.run();
    assert_int_equal(hopeless.outcome, FI_ECONNREFUSED);
    exchange(world, 2, 0);
    world.finish();
  }
}

void a_restart_ends_the_old_session_whoever_dials(void**) {
  for (Weather weather : kBothLinks) {
    weather.silent_failures = 100;
    for (const int variant : {0, 1, 2, 3}) {
      const int survivor = variant & 1;
      const int other = 1 - survivor;
      World world(2, weather);
      world.sessions_may_end = true;
      exchange(world, survivor, other);
      const Sent& old = world.send(survivor, other, {.length = 50000});
      world.run();
      world.kill(other);
      world.start(other);
      if ((variant & 2) != 0) world.send(other, survivor, {.tag = 1});
      world.settle();
      assert_int_equal(old.outcome, FI_ECONNRESET);
      assert_int_equal(world.counts(other).messages_received, 0);
      exchange(world, survivor, other);
      exchange(world, other, survivor);
      assert_int_equal(world.counts(survivor).sessions, 2);
      assert_int_equal(world.counts(survivor).reconnects, 0);
      world.finish();
    }
  }
}

bool keeps_a_caller_waiting(const World& world, int node) {
  const std::vector<End*> ends = world.network.ends_of(node);
  return std::any_of(ends.begin(), ends.end(), [](const End* end) { return end->is_kept_waiting(); });
}

void a_restart_voids_a_connection_that_was_waiting(void**) {
  World world(2, {});
  world.sessions_may_end = true;
  exchange(world, 0, 1);
  world.step();  // the next sweep, which would probe, is now a second away
  world.network.weather.silent_failures = 100;
  world.network.cut();
  for (int steps = 0; !keeps_a_caller_waiting(world, 1); ++steps) {
    assert_true(steps < 10);
    world.step();
  }
  world.kill(0);
  world.start(0);
  world.send(0, 1);
  world.run();
  assert_int_equal(world.counts(1).sessions, 2);
  assert_false(keeps_a_caller_waiting(world, 1));
  world.finish();
}

void an_alias_and_a_name_share_one_session(void**) {
  for (const Weather& weather : kBothLinks) {
    World world(2, weather);
    const Posted& directed = world.receive(0, {.source = 1, .by_alias = true});
    for (int count = 0; count < 3; ++count) world.send(0, 1, {.by_alias = true});
    world.run();
    world.send(0, 1);
    world.send(0, 1, {.by_alias = true});
    world.send(1, 0);
    world.finish();
    assert_int_equal(directed.outcome, 0);
    assert_int_equal(world.counts(0).sessions, 1);
    assert_int_equal(world.counts(1).sessions, 1);
  }
}

void an_endpoint_reaches_itself_by_an_alias(void**) {
  for (const Weather& weather : kBothLinks) {
    World world(1, weather);
    world.send(0, 0, {.by_alias = true});
    world.finish();
    assert_int_equal(world.counts(0).self_sends, 1);
  }
}

void a_receive_from_an_alias_takes_what_came_before_the_alias_was_known(void**) {
  World world(2, {});
  world.send(1, 0, {.tag = 1});
  world.send(1, 0, {.length = 50000, .tag = 2});
  world.send(1, 0, {.tagged = false});
  world.run();
  const Posted& small = world.receive(0, {.tag = 1, .source = 1, .by_alias = true});
  const Posted& large = world.receive(0, {.length = 50000, .tag = 2, .source = 1, .by_alias = true});
  const Posted& multi =
      world.receive(0, {.length = 999, .source = 1, .tagged = false, .multi = true, .by_alias = true});
  world.send(0, 1, {.by_alias = true});
  world.run();
  assert_int_equal(small.outcome, 0);
  assert_int_equal(large.outcome, 0);
  assert_int_equal(multi.arrivals.size(), 1);
  assert_int_equal(world.counts(0).messages_received, 3);
  world.finish();
}

void another_auth_key_is_refused(void**) {
  World world(2, {});
  world.sessions_may_end = true;
  world.kill(1);
  world.nodes[1].auth_key = {1, 2, 3};
  world.start(1);
  const Sent& without = world.send(0, 1);
  const Sent& with = world.send(1, 0);
  world.run();
  assert_int_equal(without.outcome, FI_EACCES);
  assert_int_equal(with.outcome, FI_EACCES);
  world.kill(0);
  world.nodes[0].auth_key = {1, 2, 3};
  world.start(0);
  exchange(world, 0, 1);
}

void a_refused_first_contact_fails_at_the_deadline(void**) {
  for (const Weather& weather : kBothLinks) {
    World world(2, weather);
    world.sessions_may_end = true;
    world.kill(1);
    const Sent& sent = world.send(0, 1);
    const Sent& inject =
        world.send(0, 1, {.level = Level::kInject, .inject = true, .report = false, .needs_context = true});
    pass(world, 9990ms);
    assert_int_equal(sent.outcome, kPending);
    pass(world, 20ms);
    assert_int_equal(sent.outcome, FI_ECONNREFUSED);
    assert_int_equal(inject.outcome, FI_ECONNREFUSED);
    world.finish();
  }
}

void a_partition_is_waited_out_until_the_deadline(void**) {
  for (const Duration deadline : {0s, 2s, 10s}) {
    Settings settings;
    settings.peer_deadline = deadline;
    World world(2, {}, settings);
    world.sessions_may_end = deadline == 2s;
    exchange(world, 0, 1);
    world.network.partitioned = true;
    world.network.cut();
    const Sent& sent = world.send(0, 1);
    pass(world, deadline == 0s ? 30s : 3s);
    assert_int_equal(sent.outcome, deadline == 2s ? FI_ETIMEDOUT : kPending);
    world.network.partitioned = false;
    exchange(world, 0, 1);
    world.finish();
  }
}

void a_path_that_carries_only_greetings_fails_at_the_deadline(void**) {
  World world(2, {});
  world.sessions_may_end = true;
  exchange(world, 0, 1);
  world.network.longest_frame = 1000;
  const Sent& sent = world.send(0, 1, {.length = 2000});
  pass(world, 7s);
  assert_int_equal(sent.outcome, kPending);
  pass(world, 4s);
  assert_int_equal(sent.outcome, FI_ETIMEDOUT);
  world.finish();
}

// The stopped side has the lower name, so its dial wins once it runs again.
void a_process_that_is_stopped_while_dials_cross_is_not_dead(void**) {
  for (uint64_t seed = 1; seed <= 50; ++seed) {
    situation = "seed " + std::to_string(seed);
    World world(2, {.lossless = seed % 2 == 0, .pace = 30}, {}, seed);
    world.send(0, 1);
    world.send(1, 0);
    world.tick(1);
    world.nodes[0].stopped = true;
    pass(world, 11s);
    world.nodes[0].stopped = false;
    pass(world, 1s);
    world.finish();
  }
}

void a_stopped_process_is_not_dead(void**) {
  for (const Weather& weather : kBothLinks) {
    World world(2, weather);
    world.nodes[1].stopped = true;
    const Sent& sent = world.send(0, 1, {.level = Level::kDelivery});
    pass(world, 30s);
    assert_int_equal(sent.outcome, kPending);
    world.nodes[1].stopped = false;
    world.finish();
  }
}

void closing_hands_over_injects_whatever_the_budget(void**) {
  constexpr int kInjects = 12;
  Settings settings;
  settings.unexpected_budget = 10000;
  for (Weather weather : kBothLinks) {
    weather.credits = 2;
    // At first they are all in the backlog, and at last they are all offered. A cut follows, anywhere.
    for (int steps = 0; steps < 16; ++steps) {
      for (uint64_t position = 0; position < (weather.lossless ? 1 : 24); ++position) {
        situation = std::to_string(steps) + " steps, cut after " + std::to_string(position);
        World world(2, weather, settings);
        const Posted& directed = world.receive(1, {.tag = 1, .source = 0});
        for (int count = 0; count < kInjects; ++count) {
          world.send(0, 1, {.length = kInjectSize, .level = Level::kInject, .inject = true, .report = false});
        }
        for (int count = 0; count < steps; ++count) world.step();
        for (int count = 0; count < 4; ++count) world.receive(1, {.length = kInjectSize});
        world.network.on_carried = [&, at = world.network.carried + position] {
          if (world.network.carried == at) world.network.cut();
        };
        world.close(0);
        world.settle();
        assert_true(world.is_gone(0));
        assert_int_equal(world.counts(1).unexpected_bytes, (kInjects - 4) * kInjectSize);
        assert_int_equal(directed.outcome, kPending);
        world.finish();
      }
    }
  }
}

void closing_hands_over_injects_to_an_alias_not_yet_known(void**) {
  World world(2, {});
  exchange(world, 0, 1);
  world.send(0, 1, {.level = Level::kInject, .inject = true, .report = false, .by_alias = true});
  world.close(0);
  run_ends(world, 2);
  world.finish();
}

void closing_does_not_acknowledge_what_it_drops(void**) {
  Weather weather;
  weather.credits = 2;
  World world(2, weather);
  world.sessions_may_end = true;
  exchange(world, 0, 1);
  // These keep it from saying goodbye at once.
  for (int count = 0; count < 12; ++count) world.send(0, 1, {.level = Level::kInject, .inject = true, .report = false});
  world.close(0);
  const Sent& late = world.send(1, 0, {.level = Level::kDelivery});
  world.settle();
  assert_int_equal(late.outcome, FI_ESHUTDOWN);
}

void closing_during_a_first_contact_is_no_death(void**) {
  for (const Weather& weather : kBothLinks) {
    for (int steps = 0; steps < 6; ++steps) {
      situation = std::to_string(steps) + " steps";
      World world(2, weather);
      world.sessions_may_end = true;
      const Posted& directed = world.receive(1, {.tag = 1, .source = 0});
      world.send(0, 1);
      for (int count = 0; count < steps; ++count) world.step();
      world.close(0);
      world.settle();
      assert_int_equal(directed.outcome, kPending);
    }
  }
}

void closing_waits_no_longer_than_the_deadline(void**) {
  World world(2, {});
  world.sessions_may_end = true;
  exchange(world, 0, 1);
  world.network.partitioned = true;
  world.network.cut();
  world.send(0, 1, {.level = Level::kInject, .inject = true, .report = false});
  world.close(0);
  pass(world, 9s);
  assert_false(world.is_gone(0));
  pass(world, 1100ms);
  assert_true(world.is_gone(0));
}

void a_frame_that_waits_for_credit_has_a_silent_peer_probed(void**) {
  Settings settings;
  settings.peer_deadline = 1s;  // for sweeps that come long before fi_close would give up the goodbye
  World world(2, {.credits = 1, .silent_failures = 100}, settings);
  world.sessions_may_end = true;
  world.send(0, 1);
  world.run();
  world.nodes[1].stopped = true;
  world.send(0, 1);
  world.run();
  world.close(0);
  world.run();
  assert_false(world.is_gone(0));
  assert_int_equal(world.account(0, 1).count(wire::kGoodbye), 0);
  world.kill(1);
  pass(world, 200ms);
  assert_true(world.is_gone(0));
}

}  // namespace
}  // namespace xfer::sim

int main() {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_frame_that_waits_for_credit_has_a_silent_peer_probed),
      cmocka_unit_test(the_first_send_makes_one_connection),
      cmocka_unit_test(a_thousand_peers_reach_one_endpoint),
      cmocka_unit_test(a_peer_that_starts_late_is_reached),
      cmocka_unit_test(inline_sends_survive_a_cut_anywhere),
      cmocka_unit_test(injects_survive_a_cut_anywhere),
      cmocka_unit_test(long_eager_sends_survive_a_cut_anywhere),
      cmocka_unit_test(direct_rendezvous_survives_a_cut_anywhere),
      cmocka_unit_test(copied_rendezvous_survives_a_cut_anywhere),
      cmocka_unit_test(a_replayed_send_completes_without_waiting_for_a_probe),
      cmocka_unit_test(a_hello_that_was_overtaken_disturbs_nothing),
      cmocka_unit_test(crossed_dials_leave_one_connection_in_every_order),
      cmocka_unit_test(a_death_ends_what_waits_for_that_peer_only),
      cmocka_unit_test(a_restart_ends_the_old_session_whoever_dials),
      cmocka_unit_test(a_restart_voids_a_connection_that_was_waiting),
      cmocka_unit_test(an_alias_and_a_name_share_one_session),
      cmocka_unit_test(an_endpoint_reaches_itself_by_an_alias),
      cmocka_unit_test(a_receive_from_an_alias_takes_what_came_before_the_alias_was_known),
      cmocka_unit_test(another_auth_key_is_refused),
      cmocka_unit_test(a_refused_first_contact_fails_at_the_deadline),
      cmocka_unit_test(a_partition_is_waited_out_until_the_deadline),
      cmocka_unit_test(a_path_that_carries_only_greetings_fails_at_the_deadline),
      cmocka_unit_test(a_stopped_process_is_not_dead),
      cmocka_unit_test(a_process_that_is_stopped_while_dials_cross_is_not_dead),
      cmocka_unit_test(closing_hands_over_injects_whatever_the_budget),
      cmocka_unit_test(closing_hands_over_injects_to_an_alias_not_yet_known),
      cmocka_unit_test(closing_does_not_acknowledge_what_it_drops),
      cmocka_unit_test(closing_during_a_first_contact_is_no_death),
      cmocka_unit_test(closing_waits_no_longer_than_the_deadline),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
