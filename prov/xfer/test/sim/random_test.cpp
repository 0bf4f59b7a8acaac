// Seeded random runs of several RDM endpoints, held against the model in world.cpp. An argument selects cases by name.
#include "session/lanes.hpp"
#include "sim/trouble.hpp"
#include "sim/world.hpp"

#include "cmocka.hpp"

namespace xfer::sim {
namespace {

constexpr size_t kLongest = 3 * kSmallestStripe;

class Run {
 public:
  Run(uint64_t seed, const Trouble& trouble)
      : dice_(seed),
        trouble_(trouble),
        count_(2 + static_cast<int>(dice_.below(3))),
        aliased_pairs_(dice_.chance(30) ? dice_.any() : 0),
        cut_chance_(trouble.cuts ? dice_.pick({1U, 5U, 25U}) : 0),
        receive_chance_(dice_.pick({20U, 50U, 70U})),
        world_{count_, choose_weather(dice_, trouble), choose_settings(dice_), dice_.any()} {
    world_.sessions_may_end = trouble.closes || trouble.kills;
    world_.registered_buffers = dice_.pick({0U, 20U, 60U});
  }

  World& world() { return world_; }

  void play() {
    const unsigned busy = dice_.pick({15U, 40U, 70U});
    const int burst_turn = !trouble_.bursts ? -1 : dice_.chance(60) ? 0 : static_cast<int>(dice_.below(300));
    for (int turn = 0; turn < 300; ++turn) {
      if (turn == burst_turn) burst(turn == 0);
      const int node = any_node();
      if (world_.is_gone(node) && dice_.chance(10)) world_.start(node);
      if (world_.is_usable(node) && dice_.chance(busy)) act(node);
      if (dice_.chance(cut_chance_)) cut_one(dice_, world_.network, any_node());
      if (world_.is_usable(node) && dice_.chance(1)) leave(node);
      if (dice_.chance(3)) world_.nodes[node].stopped = true;
      if (dice_.chance(20)) world_.nodes[node].stopped = false;
      world_.step(std::chrono::microseconds(dice_.pick({10, 500, 4000})));
    }
    for (Node& node : world_.nodes) node.stopped = false;
    world_.finish();
  }

 private:
  int any_node() { return static_cast<int>(dice_.below(count_)); }

  int any_other(int node) { return (node + 1 + static_cast<int>(dice_.below(count_ - 1))) % count_; }

  // Each pair keeps to one address, since nothing orders messages by two that are not yet known to be the same.
  [[nodiscard]] uint64_t pair_bit(int from, int to) const { return uint64_t{1} << (from * count_ + to); }
  [[nodiscard]] bool uses_alias(int from, int to) const { return (aliased_pairs_ & pair_bit(from, to)) != 0; }

  size_t any_length() {
    const size_t edge = dice_.pick<size_t>({64, 4096, 8192, 16384, 32768});
    return dice_.chance(25) ? edge - 1 + dice_.below(3)
                            : dice_.below(dice_.pick<size_t>({2, 80, 5000, 5000, 70000, kLongest}));
  }

  size_t any_pieces() { return dice_.chance(75) ? 1 : 1 + dice_.below(kIovLimit); }

  void act(int node) {
    if (!dice_.chance(receive_chance_)) return send(node);
    if (dice_.chance(85) || posted_.empty()) return receive(node);
    Posted& posted = *posted_[dice_.below(posted_.size())];
    if (!world_.is_usable(posted.at) || posted.life != world_.nodes[posted.at].life) return;
    if (posted.claimed) {
      world_.receive_claimed(posted);
    } else {
      world_.cancel(posted);
    }
  }

  void send(int from) {
    const int to = dice_.chance(90) ? any_other(from) : from;
    SendOptions options{.length = any_length(), .tagged = dice_.chance(70), .pieces = any_pieces()};
    options.tag = options.tagged ? dice_.below(4) : 0;
    options.level = dice_.pick({Level::kInject, Level::kTransmit, Level::kTransmit, Level::kDelivery, Level::kMatch});
    options.inject = options.length <= kInjectSize && dice_.chance(40);
    options.report = !options.inject || options.level != Level::kInject || dice_.chance(30);
    // Otherwise the model could not tell whose message a truncated receive has.
    options.has_data = world_.sessions_may_end || options.length > kShortPayload || dice_.chance(50);
    options.by_alias = uses_alias(from, to);
    world_.try_send(from, to, options);
  }

  void receive(int at) {
    ReceiveOptions options{.length = std::max(dice_.chance(70) ? kLongest : any_length(), kShortPayload),
                           .source = dice_.chance(50) ? kAnyone : any_node(),
                           .tagged = dice_.chance(70)};
    if (options.tagged) {
      options.tag = dice_.below(4);
      options.ignore = dice_.pick<uint64_t>({0, 0, 1, UINT64_MAX});
    }
    options.multi = !options.tagged && dice_.chance(25);
    options.pieces = options.multi ? 1 : any_pieces();
    const bool peeks = options.tagged && dice_.chance(15);
    posted_.push_back(peeks ? &world_.take(at, options, dice_.chance(40)) : &world_.receive(at, options));
  }

