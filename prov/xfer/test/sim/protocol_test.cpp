// Within a session: tiers, completion levels, the budget, and frames that break the protocol.
#include "sim/world.hpp"

#include "cmocka.hpp"

namespace xfer::sim {
namespace {

constexpr std::array<Weather, 2> kBothLinks{{{.lossless = false}, {.lossless = true}}};

void each_length_takes_its_tier(void**) {
  for (const size_t length : {0, 64, 65, 8192, 8193, 32768, 32769, 500000}) {
    for (const unsigned refused : {0, 100}) {
      World world(2, {.refused_transfers = refused});
      world.send(0, 1, {.length = length});
      world.finish();
      const bool rendezvous = length > world.settings.eager_limit;
      assert_int_equal(world.counts(0).rendezvous_sends, rendezvous ? 1 : 0);
      assert_int_equal(world.counts(0).inline_sends + world.counts(0).eager_sends, rendezvous ? 0 : 1);
      assert_int_equal(world.counts(1).direct_bytes, rendezvous && refused == 0 ? length : 0);
      assert_int_equal(world.counts(1).copied_bytes, rendezvous && refused != 0 ? length : 0);
    }
  }
}

void each_level_completes_when_it_may_and_no_sooner(void**) {
  World world(2, {});
  world.send(0, 1, {.tag = 9});
  world.run();
  world.nodes[1].stopped = true;
  const Sent& inject = world.send(0, 1, {.level = Level::kInject});
  const Sent& transmit = world.send(0, 1, {.level = Level::kTransmit});
  const Sent& delivery = world.send(0, 1, {.level = Level::kDelivery});
  const Sent& match = world.send(0, 1, {.tag = 1, .level = Level::kMatch});
  assert_int_equal(inject.outcome, 0);
  assert_int_equal(transmit.outcome, kPending);
  world.settle();
  assert_int_equal(transmit.outcome, 0);
  assert_int_equal(delivery.outcome, kPending);
  world.nodes[1].stopped = false;
  world.settle();
  assert_int_equal(delivery.outcome, 0);
  assert_int_equal(match.outcome, kPending);
  world.receive(1, {.tag = 1});
  world.run();
  assert_int_equal(match.outcome, 0);
  world.finish();
}

void a_flood_stays_within_the_budget_and_a_late_tag_still_matches(void**) {
  Settings settings;
  settings.unexpected_budget = 300000;
  for (const Weather& weather : kBothLinks) {
    World world(5, weather, settings);
    for (size_t round = 0; round < 200; ++round) {
      for (int from = 1; from < 5; ++from) {
        const bool inject = round % 2 == 0;
        world.send(from, 0, {.length = inject ? 1000 + round : 100 * round, .inject = inject});
      }
      world.step();
    }
    const Sent& late = world.send(1, 0, {.length = 20000, .tag = 1});
    const Sent& envelope = world.send(1, 0, {.length = kShortPayload, .tag = 2});
    world.settle();
    assert_in_range(world.counts(0).unexpected_bytes, settings.unexpected_budget / 2, settings.unexpected_budget);
    assert_int_equal(world.counts(0).unexpected_messages, 802);
    const Account& sender = world.account(1, 0);
    assert_int_equal(sender.count(wire::kEager) + sender.count(wire::kEagerFirst) + sender.count(wire::kOffer), 202);
    assert_int_equal(late.outcome, kPending);
    assert_int_equal(envelope.outcome, 0);
    world.receive(0, {.length = 20000, .tag = 1});
    world.run();
    assert_int_equal(late.outcome, 0);
    world.finish();

    // Once there is room again, at most the offer that finds this out is not eager.
    const uint64_t offers = world.counts(1).rendezvous_sends;
    for (int count = 0; count < 10; ++count) {
      world.send(1, 0, {.length = 4000});
      world.run();
    }
    assert_in_range(world.counts(1).rendezvous_sends, offers, offers + 1);
  }
}

// Node 0 has work of every kind under way with node 1, whose frames are forged, and with node 2, a bystander.
struct Victim {
  explicit Victim(const Weather& weather) : world(3, weather) {
    world.sessions_may_end = true;
    for (const int other : {1, 2}) {
      offered[other] = &world.send(0, other, {.length = kLength});
      world.send(other, 0, {.length = kLength, .tag = 1});
      world.run();
      world.nodes[other].stopped = true;
      pulled[other] = &world.receive(0, {.length = kLength, .tag = 1, .source = other});
      directed[other] = &world.receive(0, {.tag = 2, .source = other});
      world.run();
      offer[other] = world.account(0, other).latest<wire::Offer>(wire::kOffer).offer;
      pull[other] = world.account(0, other).latest<wire::Request>(wire::kRequest).pull;
    }
  }

