// Work that shares a doorbell: what FI_MORE asks for, a write with its notice, and an acknowledgement with an answer.
#include <deque>
#include <optional>

#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

constexpr size_t kPage = 4 * kKiB;
constexpr size_t kPages = 16;
constexpr uint64_t kKey = 3;
constexpr Options kOptions = {.caps = kOneSidedCaps};

// A registered pool at each end. Nothing but a's own calls moves its work.
struct Pools {
  explicit Pools(bool has_service_thread = false) : pair((configure(has_service_thread), kOptions)) {
    write(0, 0, 0);
    pair.a.drain(1);
    pair.round_trip();
  }

  static void configure(bool has_service_thread) {
    set("RAILS", "1");
    set("PROGRESS_THREAD", has_service_thread ? "1" : "0");
  }

  // The page is also the CQ data.
  void write(size_t page, uint64_t seed, uint64_t flags) {
    const iovec from{source.data() + page * kPage, kPage};
    fill(from.iov_base, kPage, seed);
    void* desc = fi_mr_desc(local.mr);
    const fi_rma_iov to{page * kPage, kPage, kKey};
    const fi_msg_rma message{&from, &desc, 1, pair.to_b, &to, 1, from.iov_base, page};
    CHECK_OK(fi_writemsg(pair.a.ep, &message, flags | FI_COMPLETION));
  }
  void write_all(uint64_t seed, uint64_t flags_of_each, uint64_t flags_of_last) {
    for (size_t page = 0; page < kPages; ++page)
      write(page, seed + page, flags_of_each | (page + 1 < kPages ? FI_MORE : flags_of_last));
  }
  void check(size_t page, uint64_t seed) { check_pattern(window.data() + page * kPage, kPage, seed); }

  Buffer source{kPages * kPage};
  Buffer window{kPages * kPage};
  Pair pair;
  Region local{pair.a, source, 0, FI_WRITE};
  std::optional<Region> remote{std::in_place, pair.b, window, kKey};
};

SCENARIO(nic_a_batch_of_pages_has_one_doorbell_and_one_completion_from_the_nic, kVerbsOnly | kOneSided) {
  Pools pools;
  for (const uint64_t data : {uint64_t{0}, uint64_t{FI_REMOTE_CQ_DATA}}) {
    const strict_verbs_stats before = strict_stats();
    pools.write_all(data + 1, data, 0);
    CHECK_EQ(strict_stats().doorbells - before.doorbells, 1);
    CHECK_EQ(strict_stats().signalled - before.signalled, 1);
    CHECK_EQ(strict_stats().writes - before.writes, kPages);
    for (size_t page = 0; page < kPages && data != 0; ++page) {
      CHECK_EQ(pools.pair.b.next().data, page);
      pools.check(page, data + 1 + page);
    }
    pools.pair.a.drain(kPages);
    pools.pair.round_trip();
    for (size_t page = 0; page < kPages; ++page) pools.check(page, data + 1 + page);
  }
}

SCENARIO(a_lone_write_takes_its_notice_or_its_flush_along, kVerbsOnly | kOneSided) {
  Pools pools;
  for (const uint64_t flags : {FI_REMOTE_CQ_DATA, FI_DELIVERY_COMPLETE}) {
    const strict_verbs_stats before = strict_stats();
    pools.write(1, flags, flags);
    const strict_verbs_stats after = strict_stats();
    CHECK_EQ(after.doorbells - before.doorbells, 1);
    CHECK_EQ(flags == FI_REMOTE_CQ_DATA ? after.sends - before.sends : after.reads - before.reads, 1);
    flags == FI_REMOTE_CQ_DATA ? pools.pair.b.next() : pools.pair.a.next();
    pools.check(1, flags);
    if (flags == FI_REMOTE_CQ_DATA) pools.pair.a.drain(1);
  }
}

SCENARIO(a_batch_that_is_never_ended_leaves_all_the_same, kVerbsOnly | kOneSided) {
  for (const bool has_service_thread : {false, true}) {
    Pools pools(has_service_thread);
    pools.pair.a.polled = !has_service_thread;
    pools.write(2, 5, FI_MORE | FI_REMOTE_CQ_DATA);
    pools.pair.b.next();
    pools.check(2, 5);
    pools.pair.a.polled = true;
    pools.pair.a.drain(1);
  }
}

