// FI_EP_DGRAM: no receive, no delivery, and no error for an absent peer.
#include "fixture/log.hpp"
#include "fixture/process.hpp"

namespace scenarios {
namespace {

constexpr Options kDatagrams{.type = FI_EP_DGRAM, .counters = true};

SCENARIO(datagrams_reach_posted_receives_and_are_copied_at_the_call, kAlsoOnGpu) {
  Pair pair(kDatagrams);
  CHECK_EQ(pair.a.info->ep_attr->max_msg_size, kInjectSize);
  for (const size_t size : {kSmall, size_t{0}, size_t{3000}, kInjectSize}) {
    Buffer source(size, size);
    Buffer target(size);
    CHECK_OK(fi_recv(pair.b.ep, target.data(), size, nullptr, FI_ADDR_UNSPEC, target.data()));
    CHECK_OK(fi_senddata(pair.a.ep, source.data(), size, nullptr, 7, pair.to_b, source.data()));
    source.blank();
    pair.a.done(source);
    const Completion entry = pair.b.done(target);
    CHECK(entry.len == size && entry.data == 7 && entry.source == pair.to_a);
    target.check_holds(size);
  }
  Buffer too_long(kInjectSize + 1);
  CHECK_EQ(fi_send(pair.a.ep, too_long.data(), too_long.size(), nullptr, pair.to_b, nullptr), -FI_EMSGSIZE);
}

// Only the later of two datagrams, of which the earlier has come, reaches a receive.
void check_lost(Pair& pair, uint64_t arrivals) {
  Buffer target(kSmall);
  pair.b.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
  pair.a.send_and_wait(kSmall, pair.to_b, 2);
  CHECK_EQ(pair.b.done(target).tag, 2);
  CHECK_EQ(pair.b.counts().messages_received, arrivals);
}

SCENARIO(datagrams_with_no_receive_are_lost_at_a_read_that_finds_nothing, kAnyLink) {
  Pair pair(kDatagrams);
  pair.a.send_and_wait(kSmall, pair.to_b, 1);
  pair.b.await_arrivals(1);
  CHECK(!pair.b.poll());
  check_lost(pair, 2);
}

SCENARIO(datagrams_with_no_receive_are_lost_although_nobody_reads, kAnyLink) {
  Pair pair(kDatagrams);
  pair.b.polled = false;
  pair.a.send_and_wait(3000, pair.to_b, 1);
  pair.b.await_arrivals(1);
  IDLE_UNTIL(pair.b.counts().unexpected_bytes == 0);
  pair.b.polled = true;
  check_lost(pair, 2);
}

SCENARIO(datagrams_wait_for_a_program_that_is_still_reading_its_queue, kAnyLink) {
  Pair pair(kDatagrams);
  pair.b.polled = false;
  Buffer target(kSmall);
  pair.b.post(target, 1);
  for (const uint64_t seed : {1, 2}) pair.a.send_and_wait(kSmall, pair.to_b, seed);
  pair.b.await_arrivals(2);
  CHECK(pair.b.poll());
  pair.b.polled = true;
  pair.b.receive_and_check(kSmall, 2);
  pair.b.done(target);
}

// More than may wait for a peer.
void flood(Node& node, fi_addr_t to) {
  constexpr size_t kCount = 1500;
  const uint64_t before = fi_cntr_read(node.sent);
  Buffer source(kInjectSize, 1);
  for (size_t count = 0; count < kCount; ++count)
    CHECK_OK(node.sendmsg({.bytes = source, .peer = to}, FI_DELIVERY_COMPLETE));
  node.drain(kCount);
  CHECK_EQ(fi_cntr_read(node.sent) - before, kCount);
}

SCENARIO(datagrams_to_an_absent_peer_succeed, kNoTraffic) {
  set("PEER_DEADLINE", "200ms");
  const CapturedLog log;
  Node node(kDatagrams);
  const fi_addr_t absent = node.insert(Node(kDatagrams).name());
  flood(node, absent);
  POLL_UNTIL(node.counts().peer_failures != 0);
  node.check_quiet();
  CHECK_EQ(fi_cntr_readerr(node.sent), 0);
  CHECK(log.text().empty());

  set("PEER_DEADLINE", "0");  // closing would wait for ever, if it went by that
  Node patient(kDatagrams);
  const fi_addr_t gone = patient.insert(Node(kDatagrams).name());
  patient.send_and_wait(kSmall, gone, 1);
}

SCENARIO(datagrams_to_a_stopped_or_killed_peer_succeed, kAnyLink) {
  Process peer([](const Wire& wire) {
    Node node(kDatagrams);
    Buffer target(kSmall);
    node.post(target, 1);
    wire.meet(node);
    node.done(target);
    wire.signal();
    wire.await();
  });
  Node node(kDatagrams);
  const fi_addr_t to = peer.meet(node);
  node.send_and_wait(kSmall, to, 1);
  peer.await();
  peer.stop();
  flood(node, to);
  peer.kill();
  POLL_UNTIL(node.counts().peer_failures != 0);
  flood(node, to);
  CHECK_EQ(fi_cntr_readerr(node.sent), 0);
}

SCENARIO(datagram_endpoints_are_not_taken_for_reliable_ones, kNoTraffic) {
  Pair pair({}, kDatagrams);
  CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .context = context(0)}, 0));
  check_says(cause_of(pair.a, pair.a.failed(context(0), FI_EOPNOTSUPP)), "only one of the two is of type FI_EP_DGRAM");
}

}  // namespace
}  // namespace scenarios
