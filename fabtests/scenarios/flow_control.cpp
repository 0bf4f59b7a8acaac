// Senders that outrun their receivers.
#include <vector>

#include "fixture/node.hpp"

namespace scenarios {
namespace {

SCENARIO(nic_a_flood_waits_for_a_receiver_that_is_not_looking, kNoRnr) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  pair.round_trip();
  pair.b.polled = false;
  constexpr uint64_t kCount = 2000;
  const auto size_of = [](uint64_t index) { return index % 16 == 0 ? kTierSizes[2] : kSmall; };
  std::vector<Buffer> sources;
  for (uint64_t i = 0; i < kCount; ++i) pair.a.send(sources.emplace_back(size_of(i), i), pair.to_b, i);
  poll_for(100);
  pair.b.polled = true;
  for (uint64_t i = 0; i < kCount; ++i) {
    Buffer target(size_of(i));
    pair.b.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
    CHECK_EQ(pair.b.done(target).tag, i);
    target.check_holds(i);
  }
  pair.a.drain(kCount);
}

// Credits must come back although neither side has any to spare.
SCENARIO(nic_floods_in_both_directions, kNoRnr) {
  Pair pair;
  constexpr uint64_t kCount = 1000;
  Buffer source(200, 1);
  for (uint64_t i = 0; i < kCount; ++i) {
    pair.a.inject(source, pair.to_b, 1);
    pair.b.inject(source, pair.to_a, 1);
  }
  for (uint64_t i = 0; i < kCount; ++i) {
    pair.a.receive_and_check(source.size(), 1);
    pair.b.receive_and_check(source.size(), 1);
  }
}

SCENARIO(nic_many_senders_share_one_receiver, kNoRnr) {
  set("PROGRESS_THREAD", "0");
  Node receiver;
  std::deque<Node> senders(6);
  constexpr uint64_t kEach = 300;
  std::vector<fi_addr_t> from;
  for (Node& sender : senders) {
    from.push_back(receiver.insert(sender.name()));
    transfer(sender, sender.insert(receiver.name()), receiver, 0, 0);
  }
  receiver.polled = false;
  Buffer source(100);
  for (uint64_t i = 0; i < kEach; ++i) {
    source.refill(i);
    for (const Node& sender : senders) sender.inject(source, 0, i);
  }
  poll_for(100);
  receiver.polled = true;

  std::vector<uint64_t> next(senders.size());
  for (uint64_t i = 0; i < kEach * senders.size(); ++i) {
    Buffer target(source.size());
    receiver.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
    const Completion entry = receiver.done(target);
    CHECK_EQ(entry.tag, next.at(entry.source)++);
    target.check_holds(entry.tag);
  }
}

SCENARIO(hundreds_of_large_sends_await_their_matches, kNoRnr) {
  Pair pair;
  constexpr uint64_t kCount = 300;
  constexpr size_t kSize = kEagerLimit + 1;
  Buffer source(kSize, 1);
  std::vector<Buffer> targets(kCount, Buffer(kSize));
  for (uint64_t i = 0; i < kCount; ++i) pair.a.send(source, pair.to_b, i);
  pair.b.await_arrivals(kCount);
  pair.a.check_quiet();
  for (uint64_t i = kCount; i-- > 0;) pair.b.post(targets[i], i);
  pair.b.drain(kCount);
  pair.a.drain(kCount);
  for (const Buffer& target : targets) target.check_holds(1);
}

constexpr size_t kBudget = 256 * kKiB;

SCENARIO(past_the_unexpected_budget_sends_stay_incomplete, kNoRnr) {
  set("UNEXPECTED_BUDGET", "256k");
  Pair pair;
  constexpr uint64_t kCount = 100;
  constexpr size_t kSize = 16 * kKiB;
  for (int round = 0; round < 2; ++round) {
    const Note note("round", round);
    const uint64_t arrived = pair.b.counts().messages_received;
    std::vector<Buffer> sources;
    for (uint64_t i = 0; i < kCount; ++i) pair.a.send(sources.emplace_back(kSize, i), pair.to_b, i);
    pair.b.await_arrivals(arrived + kCount);
    pair.round_trip();
    CHECK_GE(pair.b.counts().unexpected_bytes, kSize);
    CHECK_LE(pair.b.counts().unexpected_bytes, kBudget);
    CHECK_LE(pair.a.completions.size(), kBudget / kSize);

    // A short message still gets through, and the last tag can match first.
    pair.a.send_and_wait(64, pair.to_b, kCount);
    for (uint64_t i = kCount; i-- > 0;) pair.b.receive_and_check(kSize, i);
    pair.b.receive_and_check(64, kCount);
    pair.a.drain(kCount);
    pair.transfer(kSize);  // by which the sender learns that there is room again
    pair.round_trip();
    CHECK_EQ(pair.b.counts().unexpected_bytes, 0);
  }
}

SCENARIO(the_unexpected_budget_covers_all_peers_together, kNoRnr) {
  set("UNEXPECTED_BUDGET", "256k");
  Node receiver;
  std::deque<Node> senders(4);
  constexpr uint64_t kEach = 30;
  Buffer source(16 * kKiB, 1);
  for (const Node& sender : senders) {
    const fi_addr_t to_receiver = sender.insert(receiver.name());
    for (uint64_t i = 0; i < kEach; ++i) sender.send(source, to_receiver, 1);
  }
  receiver.await_arrivals(kEach * senders.size());
  CHECK_LE(receiver.counts().unexpected_bytes, kBudget);
  for (uint64_t i = 0; i < kEach * senders.size(); ++i) receiver.receive_and_check(source.size(), 1);
  for (Node& sender : senders) sender.drain(kEach);
}

constexpr uint64_t kInjectsBeforeEagain = 4 * kMiB / kInjectSize;

SCENARIO(injects_that_await_a_match_are_never_refused, kNoRnr) {
  set("UNEXPECTED_BUDGET", "256k");
  Pair pair;
  constexpr uint64_t kCount = kInjectsBeforeEagain * 3 / 2;
  Buffer source(kInjectSize);
  for (uint64_t i = 0; i < kCount; ++i) {
    source.refill(i);
    pair.a.inject(source, pair.to_b, i);
    if (i % 128 == 0) pair.b.await_arrivals(i + 1);
  }
  source.blank();
  pair.b.await_arrivals(kCount);
  CHECK_LE(pair.b.counts().unexpected_bytes, kBudget);

  std::vector<Buffer> targets(kCount, Buffer(kInjectSize));
  for (uint64_t i = kCount; i-- > 0;) pair.b.post(targets[i], i);
  pair.b.drain(kCount);
  for (uint64_t i = 0; i < kCount; ++i) targets[i].check_holds(i);
}

SCENARIO(injects_are_refused_only_until_polling_clears_them, kNoRnr) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  Buffer source(kInjectSize);
  uint64_t accepted = 0;
  const auto inject = [&] {
    source.refill(accepted);
    const ssize_t result = fi_tinject(pair.a.ep, source.data(), source.size(), pair.to_b, accepted);
    if (result != 0) CHECK_EQ(result, -FI_EAGAIN);
    accepted += result == 0 ? 1 : 0;
    return result == 0;
  };
  while (inject()) CHECK_LE(accepted, 2 * kInjectsBeforeEagain);
  CHECK_GE(accepted, kInjectsBeforeEagain);
  POLL_UNTIL(inject());
  for (uint64_t i = 0; i < accepted; ++i) pair.b.receive_and_check(kInjectSize, i);
  CHECK_EQ(pair.b.counts().messages_received, accepted);
}

}  // namespace
}  // namespace scenarios
