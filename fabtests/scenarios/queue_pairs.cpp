// What only verbs has: inline limits, signalling, connection options and queue pairs that fail.
#include <vector>

#include "fixture/connection.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

constexpr size_t kLargestFirstContact = 600;

// A send and an inject of every size. On FI_EP_RDM all are accepted before there is a queue pair to ask for its limit.
void send_every_size_as_first_contact(Pair& pair) {
  std::vector<Buffer> sources;
  Buffer scratch(kLargestFirstContact);
  for (size_t size = 0; size <= kLargestFirstContact; ++size) {
    pair.a.send(sources.emplace_back(size, size), pair.to_b, size);
    scratch.refill(~size);
    CHECK_OK(fi_inject(pair.a.ep, scratch.data(), size, pair.to_b));
  }
  scratch.blank();
  if (!pair.listener) {
    CHECK_EQ(pair.a.counts().inline_limit, 0);
    CHECK_EQ(pair.a.counts().verbs_packets, 0);
  }

  for (size_t size = 0; size <= kLargestFirstContact; ++size) {
    const Note note("size", size);
    pair.b.receive_and_check(size, size);
    scratch.blank();
    CHECK_OK(fi_recv(pair.b.ep, scratch.data(), scratch.size(), nullptr, FI_ADDR_UNSPEC, scratch.data()));
    CHECK_EQ(pair.b.done(scratch).len, size);
    scratch.check_prefix(size, ~size);
  }
  pair.a.drain(sources.size());
}

void check_inline_after_first_contact(size_t granted, const Options& options = {}) {
  set("PROGRESS_THREAD", "0");
  set("MAX_INLINE", "512");
  CHECK_OK(strict().set_model("mlx5"));
  strict().clamp_inline(static_cast<int>(granted));
  Pair pair(options);
  CHECK_EQ(pair.a.info->tx_attr->inject_size, kInjectSize);
  send_every_size_as_first_contact(pair);

  // Payloads from 0 up fit behind a tagged header of 16 bytes, and an untagged one of 8.
  const size_t fitting = granted == 0 ? 0 : (granted - 16 + 1) + (granted - 8 + 1);
  const fi_xfer_counts counts = pair.a.counts();
  CHECK_EQ(counts.inline_limit, granted);
  CHECK_EQ(counts.inline_sends, fitting);
  CHECK_EQ(counts.eager_sends, 2 * (kLargestFirstContact + 1) - fitting);

  // The NIC's side of the story.
  const auto posted = strict_stats();
  CHECK_EQ(posted.missed_inline, 0);
  CHECK_EQ(posted.largest_inline, granted);
  CHECK_GE(posted.inline_sends, fitting);
}

SCENARIO(first_contact_with_no_inline_bytes, kVerbsOnly | kNoRnr) { check_inline_after_first_contact(0); }
SCENARIO(first_contact_with_48_inline_bytes, kVerbsOnly | kNoRnr) { check_inline_after_first_contact(48); }
SCENARIO(first_contact_with_96_inline_bytes, kVerbsOnly | kNoRnr | kNotOnIwarp) {
  check_inline_after_first_contact(96);
}
SCENARIO(first_contact_with_512_inline_bytes, kVerbsOnly | kNoRnr | kNotOnIwarp) {
  check_inline_after_first_contact(512);
}

SCENARIO(connected_with_48_inline_bytes, kVerbsOnly | kNoRnr) { check_inline_after_first_contact(48, kConnected); }

SCENARIO(first_contact_on_shared_memory, kShmOnly | kAlsoOnGpu) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  send_every_size_as_first_contact(pair);
  CHECK_EQ(pair.a.counts().eager_sends, 2 * (kLargestFirstContact + 1));
}

SCENARIO(a_nic_that_refuses_the_inline_size_is_asked_for_less, kVerbsOnly) {
  CHECK_OK(strict().set_model("irdma"));
  strict().clamp_inline(-1);
  Pair pair;
  for (const size_t size : kTierSizes) pair.transfer(size);
  CHECK_EQ(pair.a.counts().inline_limit, strict_stats().granted_inline);
  CHECK_EQ(pair.a.counts().inline_sends, 1);
  CHECK_EQ(strict_stats().shared_queues_live, 0);
}

