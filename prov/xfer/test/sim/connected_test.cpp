// Seeded random runs of listeners and connected endpoints, held against the model in connected_world.cpp.
#include "sim/connected_world.hpp"
#include "sim/trouble.hpp"

#include "cmocka.hpp"

namespace xfer::sim {
namespace {

using State = Party::State;

class Run {
 public:
  Run(uint64_t seed, const Trouble& trouble)
      : dice_(seed),
        trouble_(trouble),
        count_(2 + static_cast<int>(dice_.below(2))),
        world_{count_, choose_weather(dice_, trouble), choose_settings(dice_), dice_.any()} {
    world_.parties_may_leave = trouble.closes || trouble.kills;
  }

  // Returns how many callers were connected.
  uint64_t play() {
    const unsigned cuts = trouble_.cuts ? dice_.pick({1U, 5U, 25U}) : 0;
    world_.listen(0);
    if (dice_.chance(80)) world_.listen(1);
    for (int turn = 0; turn < 400; ++turn) {
      const int node = any_node();
      if (turn == 0 || dice_.chance(2))
        world_.connect(node, dice_.chance(90) ? dice_.below(2) : any_node(), dice_.chance(30));
      if (dice_.chance(30)) answer(world_.calls[dice_.below(world_.calls.size())]);
      if (dice_.chance(70)) act(*world_.parties[dice_.below(world_.parties.size())]);
      if (dice_.chance(cuts)) cut_one(dice_, world_.network, node);
      if (trouble_.closes) come_or_go(node);
      if (dice_.chance(3)) world_.hosts[node].stopped = true;
      if (dice_.chance(20)) world_.hosts[node].stopped = false;
      world_.step(std::chrono::microseconds(dice_.pick({10, 500, 4000})));
    }
    world_.finish();
    return std::ranges::count_if(world_.calls, [](const Call& call) { return call.caller->was_connected; });
  }

 private:
  int any_node() { return static_cast<int>(dice_.below(count_)); }

  void answer(Call& call) {
    if (call.request == nullptr) return;
    if (dice_.chance(20)) return world_.reject(call);
    Party& taker = world_.take(call);
    if (dice_.chance(60)) world_.accept(taker);
  }

  void act(Party& party) {
    if (!party.is_usable()) return;
    if (trouble_.closes && dice_.chance(2)) return dice_.chance(50) ? world_.shut_down(party) : world_.close(party);
    if (party.state == State::kIntroduced && dice_.chance(30)) return world_.accept(party);
    if (dice_.chance(party.state == State::kConnected ? 45 : 10)) return world_.receive(party);
    SendOptions options{
        .length = dice_.below(dice_.pick<size_t>({80, 80, 5000, 40000, ConnectedWorld::kLongest})),
        .level = dice_.pick({Level::kInject, Level::kTransmit, Level::kTransmit, Level::kDelivery, Level::kMatch}),
        .pieces = dice_.pick<size_t>({1, 1, 1, 3})};
    options.inject = options.length <= kInjectSize && dice_.chance(40);
    options.report = !options.inject || options.level != Level::kInject || dice_.chance(30);
    world_.send(party, options);
  }

  void come_or_go(int node) {
    const Host& host = world_.hosts[node];
    if (host.listener == nullptr && !host.closing_listener && dice_.chance(10)) world_.listen(node);
    if (host.listener != nullptr && dice_.below(200) == 0) world_.close_listener(node);
    if (trouble_.kills && dice_.below(200) == 0) world_.kill(node);
  }

  Dice dice_;
  Trouble trouble_;
  int count_;
  ConnectedWorld world_;
};

void play(const Trouble& trouble) {
  uint64_t connected = 0;
  const uint64_t seeds = for_each_seed(30, [&](uint64_t seed) { connected += Run(seed, trouble).play(); });
  if (seeds >= 30) assert_true(connected > seeds);
}

void calls_are_answered_when_connections_fail(void**) { play({.cuts = true}); }
void calls_are_answered_on_a_lossless_link(void**) { play({.lossless = true}); }
void leaving_loses_nothing_that_was_sent(void**) { play({.cuts = true, .closes = true}); }
void leaving_a_lossless_link_loses_nothing_that_was_sent(void**) { play({.lossless = true, .closes = true}); }
void every_call_and_operation_ends_when_peers_die(void**) { play({.cuts = true, .closes = true, .kills = true}); }
void every_call_and_operation_ends_when_local_peers_die(void**) {
  play({.lossless = true, .closes = true, .kills = true});
}

void a_call_ends_when_the_host_that_owes_the_answer_falls_silent(void**) {
  for (const bool taken : {false, true}) {
    situation = taken ? "taken" : "heard";
    ConnectedWorld world(2, {.silent_failures = 100});
    world.parties_may_leave = true;
    world.listen(0);
    Call& call = world.connect(1, 0);
    world.settle();
    if (taken) world.take(call);
    world.settle();
    world.kill(0);
    world.settle();
    assert_true(call.caller->state == State::kEnded);
  }
}

// An inject that is held back polls, so the sender hears of the death within that call.
void an_inject_that_is_held_back_is_refused_once_the_peer_has_died(void**) {
  constexpr SendOptions kInject{.length = kInjectSize, .level = Level::kInject, .inject = true, .report = false};
  for_each_seed(12, [&](uint64_t seed) {
    Dice dice(seed);
    ConnectedWorld world(2, choose_weather(dice, {.lossless = seed % 2 == 0}), choose_settings(dice), dice.any());
    world.parties_may_leave = true;
    world.listen(0);
    Call& call = world.connect(1, 0, dice.chance(50));
    world.settle();
    SIM_CHECK(call.request != nullptr);
    world.accept(world.take(call));
    world.settle();
    Party& sender = dice.chance(50) ? *call.caller : *call.taker;
    while (world.send(sender, kInject) == 0) SIM_CHECK(sender.sends.size() < 2 * kMaxQueuedInjectBytes / kInjectSize);
    SIM_CHECK(sender.sends.size() >= kMaxQueuedInjectBytes / kInjectSize);

    world.kill(sender.other()->node);
    world.hosts[sender.node].stopped = true;
    for (int tries = 0; sender.state == State::kConnected; ++tries) {
      SIM_CHECK(tries < 10000);
      world.step(std::chrono::milliseconds(1));
      const ssize_t result = world.send(sender, kInject);
      SIM_CHECK(result != 0 || sender.state == State::kConnected);
    }
    world.finish();
  });
}

}  // namespace
}  // namespace xfer::sim

int main() {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(calls_are_answered_when_connections_fail),
      cmocka_unit_test(calls_are_answered_on_a_lossless_link),
      cmocka_unit_test(leaving_loses_nothing_that_was_sent),
      cmocka_unit_test(leaving_a_lossless_link_loses_nothing_that_was_sent),
      cmocka_unit_test(every_call_and_operation_ends_when_peers_die),
      cmocka_unit_test(every_call_and_operation_ends_when_local_peers_die),
      cmocka_unit_test(a_call_ends_when_the_host_that_owes_the_answer_falls_silent),
      cmocka_unit_test(an_inject_that_is_held_back_is_refused_once_the_peer_has_died),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
