// More peers than an endpoint keeps connections for, or than its first queues hold.
#include <dlfcn.h>
#include <ifaddrs.h>

#include <cstdio>
#include <optional>

#include "fixture/host.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace {

std::atomic<unsigned> interface_scans{0};

}  // namespace

extern "C" [[gnu::visibility("default")]] int getifaddrs(ifaddrs** ifap) noexcept {
  static const auto real = reinterpret_cast<int (*)(ifaddrs**)>(dlsym(RTLD_NEXT, "getifaddrs"));
  ++interface_scans;
  return real(ifap);
}

namespace scenarios {
namespace {

// Endpoints of one domain. Without the service thread, reading the lender's queue progresses them all.
struct Siblings {
  explicit Siblings(size_t count, const Options& shared = {}) : lender(shared), options(shared) {
    options.sibling = &lender;
    while (nodes.size() < count) add();
  }

  void add() { nodes.emplace_back(options).polled = false; }

  // Lets the thread's waits read that one's queue.
  template <typename Body>
  void with(size_t index, Body body) {
    nodes[index].polled = true;
    body(nodes[index]);
    nodes[index].polled = false;
  }

  Node lender;
  Options options;
  std::deque<Node> nodes;
};

// Receives are wildcards of the tag, so a loss, a repeat or a swap shows.
void all_to_all_with_four_connections(size_t count) {
  constexpr auto kSizes = std::to_array<size_t>({kSmall, kEagerLimit + 1, 3000});
  set("PROGRESS_THREAD", "0");
  set("MAX_CONNECTIONS", "4");
  set("PEER_DEADLINE", "200s");  // one thread makes both ends of every connection
  Siblings all(count);
  std::vector<fi_addr_t> addresses;
  for (const Node& node : all.nodes) addresses.push_back(all.lender.insert(node.name()));
  std::deque<Buffer> sources;
  std::deque<Buffer> targets;
  for (size_t index = 0; index < count; ++index) {
    for (size_t tag = 0; tag < kSizes.size(); ++tag) {
      Buffer& source = sources.emplace_back(kSizes[tag], index * kSizes.size() + tag);
      for (const fi_addr_t peer : addresses) {
        all.nodes[index].send(source, peer, tag);
        all.nodes[index].post(targets.emplace_back(kSizes[tag]), 0, peer, kAnyTag);
      }
    }
  }
  // Patience runs out only if nobody at all moves.
  const size_t each = 2 * kSizes.size() * count;
  for (size_t ended = 0; ended != each * count;) {
    const size_t before = ended;
    for (Deadline deadline("a completion"); ended == before; deadline.pause()) {
      ended = 0;
      for (Node& node : all.nodes) {
        node.poll();
        ended += node.completions.size();
      }
    }
  }
  uint64_t most = 0;
  for (size_t index = 0, next = 0; index < count; ++index) {
    Node& node = all.nodes[index];
    for (size_t tag = 0; tag < kSizes.size(); ++tag) {
      for (size_t from = 0; from < count; ++from, ++next) {
        CHECK_EQ(node.done(targets[next]).tag, tag);
        targets[next].check_holds(from * kSizes.size() + tag);
      }
    }
    node.drain(each / 2);
    const fi_xfer_counts counts = node.counts();
    CHECK_EQ(counts.sessions, count);
    CHECK_EQ(counts.peer_failures, 0);
    CHECK_GE(counts.agreed_closes, count - 8);
    most = std::max(most, counts.most_connections);
  }
  const uint64_t queue_pairs = on_verbs() ? strict_stats().most_queue_pairs_live : 0;
  std::printf("at most %ju connections at one endpoint, and %ju queue pairs at all %zu\n", uintmax_t{most},
              uintmax_t{queue_pairs}, count);
  CHECK_LE(most, 7);
  CHECK_LE(queue_pairs, 7 * count);
}

SCENARIO(cache_of_4_serves_an_all_to_all_of_12, kVerbsOnly | kAlsoOnTcp) { all_to_all_with_four_connections(12); }
SCENARIO(cache_of_4_serves_an_all_to_all_of_64, kVerbsOnly | kFullOnly) { all_to_all_with_four_connections(64); }

SCENARIO(cache_keeps_sums_exact_and_finds_regions_that_changed_meanwhile, kVerbsOnly | kAlsoOnTcp | kOneSided) {
  set("MAX_CONNECTIONS", "1");
  set("PEER_DEADLINE", "4s");  // so that sessions are stored within a tenth of a second
  Node target(kOneSidedOptions);
  std::array<Node, 3> initiators{Node(kOneSidedOptions), Node(kOneSidedOptions), Node(kOneSidedOptions)};
  for (Node& node : initiators) node.insert(target.name());
  uint64_t total = 0;
  const Region counter(target, {reinterpret_cast<uint8_t*>(&total), sizeof total}, 1);
  for (uint64_t round = 0; round < 3; ++round) {
    Buffer window(kLarge);
    const Region region(target, window, 2);
    for (Node& node : initiators) {
      uint64_t fetched = 0;
      start_fetch_add(node, &fetched, counter.at(0));
      node.done(&fetched);
      write_and_wait(node, kLarge, region.at(0), total);
      window.check_holds(total);
    }
    poll_for(300);
  }
  CHECK_EQ(total, 9);
  POLL_UNTIL(target.counts().agreed_closes >= 6);
  CHECK_EQ(target.counts().reconnects, 0);  // which a stale key would have cost
}

SCENARIO(cache_lets_a_directed_receive_learn_of_a_death, kVerbsOnly | kAlsoOnTcp) {
  Process victim([](const Wire& wire) {
    Node node;
    wire.meet(node);
    node.receive_and_check(kSmall, 1);
    wire.await();
  });
  set("MAX_CONNECTIONS", "1");
  Pair pair;
  const fi_addr_t address = victim.meet(pair.a);
  pair.a.send_and_wait(kSmall, address, 1);
  pair.round_trip();
  POLL_UNTIL(pair.a.counts().agreed_closes != 0);
  victim.kill();
  Buffer target(kSmall);
  pair.a.post(target, 2, address);
  pair.a.failed(target.data(), FI_ECONNREFUSED);
  pair.round_trip();
}

SCENARIO(dials_scan_no_interfaces, kAnyLink) {
  Pair pair;
  const unsigned before = interface_scans;
  CHECK_GE(before, 1);
  pair.round_trip();
  CHECK_EQ(interface_scans, before);
}

// In each round every sender sends a burst while the receiver makes no call, and gets an answer. That returns its
// credits, so that its window stays the first.
class Incast {
 public:
  static constexpr uint64_t kBurst = 3;