SCENARIO(the_shared_receive_queue_is_used_unless_turned_off, kVerbsOnly | kNotOnIwarp | kAlsoOnGpu) {
  CHECK_OK(strict().set_model("mlx5"));
  for (const bool shared : {true, false}) {
    set("SRQ", shared ? nullptr : "no");
    {
      Pair pair;
      pair.round_trip();
      CHECK_EQ(strict_stats().shared_queues_live, shared ? 2 : 0);
    }
    const auto left = strict_stats();
    CHECK_EQ(left.shared_queues_live + left.queue_pairs_live + left.registrations_live, 0);
  }
}

SCENARIO(nic_a_stream_of_injects_is_signalled_selectively, kVerbsOnly | kNoRnr | kAlsoOnGpu) {
  Pair pair;
  pair.round_trip();
  const fi_xfer_counts before = pair.a.counts();
  constexpr uint64_t kCount = 1000;
  Buffer source(kSmall, 1);
  for (uint64_t i = 0; i < kCount; ++i) pair.a.inject(source, pair.to_b, 1);
  for (uint64_t i = 0; i < kCount; ++i) pair.b.receive_and_check(kSmall, 1);
  const uint64_t signalled = pair.a.counts().verbs_signalled - before.verbs_signalled;
  CHECK_GE(signalled, 1);
  CHECK_LE(signalled, kCount / 3);
}

std::array<strict_verbs_connection, 2> connect_with(const Options& options) {
  Pair pair(options);
  pair.round_trip();
  std::array<strict_verbs_connection, 2> sides{};
  CHECK_OK(strict().connection(STRICT_VERBS_DIALLING, &sides[0]));
  CHECK_OK(strict().connection(STRICT_VERBS_ACCEPTING, &sides[1]));
  return sides;
}

SCENARIO(the_traffic_class_is_set_at_both_ends, kVerbsOnly | kNotOnIwarp | kAlsoOnGpu) {
  for (const auto& side : connect_with({})) CHECK_LE(side.applied_tos, 0);
  for (const auto& side : connect_with({.tclass = fi_tc_dscp_set(26)})) CHECK_EQ(side.applied_tos, 26 << 2);
  set("TOS", "106");
  for (const auto& side : connect_with({.tclass = fi_tc_dscp_set(10)})) CHECK_EQ(side.applied_tos, 106);
}

SCENARIO(the_retry_timers_are_set_at_both_ends, kVerbsOnly | kNotOnIwarp | kAlsoOnGpu) {
  for (const auto& side : connect_with({})) {
    CHECK_LE(side.retry_count, 6);  // 7 is for ever on some devices
    CHECK_GE(side.rnr_timer, 1);    // 0 is 655 ms
  }
  set("ACK_TIMEOUT", "19");
  set("RETRY_COUNT", "3");
  set("RNR_TIMER", "15");
  for (const auto& side : connect_with({})) {
    CHECK_EQ(side.applied_ack_timeout, 19);
    CHECK_EQ(side.retry_count, 3);
    CHECK_EQ(side.rnr_timer, 15);
  }
}

// Messages of every tier both ways, with injects among them. Each must arrive once and in order.
void stream_both_ways(Pair& pair, uint64_t count) {
  struct Direction {
    Node& from;
    fi_addr_t address;
    Node& to;
    std::vector<Buffer> sources;
    std::vector<Buffer> targets;
  };
  std::array<Direction, 2> directions = {{{pair.a, pair.to_b, pair.b, {}, {}}, {pair.b, pair.to_a, pair.a, {}, {}}}};
  const auto is_inject = [](uint64_t index) { return index % 8 < 2; };
  for (uint64_t i = 0; i < count; ++i) {
    for (Direction& way : directions) {
      const size_t size = kTierSizes[i % kTierSizes.size()];
      way.to.post(way.targets.emplace_back(size), 0, FI_ADDR_UNSPEC, kAnyTag);
      Buffer& source = way.sources.emplace_back(size, i);
      if (is_inject(i)) {
        way.from.inject(source, way.address, i);
        source.blank();
      } else {
        way.from.send(source, way.address, i);
      }
    }
  }
  for (uint64_t i = 0; i < count; ++i) {
    const Note note("message", i);
    for (Direction& way : directions) {
      CHECK_EQ(way.to.done(way.targets[i]).tag, i);
      way.targets[i].check_holds(i);
      if (!is_inject(i)) way.from.done(way.sources[i]);
    }
  }
}