  void hear(const std::vector<Frame>& frames) {
    for (const Frame& frame : frames) world.end(0, 1).forge(frame);
    world.run();
  }

  void check_bystander() {
    world.nodes[2].stopped = false;
    const Posted& posted = world.receive(2, {.length = kLength});
    world.send(2, 0, {.tag = 2});
    world.run();
    assert_int_equal(posted.outcome, 0);
    assert_int_equal(directed[2]->outcome, 0);
    assert_int_equal(offered[2]->outcome, 0);
    assert_int_equal(pulled[2]->outcome, 0);
    assert_int_equal(world.counts(2).sessions, 1);
    assert_int_equal(world.counts(2).reconnects + world.counts(2).peer_failures, 0);
  }

  static constexpr uint64_t kLength = 40000;
  World world;
  std::array<const Sent*, 3> offered{};
  std::array<const Posted*, 3> pulled{};
  std::array<const Posted*, 3> directed{};
  std::array<uint64_t, 3> offer{};
  std::array<uint64_t, 3> pull{};
};

std::vector<std::pair<const char*, std::vector<Frame>>> violations(const Victim& victim) {
  using namespace wire;
  constexpr uint64_t kLength = Victim::kLength;
  constexpr uint64_t kSeven = 7;
  const uint64_t offer = victim.offer[1];
  const uint64_t pull = victim.pull[1];
  const Frame want = frame_of(kWant, 0, 0, uint64_t{100000});
  const Frame first = frame_of(kEagerFirst, 0, 8000, uint64_t{9000});
  const Frame inject = frame_of(kOffer, kInjected, 0, Offer{100, 7, {}});
  return {
      {"type 0", {frame_of(0, 0, 64)}},
      {"type 255", {frame_of(255, 0, 64)}},
      {"a second hello", {frame_of(kHello, 0, sizeof(Greeting))}},
      {"a second welcome", {frame_of(kWelcome, 0, sizeof(Greeting))}},
      {"eager without its tag", {frame_of(kEager, kTagged, 7)}},
      {"eager without its data", {frame_of(kEager, kTagged | kHasData, 15)}},
      {"eager past the allowance", {frame_of(kEager, 0, 8193)}},
      {"closing, but no inject", {frame_of(kEager, kClosing, 8193)}},
      {"first without a length", {frame_of(kEagerFirst, 0, 7)}},
      {"first that fits a frame", {frame_of(kEagerFirst, 0, 8, uint64_t{100})}},
      {"first past the allowance", {want, frame_of(kEagerFirst, 0, 8, UINT64_MAX)}},
      {"first inside another", {want, first, first}},
      {"more of nothing", {frame_of(kEagerMore, 0, 1)}},
      {"more than announced", {want, first, frame_of(kEagerMore, 0, 1001)}},
      {"short offer", {frame_of(kOffer, 0, sizeof(Offer) - 1)}},
      {"endless offer", {frame_of(kOffer, 0, 0, Offer{UINT64_MAX, 7, {}})}},
      {"extent past its offer", {frame_of(kOffer, 0, 0, Offer{100, 7, {0, 0, 101}})}},
      {"long inject", {frame_of(kOffer, kInjected, 0, Offer{kInjectSize + 1, 7, {}})}},
      {"exposed inject", {frame_of(kOffer, kInjected, 0, Offer{100, 7, {0, 0, 100}})}},
      {"one inject twice", {inject, inject}},
      {"short request", {frame_of(kRequest, 0, sizeof(Request) - 1)}},
      {"request for no offer", {frame_of(kRequest, 0, 0, Request{0, 1, 0, 1, 0})}},
      {"request for another's offer", {frame_of(kRequest, 0, 0, Request{victim.offer[2], 1, 0, 1, 0})}},
      {"request past the end", {frame_of(kRequest, 0, 0, Request{offer, 1, 0, kLength + 1, 0})}},
      {"request that runs backwards", {frame_of(kRequest, 0, 0, Request{offer, 1, 9, 8, 0})}},
      {"short window", {frame_of(kWindow, 0, sizeof(Window) - 1)}},
      {"window for no pull", {frame_of(kWindow, 0, 0, Window{pull + (uint64_t{1} << 32), {}})}},
      {"window for another's pull", {frame_of(kWindow, 0, 0, Window{victim.pull[2], {}})}},
      {"short data", {frame_of(kData, 0, 7)}},
      {"data for another's pull", {frame_of(kData, 0, 8, victim.pull[2])}},
      {"data past the end", std::vector(5, frame_of(kData, 0, 8192, pull))},
      {"short done", {frame_of(kDone, 0, 7)}},
      {"done for another's offer", {frame_of(kDone, 0, 0, victim.offer[2])}},
      {"done twice", std::vector(2, frame_of(kDone, 0, 0, offer))},
      {"short handover", {frame_of(kHandover, 0, 7)}},
      {"handover of another length", {inject, frame_of(kHandover, 0, 101, kSeven)}},
      {"short ack", {frame_of(kAck, 0, 7)}},
      {"ack of the future", {frame_of(kAck, 0, 0, uint64_t{1000})}},
      {"short want", {frame_of(kWant, 0, 7)}},
      {"short grant", {frame_of(kGrant, 0, 15)}},
      {"short goodbye", {frame_of(kGoodbye, 0, 7)}},
      {"goodbye from the future", {frame_of(kGoodbye, 0, 0, uint64_t{1000})}},
  };
}

void a_malformed_frame_ends_that_session_only(void**) {
  for (Weather weather : kBothLinks) {
    weather.refused_transfers = 100;
    for (size_t index = 0;; ++index) {
      Victim victim(weather);
      const auto cases = violations(victim);
      if (index == cases.size()) break;
      const auto& [name, frames] = cases[index];
      situation = name;
      victim.hear({frames.begin(), frames.end() - 1});
      SIM_CHECK(victim.directed[1]->outcome == kPending);
      victim.hear({frames.back()});
      SIM_CHECK(victim.directed[1]->outcome == FI_EIO);
      SIM_CHECK(victim.world.counts(0).peer_failures == 1);
      victim.check_bystander();
      victim.world.nodes[1].stopped = false;
      victim.world.settle();
      victim.world.kill(1);
      victim.world.finish();
    }
  }
}

// Fields are drawn from values that mean something to the victim, so that frames get past the first checks.
void random_frames_harm_no_other_session(void**) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    situation = "seed " + std::to_string(seed);
    Dice dice(seed);
    Victim victim({.lossless = dice.chance(50), .refused_transfers = 100});
    victim.world.receive(0, {.length = 100, .source = 1, .tagged = false});
    for (int count = 0; count < 20 && victim.world.network.open_end(0, 1) != nullptr; ++count) {
      const size_t size = dice.pick<size_t>({8, 16, 32, 40, 40, 56, 108, 8200});
      Frame frame = frame_of(wire::kEager + dice.below(14), dice.chance(50) ? 0 : dice.below(256), size);
      for (size_t offset = sizeof(FrameHeader); offset < std::min<size_t>(size + 1, 64); offset += 8) {
        store(&frame[offset], dice.pick<uint64_t>({0, 0, 0, 1, 100, 9000, Victim::kLength, UINT64_MAX, victim.offer[1],
                                                   victim.pull[1], victim.offer[2], victim.pull[2]}));
      }
      victim.hear({frame});
    }
    victim.check_bystander();
  }
}

