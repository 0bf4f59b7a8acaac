// Looking inside an endpoint: counts by peer and by rail, what is pending, and the settings that log them.
#include <cstring>
#include <sstream>

#include "fixture/extension.hpp"
#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

fi_xfer_peer_counts counts_for(const Node& node, fi_addr_t peer) {
  fi_xfer_peer_counts counts{};
  CHECK_OK(ops_of(node).peer_counts(node.ep, peer, &counts, sizeof counts));
  return counts;
}

uint64_t over_rails(const Node& node, uint64_t fi_xfer_rail_counts::*field) {
  uint64_t sum = 0;
  for (const fi_xfer_rail_counts& rail : rails_of(node)) sum += rail.*field;
  return sum;
}

std::string pending_of(const Node& node) {
  std::string text(64 * kKiB, '\0');
  const ssize_t length = ops_of(node).pending(node.ep, text.data(), text.size());
  CHECK_GE(length, 0);
  text.resize(length);
  return text;
}

SCENARIO(inspection_counts_each_peer_apart, kAnyLink) {
  Pair pair(kOneSidedOptions);
  Node third;
  const fi_addr_t to_third = pair.a.insert(third.name());
  for (const size_t size : kTierSizes) pair.transfer(size);
  transfer(pair.a, to_third, third, 5, 1);
  transfer(pair.b, pair.to_a, pair.a, 7, 2);
  Buffer window(kSmall);
  const Region region(pair.b, window, 1);
  write_and_wait(pair.a, kSmall, region.at(pair.to_b), 0);
  const CapturedLog log;
  start_write(pair.a, window, {pair.to_b, 0, 2});
  pair.a.failed(Bytes(window).data, FI_EKEYREJECTED);

  const size_t all_tiers = kTierSizes[0] + kTierSizes[1] + kTierSizes[2] + kTierSizes[3];
  const fi_xfer_peer_counts with_b = counts_for(pair.a, pair.to_b);
  CHECK_EQ(with_b.inline_sends, on_verbs() ? 1 : 0);
  CHECK_EQ(with_b.inline_sends + with_b.eager_sends, 3);
  CHECK_EQ(with_b.rendezvous_sends, 1);
  CHECK_EQ(with_b.bytes_sent, all_tiers);
  CHECK_EQ(with_b.messages_received, 1);
  CHECK_EQ(with_b.bytes_received, 7);
  CHECK_EQ(with_b.rma_direct + with_b.rma_served, 1);
  CHECK_EQ(with_b.rma_bytes, kSmall);
  CHECK_EQ(with_b.refreshes, 2);
  CHECK_EQ(with_b.dumps, 1);
  const fi_xfer_peer_counts with_third = counts_for(pair.a, to_third);
  CHECK_EQ(with_third.bytes_sent, 5);
  CHECK_EQ(with_third.bytes_received + with_third.refreshes + with_third.dumps, 0);
  CHECK_EQ(pair.a.counts().bytes_sent, all_tiers + 5);
  CHECK_EQ(pair.b.counts().bytes_received, all_tiers);
  fi_xfer_peer_counts unused{};
  CHECK_EQ(ops_of(pair.a).peer_counts(pair.a.ep, 99, &unused, sizeof unused), -FI_EINVAL);
}

SCENARIO(inspection_counts_short_messages_and_keeps_those_of_peers_that_left, kAnyLink) {
  set("PEER_DEADLINE", "1");  // which makes sweeps frequent
  Node receiver;
  fi_addr_t known = FI_ADDR_UNSPEC;
  for (const bool inserted : {true, false}) {
    Node sender;
    const fi_addr_t to = sender.insert(receiver.name());
    if (inserted) known = receiver.insert(sender.name());
    for (uint64_t round = 0; round < 10; ++round) {
      Buffer source(8, round);
      Buffer target(8);
      receiver.post(target, round);
      sender.inject(source, to, round);
      receiver.done(target);
    }
    CHECK_EQ(counts_for(sender, to).bytes_sent, 80);
  }
  poll_for(200);
  CHECK_EQ(counts_for(receiver, known).bytes_received, 80);
  CHECK_EQ(receiver.counts().bytes_received, 160);
  CHECK_EQ(receiver.counts().messages_received, 20);
}

