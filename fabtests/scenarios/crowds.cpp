// Many peers, and what they cost.
#include <cstdio>
#include <optional>

#include "fixture/extension.hpp"
#include "fixture/host.hpp"
#include "fixture/process.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

void dial_all_at_once(size_t count, int rounds) {
  set("PROGRESS_THREAD", "0");
  const Node lender;
  uint64_t crossed = 0;
  for (int round = 0; round < rounds; ++round) {
    const Note note("round", round);
    std::deque<Node> nodes;
    std::vector<fi_addr_t> addresses;
    while (nodes.size() < count)
      addresses.push_back(lender.insert(nodes.emplace_back(Options{.sibling = &lender}).name()));
    for (size_t from = 0; from < count; ++from) {
      Buffer source(kInjectSize, from);
      for (const fi_addr_t to : addresses) nodes[from].inject(source, to, from);
    }
    for (Node& node : nodes) {
      for (size_t from = 0; from < count; ++from) node.receive_and_check(kInjectSize, from, addresses[from]);
    }
    for (const Node& node : nodes) {
      const fi_xfer_counts counts = node.counts();
      CHECK_EQ(counts.messages_received, count);
      CHECK_EQ(counts.peer_failures, 0);
      crossed += counts.crossed_dials;
    }
    CHECK_OK(fi_av_remove(lender.av, addresses.data(), count, 0));
  }
  CHECK_GE(crossed, rounds);
}

SCENARIO(crowd_of_eight_dials_at_once, kAnyLink) { dial_all_at_once(8, on_verbs() ? 2 : 50); }

SCENARIO(crowd_of_eight_dials_at_once_500_times, kFullOnly) { dial_all_at_once(8, 500); }

struct Holdings {
  size_t heap = heap_bytes();
  size_t mapped = status_bytes("RssShmem") + status_bytes("VmPin");
  size_t descriptors = open_descriptors().size();
  uint64_t queue_pairs = on_verbs() ? strict_stats().queue_pairs_live : 0;
};

// A rail's queues and buffers are made with its first lane, which a client may not stay for.
void open_every_rail(Node& server) {
  constexpr size_t kDefaultRails = 8;
  const auto all_are_open = [&] {
    const auto rails = rails_of(server);
    const size_t open = std::count_if(rails.begin(), rails.end(), [](const auto& rail) { return rail.connections; });
    return open >= std::min(rails.size(), kDefaultRails);
  };
  Node visitor;
  const fi_addr_t address = visitor.insert(server.name());
  for (Deadline deadline("a connection on every rail"); !all_are_open(); deadline.pause())
    transfer(visitor, address, server, kLarge, 0);
}

// The server knows no addresses, as is usual.
void serve_clients(uint64_t clients) {
  const uint64_t warm_up = clients / 10;
  const Process crowd([&](const Wire& wire) {
    const Node lender;
    const fi_addr_t server = wire.meet(lender);
    for (uint64_t client = 0; client < warm_up + clients; ++client) {
      if (client == warm_up) wire.await();
      Node node({.sibling = &lender});
      node.send_and_wait(client % 10 == 0 ? kLarge : kSmall, server, client);
    }
  });
  set("PEER_DEADLINE", "2s");  // peers that have left are forgotten within a fortieth of it
  Node server;
  if (on_verbs()) open_every_rail(server);
  const uint64_t earlier_sessions = server.counts().sessions;
  const size_t descriptors = open_descriptors().size();  // before any client knows the name
  crowd.meet(server);
  std::optional<Holdings> early;
  for (uint64_t client = 0; client < warm_up + clients; ++client) {
    if (client == warm_up) {
      POLL_UNTIL(on_verbs() ? Holdings().queue_pairs == 0 : Holdings().descriptors == descriptors);
      early.emplace();
      crowd.signal();
    }
    server.receive_and_check(client % 10 == 0 ? kLarge : kSmall, client);
  }
  POLL_UNTIL(Holdings().descriptors == early->descriptors && Holdings().queue_pairs == 0);
  // Buffers are kept for the most clients that were ever there at once.
  POLL_UNTIL(heap_bytes() <= early->heap + 32 * kKiB && Holdings().mapped <= early->mapped + 2 * kMiB);
  CHECK_EQ(server.counts().sessions - earlier_sessions, warm_up + clients);
}

