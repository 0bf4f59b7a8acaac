// Peers that arrive late, dial at once, close, stop, die and come back.
#include <arpa/inet.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <string>
#include <vector>

#include "fixture/process.hpp"

namespace scenarios {
namespace {

// Options that give a node a name that another has had.
class Successor {
 public:
  explicit Successor(const Address& name)
      : host_(inet_ntoa(name.v4.sin_addr)), port_(std::to_string(ntohs(name.v4.sin_port))) {}
  [[nodiscard]] Options options() const { return {.host = host_.c_str(), .port = port_.c_str()}; }

 private:
  std::string host_;
  std::string port_;
};

SCENARIO(nic_crossed_dials_make_one_session, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  uint64_t crossed = 0;
  for (int round = 0; round < 4; ++round) {
    Pair pair;
    std::vector<Buffer> sources;
    for (const size_t size : kTierSizes) {
      Buffer& source = sources.emplace_back(size, 1);
      pair.a.send(source, pair.to_b, 1);
      pair.b.send(source, pair.to_a, 1);
    }
    for (const size_t size : kTierSizes) {
      pair.a.receive_and_check(size, 1, pair.to_b);
      pair.b.receive_and_check(size, 1, pair.to_a);
    }
    pair.a.drain(sources.size());
    pair.b.drain(sources.size());
    pair.round_trip();
    for (const fi_xfer_counts& counts : {pair.a.counts(), pair.b.counts()}) {
      CHECK_EQ(counts.sessions, 1);
      CHECK_EQ(counts.messages_received, sources.size() + 1);
      CHECK_EQ(counts.peer_failures + counts.reconnects, 0);
      crossed += counts.crossed_dials;
    }
  }
  CHECK_GE(crossed, 1);
}

SCENARIO(a_first_contact_waits_for_a_peer_that_starts_late, kAnyLink) {
  set("PEER_DEADLINE", "0");
  Node node;
  const Address name = Node().name();
  Buffer source(kLarge, 1);
  node.send(source, node.insert(name), 1);
  poll_for(100);
  node.check_quiet();
  Node late(Successor(name).options());
  late.receive_and_check(kLarge, 1);
  node.done(source);
}

SCENARIO(a_first_contact_fails_at_the_deadline_and_harms_no_other, kAnyLink) {
  Node healthy;
  set("PEER_DEADLINE", "1s");
  Node node({.tx_bind = FI_SELECTIVE_COMPLETION, .counters = true});
  const fi_addr_t gone = node.insert(Node().name());
  const int64_t start = now_ms();
  Buffer source(kLarge, 1);
  for (const size_t size : kTierSizes) {
    CHECK_OK(node.sendmsg({.bytes = {source.data(), size}, .peer = gone, .context = context(size)}, 0));
  }
  node.inject({}, gone, 1);
  for (const size_t size : kTierSizes) {
    const Completion entry = node.outcome(context(size));
    CHECK_GE(entry.err, 1);
    CHECK_EQ(entry.flags, FI_TAGGED | FI_SEND);
  }
  CHECK_GE(node.outcome(nullptr).err, 1);
  CHECK_GE(now_ms() - start, 900);
  CHECK_EQ(fi_cntr_readerr(node.sent), kTierSizes.size() + 1);
  CHECK_EQ(fi_cntr_read(node.sent), 0);
  CHECK_EQ(node.counts().peer_failures, 1);

  node.send(source, node.insert(healthy.name()), 1);
  healthy.receive_and_check(kLarge, 1);
  POLL_UNTIL(fi_cntr_read(node.sent) == 1);
}

// The sender closes and exits with no barrier, as MPICH does, before it has even been connected.
void close_after_injecting(uint64_t count) {
  set("PROGRESS_THREAD", "0");
  Process sender([&](const Wire& wire) {
    set("PEER_DEADLINE", "0");
    Node node;
    const fi_addr_t peer = wire.meet(node);
    Buffer source(kInjectSize);
    for (uint64_t i = 0; i < count; ++i) {
      source.refill(i);
      node.inject(source, peer, i);
    }
  });
  Node node;
  const fi_addr_t from = sender.meet(node);
  CHECK_OK(node.recvmsg({.peer = from, .tag = count, .context = context(0)}, 0));
  sender.join();
  for (uint64_t i = 0; i < count; ++i) node.receive_and_check(kInjectSize, i, from);
  node.check_quiet();
  CHECK_EQ(node.counts().peer_failures, 0);
}

SCENARIO(nic_close_delivers_injects, kNoRnr | kUncounted) { close_after_injecting(300); }

SCENARIO(close_delivers_injects_past_the_budget, kNoRnr | kUncounted) {
  set("UNEXPECTED_BUDGET", "64k");
  close_after_injecting(100);
}

SCENARIO(completed_sends_survive_their_senders_exit, kAnyLink) {
  Process sender([](const Wire& wire) {
    Node node;
    const fi_addr_t peer = wire.meet(node);
    for (const size_t size : {kSmall, kTierSizes[1], kTierSizes[2]}) node.send_and_wait(size, peer, size);
  });
  Node node;
  const fi_addr_t from = sender.meet(node);
  sender.join();
  poll_for(20);
  for (const size_t size : {kTierSizes[2], kSmall, kTierSizes[1]}) node.receive_and_check(size, size, from);
  CHECK_EQ(node.counts().peer_failures, 0);
}

SCENARIO(close_gives_up_on_injects_at_the_deadline, kNoTraffic) {
  set("PEER_DEADLINE", "200ms");
  Node node;
  const fi_addr_t gone = node.insert(Node().name());
  node.inject({}, gone, 1);
  const int64_t start = now_ms();
  node.close_endpoint();
  CHECK_LE(now_ms() - start, patience_ms());
}

SCENARIO(close_drops_receives_silently_and_leaves_their_buffers_alone, kAnyLink) {
  set("PEER_DEADLINE", "1s");
  Pair pair;
  pair.round_trip();
  Buffer source(kLarge, 1);
  Buffer target(kLarge);
  pair.b.post(target, 1);
  pair.b.post(target, 1, pair.to_a);
  pair.b.close_endpoint();
  pair.a.send(source, pair.to_b, 1);
  CHECK_GE(pair.a.outcome(source.data()).err, 1);
  pair.b.check_quiet();
  target.check_untouched();
}

SCENARIO(close_ends_a_transfer_into_its_buffers, kAnyLink) {
  set("PEER_DEADLINE", "1s");
  Pair pair;
  Buffer source(4 * kMiB, 1);
  Buffer target(source.size());
  pair.a.send(source, pair.to_b, 1);
  pair.b.await_arrivals(1);
  pair.b.post(target, 1);
  pair.b.close_endpoint();
  target.blank();
  pair.a.outcome(source.data());
  poll_for(20);
  target.check_untouched();
  pair.b.completions.clear();  // the receive may have ended first
}

SCENARIO(close_withdraws_an_unmatched_send, kAnyLink) {
  set("PEER_DEADLINE", "1s");
  set("PROGRESS_THREAD", "0");
  Pair pair;
  Buffer source(kLarge, 1);
  Buffer target(kLarge);
  pair.a.send(source, pair.to_b, 1);
  pair.b.await_arrivals(1);
  pair.a.close_endpoint();
  source.refill(2);
  // The receiver has not looked since, so it may still match; but it must not report the buffer's later contents.
  pair.b.post(target, 1);
  poll_for(100);
  fi_cancel(&pair.b.ep->fid, target.data());
  CHECK_GE(pair.b.outcome(target.data()).err, 1);
}

// Takes one message, leaves one of its own unmatched, and waits to be killed.
void doomed_peer(const Wire& wire) {
  Node node;
  const fi_addr_t peer = wire.meet(node);
  node.receive_and_check(kSmall, 1);
  node.send_and_wait(kSmall, peer, 2);
  wire.signal();
  wire.await();
}

SCENARIO(nic_a_killed_peer_fails_its_sends_and_directed_receives, kAnyLink) {
  Process peer(doomed_peer);
  set("PEER_DEADLINE", "0");  // so only the kernel can tell
  Pair pair({.counters = true});
  Node& node = pair.a;
  const fi_addr_t to_peer = peer.meet(node);
  node.send_and_wait(kSmall, to_peer, 1);
  peer.await();

  Buffer source(kLarge, 1);
  node.send(source, to_peer, 3);
  CHECK_OK(node.recvmsg({.peer = to_peer, .tag = 4, .context = context(0)}, 0));
  CHECK_OK(fi_recv(node.ep, nullptr, 0, nullptr, to_peer, context(1)));
  CHECK_OK(node.recvmsg({.tag = 4, .context = context(2)}, 0));
  CHECK_OK(node.recvmsg({.peer = pair.to_b, .tag = 4, .context = context(3)}, 0));
  poll_for(10);
  const int64_t start = now_ms();
  peer.kill();

  for (const void* failing : {static_cast<void*>(source.data()), context(0), context(1)}) {
    CHECK_GE(node.outcome(failing).err, 1);
  }
  std::printf("its operations ended %" PRId64 " ms after the kill\n", now_ms() - start);
  CHECK_EQ(fi_cntr_readerr(node.sent), 1);
  CHECK_EQ(fi_cntr_readerr(node.received), 2);
  CHECK_EQ(node.counts().peer_failures, 1);

  // What had arrived stays, the other receives stay, and a new send fails too.
  node.receive_and_check(kSmall, 2);
  for (const uint64_t number : {2, 3}) {
    pair.b.inject({}, pair.to_a, 4);
    node.done(context(number));
  }
  node.send(source, to_peer, 5);
  CHECK_GE(node.outcome(source.data()).err, 1);
}

SCENARIO(a_killed_peer_fails_the_message_that_it_was_sending, kAnyLink) {
  Process peer([](const Wire& wire) {
    Node node;
    Buffer source(kMiB, 1);
    node.send(source, wire.meet(node), 1);
    wire.await();
  });
  set("PEER_DEADLINE", "2s");
  Pair pair;
  pair.round_trip();
  peer.meet(pair.b);
  pair.b.await_arrivals(2);
  fi_context claim{};
  CHECK_OK(pair.b.recvmsg({.tag = 1, .context = &claim}, FI_PEEK | FI_CLAIM));
  pair.b.done(&claim);
  peer.kill();
  Buffer target(kMiB);
  CHECK_OK(pair.b.recvmsg({.bytes = target, .context = &claim}, FI_CLAIM));
  CHECK_GE(pair.b.outcome(&claim).err, 1);
  pair.transfer(kLarge);
}

void restart_peer(bool successor_dials) {
  Process first(doomed_peer);
  const Process second([&](const Wire& wire) {
    Address name{};
    wire.get(&name, sizeof name);
    Node node(Successor(name).options());
    const fi_addr_t peer = wire.meet(node);
    if (!successor_dials) node.receive_and_check(kLarge, 5);
    node.send_and_wait(kLarge, peer, 6);
    wire.await();
    CHECK_EQ(node.counts().messages_received, successor_dials ? 0 : 1);  // nothing meant for its predecessor
  });
  set("PROGRESS_THREAD", "0");
  Node node;
  const fi_addr_t to_peer = first.meet(node);
  node.send_and_wait(kSmall, to_peer, 1);
  first.await();
  Buffer unmatched(kLarge, 3);
  node.send(unmatched, to_peer, 5);
  poll_for(10);

  // This node looks away until the successor is there.
  node.polled = false;
  first.kill();
  Address name{};
  size_t size = sizeof name;
  CHECK_OK(fi_av_lookup(node.av, to_peer, &name, &size));
  second.put(&name, sizeof name);
  second.get(&name, sizeof name);
  name = node.name();
  second.put(&name, sizeof name);
  sleep_ms(50);
  node.polled = true;

  CHECK_GE(node.outcome(unmatched.data()).err, 1);
  if (!successor_dials) node.send_and_wait(kLarge, to_peer, 5);
  CHECK_EQ(node.receive_and_check(kLarge, 6).source, to_peer);
  CHECK_EQ(node.counts().sessions, 2);
  CHECK_EQ(node.counts().reconnects, 0);
  second.signal();
}

SCENARIO(a_restarted_peer_can_be_dialled, kAnyLink) { restart_peer(false); }

SCENARIO(a_restarted_peer_can_dial, kAnyLink) { restart_peer(true); }

SCENARIO(a_stopped_peer_is_not_dead, kAnyLink) {
  set("PEER_DEADLINE", "1s");
  const Process peer([](const Wire& wire) {
    Node node;
    const fi_addr_t to = wire.meet(node);
    node.receive_and_check(kSmall, 1);
    node.receive_and_check(kLarge, 2);
    node.send_and_wait(kSmall, to, 3);
  });
  Node node;
  const fi_addr_t to_peer = peer.meet(node);
  node.send_and_wait(kSmall, to_peer, 1);
  peer.stop();
  Buffer source(kLarge, 2);
  Buffer target(kSmall);
  node.send(source, to_peer, 2);
  node.post(target, 3, to_peer);
  poll_for(2200);
  node.check_quiet();
  peer.resume();
  node.done(source);
  node.done(target);
  target.check_holds(3);
  CHECK_EQ(node.counts().peer_failures, 0);
}

}  // namespace
}  // namespace scenarios