// Makes a connection to node 0 whose first frame is `frame`, and returns the victim's end of it.
End& greet(World& world, const Frame& frame) {
  End& end = world.network.intrude(0);
  world.run();
  end.forge(frame);
  world.run();
  return end;
}

void a_malformed_greeting_ends_that_connection_only(void**) {
  wire::Greeting sound{};
  sound.session = sound.incarnation = sound.dial = 1;
  sound.name = name_of(1);
  sound.dialled = name_of(0);
  const auto hello = [&](auto change) {
    wire::Greeting greeting = sound;
    change(greeting);
    return frame_of(wire::kHello, 0, 0, greeting);
  };
  const std::vector<Frame> closed{
      frame_of(wire::kEager, 0, 8),
      frame_of(wire::kWelcome, 0, 0, sound),
      frame_of(wire::kHello, 0, sizeof sound - 1),
      hello([](auto& greeting) { greeting.name = {}; }),
      hello([](auto& greeting) { greeting.session = 0; }),
      hello([](auto& greeting) { greeting.received = 1; }),
      hello([](auto& greeting) { greeting.address_count = 1; }),
  };
  const std::vector<Frame> refused{
      hello([](auto& greeting) { greeting.auth_key_size = 255; }),
      hello([](auto& greeting) { greeting.required_features = 1U << 31; }),
      hello([](auto& greeting) { greeting.resumes = 1; }),
  };
  World world(3, {});
  world.sessions_may_end = true;
  world.send(2, 0);
  for (const Frame& frame : closed) assert_true(greet(world, frame).is_gone());
  for (const Frame& frame : refused) assert_false(greet(world, frame).is_gone());
  assert_int_equal(world.counts(0).sessions, 1);
  assert_non_null(world.network.open_end(0, 2));
  greet(world, frame_of(wire::kHello, 0, 40, sound));
  assert_non_null(world.network.open_end(0, 1));
  assert_int_equal(world.counts(0).sessions, 2);
}