SCENARIO(crowd_comes_and_goes_and_leaves_nothing, kMeasuresMemory) {
  serve_clients(on_verbs() ? 50 : on_tcp() ? 500 : 2000);
}

SCENARIO(crowd_of_2000_comes_and_goes_and_leaves_nothing, kMeasuresMemory | kVerbsOnly | kFullOnly) {
  serve_clients(2000);
}

// Each peer has had enough traffic to touch all of its buffers. What the first ones cost, all share.
SCENARIO(crowd_of_idle_peers_costs_little, kMeasuresMemory | kNotUnderStrict) {
  constexpr size_t kFirst = 16;
  constexpr size_t kMore = 32;
  const int messages = on_verbs() ? 2 : 20;
  const Process crowd([&](const Wire& wire) {
    const Node lender;
    std::deque<Node> nodes;
    while (nodes.size() < kFirst + kMore) {
      Node& node = nodes.emplace_back(Options{.sibling = &lender});
      const fi_addr_t server = wire.meet(node);
      for (int i = 0; i < messages; ++i) {
        node.receive_and_check(kFramePayload, 1);
        node.send_and_wait(kFramePayload, server, 2);
      }
    }
    wire.await();
  });
  Node server;
  // The heap counts twice as it grows, but would otherwise not count while it fills its gaps. Pages of files are
  // left out: they are the libraries' code, which is paged in when a rare path first runs.
  const auto resident = [] { return status_bytes("RssAnon") + status_bytes("RssShmem") + heap_bytes(); };
  size_t before = 0;
  for (size_t peer = 0; peer < kFirst + kMore; ++peer) {
    if (peer == kFirst) {
      poll_for(on_verbs() ? 0 : 2000);
      before = resident();
    }
    const fi_addr_t client = crowd.meet(server);
    for (int i = 0; i < messages; ++i) {
      server.send_and_wait(kFramePayload, client, 1);
      server.receive_and_check(kFramePayload, 2);
    }
  }
  poll_for(on_verbs() ? 0 : 2000);
  std::printf("an idle peer costs %zu bytes\n", (resident() - std::min(before, resident())) / kMore);
  POLL_UNTIL(resident() < before + kMore * (on_verbs() ? 32 : 64) * kKiB);
  crowd.signal();
}

// 160 MB from eight senders, as far as the guest has the patience.
SCENARIO(crowd_floods_a_receiver_within_its_budget, kMeasuresMemory) {
  constexpr size_t kSenders = 8;
  constexpr size_t kSize = 16 * kKiB;
  const uint64_t each = on_verbs() ? 60 : 1250;
  const size_t budget = on_verbs() ? 2 * kMiB : 32 * kMiB;
  if (on_verbs()) set("UNEXPECTED_BUDGET", "2m");
  Process crowd([&](const Wire& wire) {
    std::deque<Node> senders(kSenders);
    Buffer source(kSize, 1);
    for (Node& sender : senders) sender.send_and_wait(kSmall, wire.meet(sender), 0);
    wire.await();
    for (uint64_t tag = 1; tag <= each * kSenders; ++tag) senders[tag % kSenders].send(source, 0, tag);
    for (Node& sender : senders) sender.drain(each);
  });
  Node receiver;
  for (size_t sender = 0; sender < kSenders; ++sender) receiver.receive_and_check(kSmall, 0, crowd.meet(receiver));
  const size_t before = heap_bytes();
  crowd.signal();
  receiver.await_arrivals((each + 1) * kSenders);
  CHECK_GE(receiver.counts().unexpected_bytes, budget / 2);
  CHECK_LE(heap_bytes() - before, budget + each * kSenders * 192 + 128 * kKiB);
  Buffer target(kSize);
  for (uint64_t tag = each * kSenders; tag != 0; --tag) {
    target.blank();
    receiver.post(target, tag);
    receiver.done(target);
    target.check_holds(1);
  }
}

SCENARIO(an_envelope_costs_at_most_192_bytes, kShmOnly | kMeasuresMemory) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  pair.round_trip();
  const size_t before = heap_bytes();
  Buffer source(64, 1);
  for (uint64_t count = 1; count <= 100000; ++count) {
    pair.a.inject(source, pair.to_b, count);
    pair.b.await_arrivals(count + 1);
    if (count % 1000 == 0 && count >= 10000) CHECK_LE(heap_bytes() - before, count * 192);
  }
}

}  // namespace
}  // namespace scenarios