SCENARIO(inspection_counts_each_rail, kVerbsOnly) {
  Pair pair(kOneSidedOptions);
  CHECK_EQ(over_rails(pair.a, &fi_xfer_rail_counts::packets), 0);
  for (const size_t size : kTierSizes) pair.transfer(size);
  Buffer window(kLarge);
  const Region region(pair.b, window, 1);
  Buffer source(kLarge, 1);
  for (int round = 0; round < 2; ++round) {
    start_write(pair.a, source, region.at(pair.to_b));
    pair.a.done(source);
  }
  const fi_xfer_rail_counts first = rails_of(pair.a).at(0);
  CHECK(std::strcmp(first.device, pair.a.info->domain_attr->name) == 0);
  CHECK_GE(first.port, 1);
  CHECK_GE(first.inline_packets, 1);
  CHECK_LE(first.inline_packets, first.packets - 4);
  CHECK_GE(first.packet_bytes, kTierSizes[1] + kTierSizes[2]);
  CHECK_EQ(first.inline_limit, pair.a.counts().inline_limit);
  CHECK_EQ(over_rails(pair.a, &fi_xfer_rail_counts::bytes_written), 2 * kLarge);
  CHECK_EQ(over_rails(pair.b, &fi_xfer_rail_counts::bytes_read), kLarge);
  CHECK_GE(over_rails(pair.a, &fi_xfer_rail_counts::cache_hits), 1);
  CHECK_EQ(over_rails(pair.a, &fi_xfer_rail_counts::cache_misses), pair.a.counts().cache_misses);

  strict().fail_queue_pair_after(0);
  pair.transfer(kSmall);
  CHECK_EQ(rails_of(pair.a).at(0).failures, 1);
  CHECK_GE(over_rails(pair.a, &fi_xfer_rail_counts::connections), 2);
  CHECK_EQ(counts_for(pair.a, pair.to_b).reconnects, 1);
}

SCENARIO(inspection_serves_older_and_newer_callers, kAnyLink) {
  Pair pair;
  pair.transfer(kLarge);
  const fi_xfer_ops& ops = ops_of(pair.a);
  constexpr size_t kKnown = sizeof(fi_xfer_peer_counts) / sizeof(uint64_t);
  std::array<uint64_t, kKnown + 2> words{};
  auto* counts = reinterpret_cast<fi_xfer_peer_counts*>(words.data());
  words.fill(99);
  CHECK_OK(ops.peer_counts(pair.a.ep, pair.to_b, counts, 3 * sizeof(uint64_t)));
  CHECK_EQ(words[2], 1);
  CHECK_EQ(words[3], 99);
  CHECK_OK(ops.peer_counts(pair.a.ep, pair.to_b, counts, sizeof words));
  CHECK_EQ(words[3], kLarge);
  CHECK_EQ(words[kKnown] + words[kKnown + 1], 0);
  CHECK_EQ(ops.peer_counts(pair.a.ep, pair.to_b, nullptr, 8), -FI_EINVAL);
  CHECK_EQ(ops.pending(nullptr, nullptr, 0), -FI_EINVAL);
  CHECK_EQ(rails_of(pair.a).empty(), !on_verbs());
}