void a_malformed_welcome_fails_the_first_contact(void**) {
  for (size_t index = 0; index < 6; ++index) {
    World world(2, {});
    world.sessions_may_end = true;
    world.nodes[1].stopped = true;
    const Sent& sent = world.send(0, 1);
    world.run();
    wire::Greeting welcome{};
    welcome.session = world.network.ends.front().tap().ours->session + (index == 0 ? 1 : 0);
    welcome.received = index == 1 ? 1 : 0;
    welcome.required_features = index == 2 ? 1U << 31 : 0;
    welcome.verdict = index == 3 ? wire::kAlias : static_cast<wire::Verdict>(index == 4 ? 99 : 0);
    world.network.ends.front().forge(frame_of(index == 5 ? wire::kEager : wire::kWelcome, 0, 0, welcome));
    world.run();
    assert_int_equal(sent.outcome, FI_EIO);
  }
}

}  // namespace
}  // namespace xfer::sim

int main() {
  using namespace xfer::sim;
  const CMUnitTest tests[] = {
      cmocka_unit_test(each_length_takes_its_tier),
      cmocka_unit_test(each_level_completes_when_it_may_and_no_sooner),
      cmocka_unit_test(a_flood_stays_within_the_budget_and_a_late_tag_still_matches),
      cmocka_unit_test(a_malformed_frame_ends_that_session_only),
      cmocka_unit_test(random_frames_harm_no_other_session),
      cmocka_unit_test(a_malformed_greeting_ends_that_connection_only),
      cmocka_unit_test(a_malformed_welcome_fails_the_first_contact),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
