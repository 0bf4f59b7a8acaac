// What the unexpected budget costs in frames, and how it is shared.
#include "sim/world.hpp"

#include "cmocka.hpp"

namespace xfer::sim {
namespace {

// Each is received before the next is sent, so the sender never runs out of allowance and never asks for more.
void send_one_at_a_time(World& world, int from, size_t length, int count) {
  for (int round = 0; round < count; ++round) {
    const Posted& posted = world.receive(0, {.length = length, .source = from});
    world.send(from, 0, {.length = length});
    world.run();
    assert_int_equal(posted.outcome, 0);
  }
}

void a_steady_sender_is_seldom_sent_a_grant(void**) {
  for (const size_t length : {256, 2048, 4096, 8192, 32768}) {
    situation = "length " + std::to_string(length);
    World world(2, {});
    send_one_at_a_time(world, 1, length, 100);
    const uint64_t before = world.peer(0, 1).session.sent;
    send_one_at_a_time(world, 1, length, 200);
    assert_in_range(world.peer(0, 1).session.sent - before, 0, 4);
    world.finish();
  }
}

// The early ones have a large fair share, and keep it when they fall silent.
void peers_that_were_busy_in_turn_leave_half_the_budget(void**) {
  constexpr int kPeers = 100;
  Settings settings;
  settings.unexpected_budget = 4 << 20;
  World world(kPeers + 1, {}, settings);
  for (int node = 1; node <= kPeers; ++node) send_one_at_a_time(world, node, 4096, 150);
  assert_in_range(world.engine(0).granted, settings.unexpected_budget / 8, settings.unexpected_budget / 2);
  world.finish();
}

}  // namespace
}  // namespace xfer::sim

int main() {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_steady_sender_is_seldom_sent_a_grant),
      cmocka_unit_test(peers_that_were_busy_in_turn_leave_half_the_budget),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