SCENARIO(inspection_shows_what_is_pending_and_on_whom, kAnyLink) {
  Pair pair;
  pair.round_trip();
  CHECK(pending_of(pair.a).empty());
  Buffer source(kLarge, 7);
  Buffer target(kSmall);
  pair.a.send(source, pair.to_b, 7);
  pair.a.post(target, 8, pair.to_b);
  pair.b.await_arrivals(2);

  const std::string sender = pending_of(pair.a);
  const std::string b = text_of(pair.b.name()) + " (fi_addr 0)";
  check_says(sender, "pending on " + text_of(pair.a.name()) + ": 1 under way, 1 posted, 0 unexpected\n");
  check_says(sender, "peer " + b + " over " + carrier_of(pair.a) + ": connected\n");
  check_says(sender, "tagged send of 100000 bytes, tag 0x7, context 0x");
  check_says(sender, "waits for the peer to post a matching receive");
  check_says(sender, "tagged receive of up to 16 bytes, tag 0x8, context 0x");
  check_says(sender, "waits for a message from " + b);
  check_says(pending_of(pair.b), "tagged message of 100000 bytes, tag 0x7, from " + text_of(pair.a.name()));

  std::array<char, 8> cut{};
  CHECK_EQ(ops_of(pair.a).pending(pair.a.ep, cut.data(), cut.size()), sender.size());
  CHECK(std::string(cut.data()) == "pending");

  pair.b.receive_and_check(kLarge, 7);
  pair.b.send_and_wait(kSmall, pair.to_a, 8);
  pair.a.drain(2);
  CHECK(pending_of(pair.a).empty() && pending_of(pair.b).empty());
}

SCENARIO(inspection_names_a_peer_that_is_not_reached_and_cuts_long_lists, kNoTraffic) {
  set("PEER_DEADLINE", "0");
  Node node;
  const fi_addr_t nobody = node.insert(Node().name());
  for (uint64_t index = 0; index < 100; ++index) CHECK_OK(node.sendmsg({.peer = nobody, .context = context(index)}, 0));
  POLL_UNTIL(contains(pending_of(node), "not reached yet, because no endpoint"));
  const std::string text = pending_of(node);
  check_says(text, "100 under way");
  CHECK_EQ(occurrences(text, "waits for the connection"), 16);
  check_says(text, "and 84 more like that");
}

SCENARIO(inspection_shows_an_atomic_that_a_stopped_peer_owes, kOneSided) {
  Process target([](const Wire& wire) {
    const Node node(kOneSidedOptions);
    Buffer window(kSmall);
    const Region region(node, window, 9);
    wire.meet(node);
    wire.await();
  });
  Node node(kOneSidedOptions);
  const Remote counter{target.meet(node), 0, 9};
  uint64_t fetched = 0;
  start_fetch_add(node, &fetched, counter);
  node.done(&fetched);
  target.stop();
  start_fetch_add(node, &fetched, counter);
  check_says(pending_of(node), "atomic of 8 bytes, key 0x9");
  target.resume();
  node.done(&fetched);
  target.signal();
  target.join();
}

SCENARIO(inspection_logs_a_stall_once_though_the_application_makes_no_call, kAnyLink) {
  set("STALL_DUMP", "100ms");
  set("PEER_DEADLINE", "1");
  const CapturedLog log;
  Pair pair;
  Buffer target(kSmall);
  pair.b.post(target, 0x77);
  IDLE_UNTIL(contains(log.text(), "tag 0x77"));
  sleep_ms(400);
  CHECK_EQ(occurrences(log.text(), "nothing has moved for"), 1);
  check_says(log.text(), "waits for a message from anyone");

  pair.transfer(kSmall);
  IDLE_UNTIL(occurrences(log.text(), "tag 0x77") >= 2);
  pair.a.send_and_wait(kSmall, pair.to_b, 0x77);
  pair.b.done(target);
}

SCENARIO(inspection_logs_nothing_unasked_and_the_counts_that_are_not_0_when_asked, kAnyLink) {
  const CapturedLog log;
  {
    Pair unasked;
    Buffer target(kSmall);
    unasked.b.post(target, 1);
    poll_for(300);
  }
  CHECK(log.text().empty());
  set("STATS", "1");
  std::string peer;
  {
    Pair pair;
    pair.transfer(kLarge);
    peer = "  peer " + text_of(pair.b.name()) + " over " + carrier_of(pair.a);
  }
  CHECK_EQ(occurrences(log.text(), " sessions=1"), 2);
  CHECK(!contains(log.text(), "=0"));
  std::istringstream lines(log.text());
  for (std::string line; std::getline(lines, line);) CHECK_LE(line.size() - line.find("] "), 150);
  check_says(log.text(), peer + ": rendezvous_sends=1 bytes_sent=100000");
  CHECK_EQ(contains(log.text(), "  rail "), on_verbs());
}

}  // namespace
}  // namespace scenarios
