// What the unexpected budget costs in frames, and how it is shared.
#include "sim/trouble.hpp"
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
    const uint64_t before = world.account(0, 1).sent;
    send_one_at_a_time(world, 1, length, 200);
    assert_in_range(world.account(0, 1).sent - before, 0, 4);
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
  assert_in_range(world.network.granted_by(0), settings.unexpected_budget / 8, settings.unexpected_budget / 2);
  world.finish();
}

void a_sender_with_few_messages_waiting_resumes_whatever_others_have_sent(void**) {
  Settings settings;
  settings.unexpected_messages = 100;
  World world(3, {}, settings);
  for (const int sender : {1, 2}) {
    for (int count = 0; count < 100; ++count) world.send(sender, 0, {.tag = 1});
    world.settle();
  }
  const Sent& last = world.send(2, 0, {.tag = 2});
  world.settle();
  assert_int_equal(last.outcome, kPending);
  for (int count = 0; count < 60; ++count) world.receive(0, {.tag = 1, .source = 2});
  const Posted& wanted = world.receive(0, {.tag = 2});
  world.settle();
  assert_int_equal(wanted.outcome, 0);
  world.finish();
}

// Three senders flood one receiver, which takes messages in fits and starts.
void pauses_and_recalls_lose_nothing_on_failing_links(void**) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    situation = "seed " + std::to_string(seed);
    Dice dice(seed);
    const bool lossless = seed % 2 == 0;
    Settings settings;
    settings.unexpected_messages = 100;
    settings.unexpected_budget = 20000;
    settings.peer_deadline = std::chrono::seconds(2);
    World world(4, choose_weather(dice, {.lossless = lossless}), settings, seed);
    for (int turn = 0; turn < 3000; ++turn) {
      const bool receives = turn / 500 % 3 == 2;
      const size_t length = dice.pick<size_t>({8, 8, 500});
      world.send(1 + turn / 200 % 3, 0, {.length = length, .level = Level::kInject, .inject = true});
      for (int count = 0; receives && count < 3; ++count) world.receive(0, {.length = 500});
      if (!lossless && dice.below(400) == 0) world.network.cut();
      world.step(std::chrono::milliseconds(1));
    }
    const auto has_paused = [](const auto& entry) { return entry.second.count(wire::kPause) != 0; };
    SIM_CHECK(std::any_of(world.network.accounts.begin(), world.network.accounts.end(), has_paused));
    world.finish();
  }
}

}  // namespace
}  // namespace xfer::sim

int main() {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_steady_sender_is_seldom_sent_a_grant),
      cmocka_unit_test(peers_that_were_busy_in_turn_leave_half_the_budget),
      cmocka_unit_test(a_sender_with_few_messages_waiting_resumes_whatever_others_have_sent),
      cmocka_unit_test(pauses_and_recalls_lose_nothing_on_failing_links),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
