// What a receiver lends to its peers comes back: allowances, and the memory of unexpected messages.
#include <sys/resource.h>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/process.hpp"

namespace scenarios {
namespace {

// Peers that have each sent one message into a posted receive.
void gather_idlers(std::deque<Node>& idlers, const Node& lender, Node& receiver, size_t count, size_t size) {
  const fi_addr_t to = lender.insert(receiver.name());
  while (idlers.size() < count) {
    Node& idler = idlers.emplace_back(Options{.sibling = &lender});
    transfer(idler, to, receiver, size, 1);
    idler.polled = false;
  }
}

// The idlers do not answer, as if they were stopped.
void send_past_idlers(size_t count, size_t size) {
  set("PROGRESS_THREAD", "0");
  Node receiver;
  Node lender;
  std::deque<Node> idlers;
  gather_idlers(idlers, lender, receiver, count, size);
  lender.polled = false;
  Node newcomer;
  newcomer.send_and_wait(kKiB, newcomer.insert(receiver.name()), 2);
  receiver.receive_and_check(kKiB, 2);
}

SCENARIO(idle_peers_leave_room_in_the_budget, kAnyLink) {
  set("UNEXPECTED_BUDGET", "64k");
  send_past_idlers(10, 8);
}

SCENARIO(idle_peers_that_were_busy_leave_room_in_the_budget, kAnyLink) {
  set("UNEXPECTED_BUDGET", "128k");
  send_past_idlers(10, kEagerLimit);
}

SCENARIO(idle_peers_by_the_hundred_leave_room_in_the_default_budget, kShmOnly | kFullOnly) {
  rlimit descriptors{};
  CHECK_OK(getrlimit(RLIMIT_NOFILE, &descriptors));
  descriptors.rlim_cur = descriptors.rlim_max;
  CHECK_OK(setrlimit(RLIMIT_NOFILE, &descriptors));
  if (descriptors.rlim_max < 8000) skip("it needs 8000 descriptors");
  send_past_idlers(1100, kEagerLimit);
}

SCENARIO(idle_peers_give_their_allowances_back, kAnyLink) {
  constexpr size_t kMessages = 56;  // of the budget's 64 KiB
  set("UNEXPECTED_BUDGET", "64k");
  Node receiver;
  const Node lender;
  std::deque<Node> idlers;
  gather_idlers(idlers, lender, receiver, 4, 8);
  Node newcomer;
  const fi_addr_t to = newcomer.insert(receiver.name());
  Buffer source(kKiB, 2);
  bool all_were_held = false;
  for (Deadline deadline("the idle peers' allowances"); !all_were_held; deadline.pause()) {
    const uint64_t arrived = receiver.counts().messages_received;
    for (size_t count = 0; count < kMessages; ++count) newcomer.send(source, to, 2);
    receiver.await_arrivals(arrived + kMessages);
    all_were_held = receiver.counts().unexpected_bytes == kMessages * kKiB;
    for (size_t count = 0; count < kMessages; ++count) receiver.receive_and_check(kKiB, 2);
    newcomer.drain(kMessages);
  }
  idlers.front().polled = true;
  transfer(idlers.front(), 0, receiver, kKiB, 3);
}

SCENARIO(a_sender_that_met_a_spent_budget_hears_when_there_is_room, kAnyLink) {
  set("UNEXPECTED_BUDGET", "64k");
  Pair pair;
  std::deque<Buffer> sources;
  while (sources.size() < 8) pair.a.send(sources.emplace_back(16 * kKiB, 1), pair.to_b, 1);
  pair.b.await_arrivals(sources.size());
  for (size_t count = 0; count < sources.size(); ++count) pair.b.receive_and_check(16 * kKiB, 1);
  pair.a.drain(sources.size());
  poll_for(600);  // two sweeps
  pair.round_trip();
  pair.a.send_and_wait(16 * kKiB, pair.to_b, 2);
  pair.b.receive_and_check(16 * kKiB, 2);
}

SCENARIO(the_memory_of_a_flood_is_given_back, kShmOnly | kMeasuresMemory) {
  constexpr uint64_t kMessages = 500000;
  constexpr uint64_t kStraggler = kMessages / 2;
  Pair pair;
  pair.round_trip();
  const size_t before = status_bytes("VmRSS");
  const uint64_t arrived = pair.b.counts().messages_received;
  uint64_t word = 0;
  const Bytes bytes{reinterpret_cast<uint8_t*>(&word), sizeof word};
  for (word = 0; word < kMessages; ++word) {
    pair.a.inject(bytes, pair.to_b, word);
    if (word % 1000 == 999) pair.b.await_arrivals(arrived + word + 1);
  }
  CHECK_GE(status_bytes("VmRSS"), before + 64 * kMiB);

  // The queue swells too, since it is read only at the end.
  for (uint64_t tag = 0; tag < kMessages; ++tag) {
    if (tag == kStraggler) continue;
    pair.b.post(bytes, tag);
    CHECK_EQ(word, tag);
  }
  std::array<fi_cq_tagged_entry, 64> entries{};
  uint64_t completions = 0;
  for (ssize_t count = 0; (count = fi_cq_read(pair.b.cq, entries.data(), entries.size())) > 0;) completions += count;
  CHECK_EQ(completions, kMessages - 1);
  IDLE_UNTIL(status_bytes("VmRSS") < before + 6 * kMiB);
  pair.b.post(bytes, kStraggler);
  pair.b.done(bytes);
  CHECK_EQ(word, kStraggler);
  pair.transfer_unexpected(kSmall);
}

SCENARIO(past_the_limit_on_unexpected_messages_their_sender_waits, kAnyLink) {
  constexpr uint64_t kLimit = 100;
  // What may be on its way: two rings, a connection's credits, or TCP's window.
  const uint64_t in_flight = on_verbs() ? 500 : on_tcp() ? 4700 : 4200;
  const uint64_t messages = 2 * (kLimit + in_flight);
  const Warnings warnings;
  set("UNEXPECTED_MESSAGES", "100");
  set("PROGRESS_THREAD", "0");
  Pair pair;
  pair.round_trip();
  // The sender never polls, and the receiver keeps up with it.
  uint64_t word = 0;
  const Bytes bytes{reinterpret_cast<uint8_t*>(&word), sizeof word};
  for (word = 0; word < messages; ++word) {
    pair.a.inject(bytes, pair.to_b, 1);
    pair.b.poll();
  }
  poll_for(300);
  CHECK_GE(pair.b.counts().messages_received, kLimit);
  CHECK_LE(pair.b.counts().messages_received, kLimit + in_flight);

  Node other;
  transfer(other, other.insert(pair.b.name()), pair.b, kLarge, 2);
  for (uint64_t number = 0; number < messages; ++number) {
    pair.b.post(bytes, 1);
    pair.b.done(bytes);
    CHECK_EQ(word, number);
  }
  CHECK_EQ(occurrences(warnings.text(), "FI_XFER_UNEXPECTED_MESSAGES"), 1);
}

}  // namespace
}  // namespace scenarios
