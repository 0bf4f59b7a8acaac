// Connections as a cache: closing by agreement, resting, and who gets a place.
#include "sim/world.hpp"

#include "cmocka.hpp"

namespace xfer::sim {
namespace {

using namespace std::chrono_literals;

Settings bounded(size_t connections) {
  Settings settings;
  settings.max_connections = connections;
  return settings;
}

void pass(World& world, Duration time) {
  for (const Time end = present + time; present < end;) world.step(1ms);
}

void exchange(World& world, int from, int to, size_t length = 8) {
  const Posted& posted = world.receive(to, {.length = length, .tag = 99, .source = from});
  const Sent& sent = world.send(from, to, {.length = length, .tag = 99});
  pass(world, 300ms);
  assert_int_equal(sent.outcome, 0);
  assert_int_equal(posted.outcome, 0);
}

bool is_connected(const World& world, int node, int other) { return world.network.open_end(node, other) != nullptr; }

void an_all_to_all_stays_near_the_bound(void**) {
  constexpr int kNodes = 64;
  World world(kNodes, {.pace = 80, .stray_receipts = 10}, bounded(4));
  for (const size_t length : {8, 3000, 40000}) {
    for (int from = 0; from < kNodes; ++from) {
      for (int to = 0; to < kNodes; ++to) {
        world.send(from, to, {.length = length});
        world.receive(to, {.length = length, .source = from});
      }
    }
  }
  size_t most = 0;
  for (int steps = 0; world.network.entries < 2 * 3 * kNodes * kNodes; ++steps) {
    assert_true(steps < 20000);
    world.step(1ms);
    for (int node = 0; node < kNodes; ++node) most = std::max<size_t>(most, world.counts(node).connections);
  }
  assert_in_range(most, 4, 7);
  world.finish();
  for (int node = 0; node < kNodes; ++node) assert_int_equal(world.counts(node).reconnects, 0);
}

void the_longest_idle_is_closed(void**) {
  World world(5, {}, bounded(3));
  for (const int peer : {1, 2, 3, 1, 4}) exchange(world, 0, peer);
  for (const int peer : {1, 2, 3, 4}) assert_int_equal(is_connected(world, 0, peer), peer != 2);
  assert_int_equal(world.counts(2).agreed_closes, 1);
  // Either side opens it again, and nobody dials until then.
  const uint64_t dials = world.network.dials;
  pass(world, 30s);
  assert_int_equal(world.network.dials, dials);
  exchange(world, 2, 0, 5000);
  assert_int_equal(world.counts(2).sessions, 1);
  world.finish();
}

void peers_that_never_pause_starve_nobody(void**) {
  World world(4, {.credits = 1}, bounded(2));
  const Sent* late = nullptr;
  for (int step = 0; step < 600; ++step) {
    for (const int peer : {1, 2, 1, 2, 1, 2}) world.send(0, peer);
    if (step == 20) late = &world.send(0, 3);
    world.step(1ms);
  }
  assert_int_equal(late->outcome, 0);
  world.finish();
}

void stopped_peers_do_not_keep_their_places(void**) {
  World world(4, {}, bounded(2));
  for (const int peer : {1, 2}) {
    exchange(world, 0, peer);
    world.nodes[peer].stopped = true;
  }
  const Sent& sent = world.send(0, 3);
  pass(world, 3s);
  assert_int_equal(sent.outcome, 0);
  // What is asked to close is still in use until the peer agrees.
  const Sent& to_stopped = world.send(0, 1);
  pass(world, 20s);
  assert_int_equal(to_stopped.outcome, 0);
  for (Node& node : world.nodes) node.stopped = false;
  world.finish();
}

void silent_callers_do_not_keep_their_places(void**) {
  World world(2, {}, bounded(1));
  for (int count = 0; count < 3; ++count) world.network.intrude(0);
  const Sent& sent = world.send(1, 0);
  pass(world, 1s);
  assert_int_equal(sent.outcome, kPending);
  pass(world, 3s);
  assert_int_equal(sent.outcome, 0);
}

void an_offer_outlasts_its_connection(void**) {
  World world(3, {}, bounded(1));
  const Sent& sent = world.send(0, 1, {.length = 100000});
  pass(world, 10ms);
  exchange(world, 0, 2);
  assert_false(is_connected(world, 0, 1));
  const Posted& posted = world.receive(1, {.length = 100000});
  pass(world, 50ms);
  assert_int_equal(posted.outcome, 0);
  assert_int_equal(sent.outcome, 0);
  world.finish();
}

void a_directed_receive_learns_of_a_death_but_not_of_a_close(void**) {
  for (const bool is_killed : {true, false}) {
    World world(3, {}, bounded(1));
    world.sessions_may_end = true;
    exchange(world, 0, 1);
    exchange(world, 0, 2);
    pass(world, 1s);
    assert_false(is_connected(world, 0, 1));
    const Posted& posted = world.receive(0, {.source = 1});
    is_killed ? world.kill(1) : world.close(1);
    pass(world, 4s);
    assert_int_equal(posted.outcome, is_killed ? FI_ECONNREFUSED : kPending);
    world.finish();
  }
}

void a_peer_that_restarts_during_a_rest_is_reached(void**) {
  World world(3, {}, bounded(1));
  world.sessions_may_end = true;
  exchange(world, 0, 1);
  exchange(world, 0, 2);
  pass(world, 1s);
  world.kill(1);
  world.start(1);
  const Sent& sent = world.send(1, 0);
  pass(world, 300ms);
  assert_int_equal(sent.outcome, 0);
  exchange(world, 0, 1);
  world.finish();
}

}  // namespace
}  // namespace xfer::sim

int main() {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(an_all_to_all_stays_near_the_bound),
      cmocka_unit_test(the_longest_idle_is_closed),
      cmocka_unit_test(peers_that_never_pause_starve_nobody),
      cmocka_unit_test(stopped_peers_do_not_keep_their_places),
      cmocka_unit_test(silent_callers_do_not_keep_their_places),
      cmocka_unit_test(an_offer_outlasts_its_connection),
      cmocka_unit_test(a_directed_receive_learns_of_a_death_but_not_of_a_close),
      cmocka_unit_test(a_peer_that_restarts_during_a_rest_is_reached),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