SCENARIO(a_call_for_any_peer_ends_a_batch, kVerbsOnly | kOneSided) {
  Pools pools;
  Node& node = pools.pair.a;
  Node other;
  const fi_addr_t to_other = node.insert(other.name());
  transfer(node, to_other, other, kSmall, 1);
  for (const auto& [peer, address] : {std::pair(&other, to_other), {&pools.pair.b, pools.pair.to_b}}) {
    node.polled = false;
    pools.write(3, address, FI_MORE | FI_REMOTE_CQ_DATA);
    node.inject({}, address, 2);
    CHECK_EQ(pools.pair.b.next().data, 3);
    peer->receive_and_check(0, 2);
    node.polled = true;
    node.drain(1);
  }
}

SCENARIO(nic_sends_with_fi_more_share_a_doorbell_and_keep_their_order, kVerbsOnly) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  pair.round_trip();
  std::deque<Buffer> sources;
  const uint64_t doorbells = strict_stats().doorbells;
  for (uint64_t tag = 0; tag < kPages; ++tag) {
    const Message message{sources.emplace_back(kSmall, tag), pair.to_b, tag};
    CHECK_OK(pair.a.sendmsg(message, FI_COMPLETION | (tag + 1 < kPages ? FI_MORE : 0)));
  }
  CHECK_EQ(strict_stats().doorbells - doorbells, 1);
  for (uint64_t tag = 0; tag < kPages; ++tag) {
    Buffer target(kSmall);
    pair.b.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
    CHECK_EQ(pair.b.done(target).tag, tag);
    target.check_holds(tag);
  }
  pair.a.drain(kPages);
}

// The target may use its pages again as soon as it has the CQ data, so a write must not be repeated after that.
SCENARIO(nic_pages_whose_notice_has_arrived_are_not_written_again, kVerbsOnly | kOneSided) {
  Pools pools;
  uint64_t seed = 0;
  for (const auto fault : {strict().lose_ack_after, strict().fail_queue_pair_after}) {
    const uint64_t reconnects = pools.pair.a.counts().reconnects;
    fault(0);
    pools.write_all(seed += 100, 0, FI_REMOTE_CQ_DATA);
    pools.pair.b.next();
    for (size_t page = 0; page < kPages; ++page) pools.check(page, seed + page);
    pools.window.blank();
    pools.pair.a.drain(kPages);
    pools.pair.round_trip();
    CHECK_EQ(pools.pair.a.counts().reconnects, reconnects + 1);
    pools.window.check_untouched();
    pools.pair.b.check_quiet();
  }
}

SCENARIO(nic_the_notice_of_a_rejected_write_waits_for_its_repeat, kVerbsOnly | kOneSided) {
  Pools pools;
  Buffer new_window(kPages * kPage);
  pools.remote.reset();
  pools.remote.emplace(pools.pair.b, new_window, kKey);
  pools.write_all(7, FI_REMOTE_CQ_DATA, 0);
  for (size_t count = 0; count < kPages; ++count) {
    const uint64_t page = pools.pair.b.next().data;
    check_pattern(new_window.data() + page * kPage, kPage, 7 + page);
  }
  pools.pair.a.drain(kPages);
  pools.pair.round_trip();
  pools.pair.b.check_quiet();
  CHECK_EQ(pools.pair.a.counts().reconnects, 1);
  CHECK_EQ(pools.pair.a.counts().dumps, 0);
}

SCENARIO(an_acknowledgement_that_waits_for_an_answer_leaves_without_one, kVerbsOnly) {
  Pair pair(Options{.tx_flags = FI_DELIVERY_COMPLETE});
  Buffer request(kSmall, 1);
  Buffer target(kSmall);
  for (int round = 0; round < 20; ++round) {
    pair.b.post(target, 1);
    pair.a.send(request, pair.to_b, 1);
    pair.a.polled = false;
    POLL_UNTIL(!pair.b.completions.empty());
    pair.b.done(target);
    // Every fourth time it goes computing instead.
    const bool answers = round % 4 != 3;
    if (answers) pair.b.inject({}, pair.to_a, 2);
    pair.a.polled = true;
    pair.b.polled = false;
    pair.a.done(request);
    if (answers) pair.a.receive_and_check(0, 2);
    pair.b.polled = true;
  }
}

}  // namespace
}  // namespace scenarios