  // Injects to a stopped peer until -FI_EAGAIN, and goes on trying while the peer wakes or dies. An inject that is held
  // back polls, so the sender hears the news within that call: on first contact, perhaps that it has dialled an alias.
  void burst(bool first_contact) {
    constexpr size_t kMostQueued = kMaxQueuedInjectBytes / kInjectSize;
    const int from = any_node();
    const int to = any_other(from);
    if (!world_.is_usable(from) || !world_.is_usable(to)) return;
    if (first_contact && dice_.chance(75)) aliased_pairs_ |= pair_bit(from, to);
    const bool by_alias = uses_alias(from, to);
    const SendOptions inject{
        .length = kInjectSize, .level = Level::kInject, .inject = true, .report = false, .by_alias = by_alias};
    size_t accepted = 0;
    while (world_.try_send(from, to, inject) != nullptr) SIM_CHECK(++accepted < 3 * kMostQueued);
    SIM_CHECK(!first_contact || accepted == kMostQueued);

    world_.nodes[from].stopped = true;
    world_.nodes[to].stopped = false;
    if (trouble_.kills && dice_.chance(30)) world_.kill(to);
    for (int tries = 0; tries < 100; ++tries) {
      world_.step();
      // A send is never held back, so it would overtake an inject that had gone astray.
      if (world_.try_send(from, to, inject) != nullptr) world_.send(from, to, {.by_alias = by_alias});
    }
    world_.nodes[from].stopped = false;
  }

  void leave(int node) {
    if (trouble_.kills && dice_.chance(60)) {
      world_.kill(node);
    } else if (trouble_.closes) {
      world_.close(node);
    }
  }

  Dice dice_;
  Trouble trouble_;
  int count_;
  uint64_t aliased_pairs_;
  unsigned cut_chance_;
  unsigned receive_chance_;
  World world_;
  std::vector<Posted*> posted_;
};

void play(const Trouble& trouble) {
  uint64_t replayed = 0;
  uint64_t lane_transfers = 0;
  uint64_t agreed_closes = 0;
  const uint64_t seeds = for_each_seed(trouble.bursts ? 10 : 100, [&](uint64_t seed) {
    Run run(seed, trouble);
    run.play();
    lane_transfers += run.world().network.lane_transfers;
    for (const Node& node : run.world().nodes) {
      const fi_xfer_counts counts = node.endpoint != nullptr ? counts_of(node.endpoint) : fi_xfer_counts{};
      replayed += counts.replayed_frames;
      agreed_closes += counts.agreed_closes;
    }
  });
  if (trouble.cuts && seeds >= 100) assert_true(replayed > seeds);
  if (!trouble.lossless && seeds >= 100) assert_true(lane_transfers > seeds && agreed_closes > seeds);
}

void a_sound_lossy_link_loses_nothing(void**) { play({}); }
void a_lossless_link_loses_nothing(void**) { play({.lossless = true}); }
void failed_connections_lose_nothing(void**) { play({.cuts = true}); }
void closing_loses_nothing_that_was_sent(void**) { play({.cuts = true, .closes = true}); }
void closing_a_lossless_link_loses_nothing_that_was_sent(void**) { play({.lossless = true, .closes = true}); }
void every_operation_ends_when_peers_die(void**) { play({.cuts = true, .closes = true, .kills = true}); }
void every_operation_ends_when_local_peers_die(void**) { play({.lossless = true, .closes = true, .kills = true}); }
void injects_that_are_held_back_keep_their_order(void**) { play({.cuts = true, .bursts = true}); }
void injects_that_are_held_back_end_when_local_peers_die(void**) {
  play({.lossless = true, .closes = true, .kills = true, .bursts = true});
}

// Everyone talks to one hub and to a neighbour, while connections fail. XFER_SIM_PEERS sets how many they are.
void a_crowd_loses_nothing(void**) {
  const int count = static_cast<int>(number_in("XFER_SIM_PEERS", 1000));
  const uint64_t seed = number_in("XFER_SIM_SEED", 1);
  situation = "XFER_SIM_SEED=" + std::to_string(seed);
  Dice dice(seed);
  World world(count + 1, {.pace = 80, .stray_receipts = 10, .silent_failures = 50, .nics = 2}, {}, seed);
  for (int round = 0; round < 2; ++round) {
    for (int node = 1; node <= count; ++node) {
      for (const auto& [from, to] : {std::pair{node, 0}, {0, node}, {node, node % count + 1}}) {
        const auto length = dice.pick<size_t>({8, 8, 8, 3000, 3000, 20000, 70000});
        world.send(from, to, {.length = length});
        world.receive(to, {.length = 70000, .source = from});
      }
    }
    for (int step = 0; step < 5; ++step) world.step();
    world.network.cut();
  }
  world.finish();
  assert_int_equal(world.counts(0).sessions, count);
  assert_int_equal(world.counts(0).messages_received, 2 * count);
  assert_true(world.counts(0).reconnects > static_cast<uint64_t>(count) / 4);
}

}  // namespace
}  // namespace xfer::sim

int main(int count, char** arguments) {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(a_sound_lossy_link_loses_nothing),
      cmocka_unit_test(a_lossless_link_loses_nothing),
      cmocka_unit_test(failed_connections_lose_nothing),
      cmocka_unit_test(closing_loses_nothing_that_was_sent),
      cmocka_unit_test(closing_a_lossless_link_loses_nothing_that_was_sent),
      cmocka_unit_test(every_operation_ends_when_peers_die),
      cmocka_unit_test(every_operation_ends_when_local_peers_die),
      cmocka_unit_test(injects_that_are_held_back_keep_their_order),
      cmocka_unit_test(injects_that_are_held_back_end_when_local_peers_die),
      cmocka_unit_test(a_crowd_loses_nothing),
  };
  if (count > 1) cmocka_set_test_filter(arguments[1]);
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