  explicit Incast(size_t peers) : peers_(peers), crowd_([peers](const Wire& wire) { send(wire, peers); }) {
    receiver.emplace();
    for (size_t peer = 0; peer < peers; ++peer) receiver->send_and_wait(kSmall, crowd_.meet(*receiver), 0);
  }
  Incast(const Incast&) = delete;
  Incast& operator=(const Incast&) = delete;
  ~Incast() {
    const size_t none = 0;
    crowd_.put(&none, sizeof none);
  }

  // Returns how often the receiver was not ready.
  uint64_t round(size_t senders) {
    const uint64_t before = read_device_counters().rnr_events;
    crowd_.put(&senders, sizeof senders);
    crowd_.await_idle();
    for (size_t count = 0; count < senders * kBurst; ++count) receiver->receive_and_check(kSmall, 1);
    Buffer answer(kSmall, 2);
    for (fi_addr_t peer = 0; peer < senders; ++peer) receiver->inject(answer, peer, 2);
    crowd_.await();
    return read_device_counters().rnr_events - before;
  }
  uint64_t round() { return round(peers_); }

  std::optional<Node> receiver;

 private:
  static void send(const Wire& wire, size_t peers) {
    Siblings all(0);
    for (size_t index = 0; index < peers; ++index) {
      all.add();
      all.with(index, [&](Node& node) { node.receive_and_check(kSmall, 0, wire.meet(node)); });
    }
    Buffer source(kSmall, 1);
    for (size_t senders = 0;;) {
      wire.get(&senders, sizeof senders);
      if (senders == 0) return;
      for (size_t index = 0; index < senders; ++index) {
        for (uint64_t count = 0; count < kBurst; ++count) all.nodes[index].inject(source, index, 1);
      }
      wire.signal();
      for (size_t index = 0; index < senders; ++index)
        all.with(index, [](Node& node) { node.receive_and_check(kSmall, 2); });
      wire.signal();
    }
  }