void ride_out(void (*fault)(uint64_t sends), fi_ep_type type = FI_EP_RDM) {
  Pair pair({.type = type, .counters = true});
  if (pair.listener) pair.listener->close();  // so that no fault falls on its queue pair
  pair.round_trip();
  constexpr uint64_t kCount = 16;
  uint64_t faults = 0;
  uint64_t messages = 2;
  for (const uint64_t sends : {0, 1, 5, 6, 17, 30, 45}) {
    const Note note("fault after sends", sends);
    fault(sends);
    ++faults;
    for (; strict_stats().injected != faults; messages += kCount) stream_both_ways(pair, kCount);
  }
  pair.round_trip();
  for (const Node* node : {&pair.a, &pair.b}) {
    const fi_xfer_counts counts = node->counts();
    CHECK_EQ(counts.messages_received, messages);
    CHECK_EQ(fi_cntr_read(node->received), messages);
    CHECK_EQ(fi_cntr_read(node->sent), messages);
    CHECK_GE(counts.reconnects, 1);
    CHECK_EQ(counts.sessions, pair.listener && node == &pair.a ? 2 : 1);  // the first was with the listener
    CHECK_EQ(counts.peer_failures, 0);
    if (pair.listener) check_no_event(node->eq);
  }
  CHECK_GE(pair.a.counts().replayed_frames + pair.b.counts().replayed_frames, 1);
}

SCENARIO(nic_a_failed_queue_pair_is_replaced, kVerbsOnly | kAlsoOnGpu) { ride_out(strict().fail_queue_pair_after); }

SCENARIO(nic_a_lost_acknowledgement_doubles_nothing, kVerbsOnly | kAlsoOnGpu) { ride_out(strict().lose_ack_after); }

SCENARIO(connected_endpoints_ride_out_a_failed_queue_pair, kVerbsOnly | kAlsoOnGpu) {
  ride_out(strict().fail_queue_pair_after, FI_EP_MSG);
}

SCENARIO(a_failure_during_the_handshake_is_survived, kVerbsOnly | kAlsoOnGpu) {
  uint64_t faults = 0;
  for (const auto fault : {strict().fail_queue_pair_after, strict().lose_ack_after}) {
    for (const uint64_t sends : {0, 1, 2}) {
      const Note note(fault == strict().lose_ack_after ? "ack lost after sends" : "failed after sends", sends);
      Pair pair;
      fault(sends);
      pair.transfer(kTierSizes[2]);
      stream_both_ways(pair, 4);
      CHECK_EQ(strict_stats().injected, ++faults);
      CHECK_EQ(pair.b.counts().messages_received, 5);
    }
  }
}

SCENARIO(an_unmatched_large_send_survives_a_fatal_queue_pair_event, kVerbsOnly | kAlsoOnGpu) {
  Pair pair;
  Buffer source(kMiB, 1);
  pair.a.send(source, pair.to_b, 1);
  pair.b.await_arrivals(1);
  CHECK_EQ(strict().raise_event(STRICT_VERBS_QP_FATAL), 2);
  pair.b.receive_and_check(kMiB, 1);
  pair.a.done(source);
  CHECK_GE(pair.a.counts().reconnects, 1);
}

SCENARIO(a_failed_resolution_is_tried_again, kVerbsOnly) {
  uint64_t faults = 0;
  for (const auto step : {STRICT_VERBS_ADDRESS, STRICT_VERBS_ROUTE}) {
    Pair pair;
    strict().fail_resolutions(step, 1);
    pair.transfer(kSmall);
    CHECK_EQ(strict_stats().injected, ++faults);
    CHECK_EQ(pair.a.counts().peer_failures, 0);
  }
}

SCENARIO(an_address_that_never_resolves_fails_the_send_alone, kVerbsOnly) {
  set("PEER_DEADLINE", "1s");
  Pair pair;
  strict().fail_resolutions(STRICT_VERBS_ADDRESS, STRICT_VERBS_FOREVER);
  CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .context = context(0)}, 0));
  CHECK_GE(pair.a.outcome(context(0)).err, 1);
  CHECK_GE(strict_stats().injected, 2);
  strict().clear_faults();
  pair.transfer(kSmall);
}

}  // namespace
}  // namespace scenarios