  size_t peers_;
  Process crowd_;
};

void warm_up_and_cool_down(size_t peers) {
  set("PROGRESS_THREAD", "0");
  set("RAILS", "1");
  set("PEER_DEADLINE", "200s");
  set("RNR_TIMER", "28");  // 164 ms, or the emulator would do nothing but repeat
  const bool has_huge_pages = read_file("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages") > "1";
  Incast incast(peers);
  const uint64_t cold = incast.round();
  CHECK_GE(cold, 1);
  for (int round = 0; round < 2; ++round) incast.round();
  for (int round = 0; round < 3; ++round) CHECK_EQ(incast.round(), 0);
  const auto warm = strict_stats();
  CHECK_EQ(warm.queue_pairs_live, peers);
  std::printf("%zu peers: %ju RNR events when cold; then %ju receives, %ju KiB pinned and %ju completion queues\n",
              peers, uintmax_t{cold}, uintmax_t{warm.shared_receives_live}, uintmax_t{warm.pinned_bytes >> 10},
              uintmax_t{warm.completion_queues_live});
  if (has_huge_pages) CHECK_GE(status_bytes("HugetlbPages"), 2 * kMiB);
  // Light traffic, on the first queues, uses their surplus up.
  for (Deadline deadline("fewer buffers"); strict_stats().pinned_bytes + kMiB > warm.pinned_bytes; deadline.pause())
    incast.round(8);
}

SCENARIO(incast_of_64_finds_receives_once_warm, kVerbsOnly | kNotOnIwarp) { warm_up_and_cool_down(64); }
SCENARIO(incast_of_1000_finds_receives_once_warm, kVerbsOnly | kNotOnIwarp | kFullOnly) { warm_up_and_cool_down(1000); }

// On siw xfer needs one long queue, which the clamp forbids.
SCENARIO(polls_read_few_of_many_completion_queues, kVerbsOnly | kNotOnIwarp) {
  set("PROGRESS_THREAD", "0");
  strict().clamp_completion_queues(127);
  Incast incast(18);
  incast.round();
  CHECK_GE(strict_stats().completion_queues_live, 6);
  poll_for(100);
  strict().reset_stats();
  for (int polls = 0; polls < 100; ++polls) incast.receiver->poll();
  CHECK_LE(strict_stats().polls, 300);
}

SCENARIO(send_queues_deepen_for_any_peer_that_fills_them, kVerbsOnly) {
  constexpr size_t kPage = 4 * kKiB;
  constexpr size_t kPages = 100;
  set("PROGRESS_THREAD", "0");
  set("RAILS", "1");
  Pair pair({.caps = kOneSidedCaps});
  Siblings first(8);
  for (size_t index = 0; index < first.nodes.size(); ++index)
    first.with(index, [&](Node& node) { transfer(pair.a, pair.a.insert(node.name()), node, kSmall, 1); });
  Buffer source(kPages * kPage);
  Buffer window(source.size());
  const Region region(pair.b, window, 1);
  write_and_wait(pair.a, kPage, region.at(pair.to_b), 1);
  // Returns how many reach the NIC before any poll.
  const auto write_all = [&](uint64_t seed) {
    source.refill(seed);
    strict().reset_stats();
    for (size_t at = 0; at < source.size(); at += kPage)
      start_write(pair.a, {source.data() + at, kPage}, region.at(pair.to_b) + at);
    const uint64_t posted = strict_stats().writes;
    pair.a.drain(kPages);
    pair.round_trip();
    window.check_holds(seed);
    return posted;
  };
  CHECK_LE(write_all(1), 31);
  uint64_t seed = 1;
  for (Deadline deadline("a deep queue"); write_all(++seed) < kPages;) deadline.pause();
  CHECK_EQ(pair.a.counts().reconnects, 0);
}

}  // namespace
}  // namespace scenarios
