// Reads and writes: their forms, their completions and their events.
#include <cstring>
#include <vector>

#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kKey = 0xfedcba9876543210;
constexpr uint64_t kData = 0x8877665544332211;
constexpr std::array<size_t, 6> kSizes = {1, kSmall, kInjectSize, kTierSizes[2], kLarge, kMiB + 1};

enum WriteForm { kWrite, kWriteVector, kWriteMessage, kWriteMessageData, kWriteData, kInject, kInjectData, kForms };

ssize_t write_in_form(int form, const Node& node, Bytes bytes, Remote to) {
  const size_t half = bytes.size / 2;
  const std::array<iovec, 2> pieces = {{{bytes.data, half}, {bytes.data + half, bytes.size - half}}};
  switch (form) {
    case kWrite: return fi_write(node.ep, bytes.data, bytes.size, nullptr, to.peer, to.address, to.key, bytes.data);
    case kWriteVector: return fi_writev(node.ep, pieces.data(), nullptr, 2, to.peer, to.address, to.key, bytes.data);
    case kWriteMessage: return writemsg(node, bytes, to, FI_DELIVERY_COMPLETE, kData);
    case kWriteMessageData: return writemsg(node, bytes, to, FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA, kData);
    case kWriteData:
      return fi_writedata(node.ep, bytes.data, bytes.size, nullptr, kData, to.peer, to.address, to.key, bytes.data);
    case kInject: return fi_inject_write(node.ep, bytes.data, bytes.size, to.peer, to.address, to.key);
    default: return fi_inject_writedata(node.ep, bytes.data, bytes.size, kData, to.peer, to.address, to.key);
  }
}

void check_notice(const Completion& entry, size_t length, uint64_t data) {
  CHECK(entry.op_context == nullptr);
  CHECK_EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
  CHECK_EQ(entry.len, length);
  CHECK_EQ(entry.data, data);
}

SCENARIO(nic_rma_writes_in_every_form, kOneSided | kNoRnr | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  constexpr size_t kOffset = 5;
  Buffer window(kOffset + kSizes.back());
  const Region region(pair.b, window, kKey);
  CHECK_OK(fi_recv(pair.b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(0)));  // no write may consume it
  uint64_t writes = 0;
  for (const size_t size : kSizes) {
    for (int form = 0; form < (size > kInjectSize ? kInject : kForms); ++form) {
      const Note note("size", size);
      const Note which("form", form);
      Buffer source(size, ++writes);
      CHECK_OK(write_in_form(form, pair.a, source, region.at(pair.to_b) + kOffset));
      if (form >= kInject) {
        source.blank();
      } else {
        CHECK_EQ(pair.a.done(source).flags, FI_RMA | FI_WRITE);
      }
      POLL_UNTIL(fi_cntr_read(pair.a.writes) == writes);
      check_blank(window.data(), kOffset);
      check_pattern(window.data() + kOffset, size, writes);
      check_blank(window.data() + kOffset + size, 16);
      if (form == kWriteMessageData || form == kWriteData || form == kInjectData) {
        check_notice(pair.b.next(), size, kData);
      }
    }
  }
  CHECK_EQ(fi_cntr_read(pair.a.reads) + fi_cntr_read(pair.a.sent) + fi_cntr_read(pair.b.received), 0);
}

SCENARIO(nic_rma_reads_in_every_form, kOneSided | kNoRnr | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  constexpr size_t kOffset = 3;
  Buffer window(kOffset + kSizes.back());
  fill(window.data() + kOffset, kSizes.back(), 1);
  const Region region(pair.b, window, kKey);
  const Remote from = region.at(pair.to_b) + kOffset;
  for (const size_t size : kSizes) {
    const Note note("size", size);
    std::array<Buffer, 3> targets = {Buffer(size), Buffer(size), Buffer(size)};
    uint8_t* scattered = targets[2].data();
    const std::array<iovec, 2> pieces = {{{scattered, size / 2}, {scattered + size / 2, size - size / 2}}};
    start_read(pair.a, targets[0], from);
    CHECK_OK(readmsg(pair.a, targets[1], from, 0));
    CHECK_OK(fi_readv(pair.a.ep, pieces.data(), nullptr, 2, from.peer, from.address, from.key, scattered));
    for (Buffer& target : targets) {
      CHECK_EQ(pair.a.done(target).flags, FI_RMA | FI_READ);
      target.check_holds(1);
    }
  }
  CHECK_EQ(fi_cntr_read(pair.a.reads), 3 * kSizes.size());
  CHECK_EQ(fi_cntr_read(pair.a.writes), 0);
}

SCENARIO(nic_rma_vectors_on_both_sides_span_regions, kOneSided) {
  Pair pair(kOneSidedOptions);
  CHECK_GE(pair.a.info->tx_attr->rma_iov_limit, 3);
  for (const size_t unit : {size_t{2}, size_t{1000}, kLarge}) {
    const Note note("unit", unit);
    Buffer first(4 * unit);
    Buffer second(3 * unit);
    const Region first_region(pair.b, first, 1);
    const Region second_region(pair.b, second, 2);
    Buffer local(6 * unit, unit);
    const auto run = [&](auto call) {
      std::array<iovec, 3> near = {
          {{local.data(), 1}, {local.data() + 1, 4 * unit}, {local.data() + 1 + 4 * unit, 2 * unit - 1}}};
      std::array<fi_rma_iov, 3> far = {{{2 * unit, 2 * unit, 1}, {0, 3 * unit, 2}, {0, unit, 1}}};
      const fi_msg_rma message = {near.data(), nullptr, near.size(), pair.to_b, far.data(), far.size(), context(1), 0};
      CHECK_OK(call(pair.a.ep, &message, FI_DELIVERY_COMPLETE));
      // The arrays are the caller's again.
      near = {};
      far = {};
      pair.a.done(context(1));
    };
    run(fi_writemsg);
    CHECK_OK(std::memcmp(first.data() + 2 * unit, local.data(), 2 * unit));
    CHECK_OK(std::memcmp(second.data(), local.data() + 2 * unit, 3 * unit));
    CHECK_OK(std::memcmp(first.data(), local.data() + 5 * unit, unit));
    check_blank(first.data() + unit, unit);
    local.blank();
    run(fi_readmsg);
    local.check_holds(unit);
  }
  CHECK_EQ(fi_cntr_read(pair.a.writes), 3);
  CHECK_EQ(fi_cntr_read(pair.a.reads), 3);
}

SCENARIO(rma_of_zero_bytes_completes_counts_and_carries_data, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  Buffer window(kSmall);
  const Region region(pair.b, window, kKey);
  CHECK_OK(fi_write(pair.a.ep, nullptr, 0, nullptr, pair.to_b, 0, kKey, context(0)));
  CHECK_OK(fi_read(pair.a.ep, nullptr, 0, nullptr, pair.to_b, 0, kKey, context(1)));
  CHECK_OK(fi_writedata(pair.a.ep, nullptr, 0, nullptr, kData, pair.to_b, 0, kKey, context(2)));
  pair.a.drain(3);
  check_notice(pair.b.next(), 0, kData);
  CHECK_EQ(fi_cntr_read(pair.a.writes), 2);
  CHECK_EQ(fi_cntr_read(pair.a.reads), 1);
  window.check_untouched();
}

// Small writes of every size, accepted before there is a connection or a key.
void write_every_size_as_first_contact() {
  set("PROGRESS_THREAD", "0");
  Pair pair(kOneSidedOptions);
  constexpr size_t kSlot = 600;
  Buffer window(kSlot * (kSlot + 1));
  const Region region(pair.b, window, kKey);
  Buffer scratch(kSlot);
  for (size_t size = 0; size <= kSlot; ++size) {
    scratch.refill(size);
    const Remote to = region.at(pair.to_b) + size * kSlot;
    CHECK_OK(size % 2 == 0 ? write_in_form(kInject, pair.a, {scratch.data(), size}, to)
                           : writemsg(pair.a, {scratch.data(), size}, to, FI_INJECT | FI_DELIVERY_COMPLETE));
  }
  scratch.blank();
  pair.a.drain(kSlot / 2);
  POLL_UNTIL(fi_cntr_read(pair.a.writes) == kSlot + 1);
  for (size_t size = 0; size <= kSlot; ++size) {
    const Note note("size", size);
    check_pattern(window.data() + size * kSlot, size, size);
    check_blank(window.data() + size * kSlot + size, kSlot - size);
  }
}

SCENARIO(rma_as_first_contact, kShmOnly | kOneSided | kAlsoOnGpu) { write_every_size_as_first_contact(); }

SCENARIO(rma_as_first_contact_with_the_inline_limit_clamped, kVerbsOnly | kOneSided) {
  set("MAX_INLINE", "512");
  CHECK_OK(strict().set_model("mlx5"));
  for (const int granted : {0, 48, 96, 512}) {
    const Note note("inline bytes", granted);
    strict().clamp_inline(granted);
    write_every_size_as_first_contact();
  }
}

SCENARIO(rma_notice_follows_all_of_its_data, kOneSided | kAlsoOnGpu) {
  Pair pair({.caps = kOneSidedCaps});
  Buffer window(2 * kMiB);
  const Region region(pair.b, window, kKey);
  for (uint64_t round = 0; round < 3; ++round) {
    Buffer source(window.size(), round);
    CHECK_OK(writemsg(pair.a, source, region.at(pair.to_b), FI_REMOTE_CQ_DATA, round));
    check_notice(pair.b.next(), window.size(), round);
    window.check_holds(round);
    pair.a.done(source);
  }
}

SCENARIO(nic_rma_fence_holds_back_what_follows, kOneSided | kAlsoOnGpu) {
  Pair pair({.caps = kOneSidedCaps});
  Buffer window(kMiB);
  const Region region(pair.b, window, kKey);
  const Remote remote = region.at(pair.to_b);
  // The first round's write also has to wait for its key.
  for (uint64_t round = 0; round < 4; round += 2) {
    Buffer source(window.size(), round);
    start_write(pair.a, source, remote);
    CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .tag = 1, .context = context(0)}, FI_FENCE));
    pair.a.inject({}, pair.to_b, 2);
    pair.b.receive_and_check(0, 2);
    window.check_holds(round);
    pair.b.receive_and_check(0, 1);

    Buffer before(window.size());
    Buffer update(window.size(), round + 1);
    Buffer after(window.size());
    start_read(pair.a, before, remote);
    CHECK_OK(writemsg(pair.a, update, remote, FI_FENCE));
    CHECK_OK(readmsg(pair.a, after, remote, FI_FENCE));
    pair.a.drain(5);
    before.check_holds(round);
    after.check_holds(round + 1);
  }
}

// MPICH flushes a window by comparing one counter with the number of operations that it has issued.
SCENARIO(rma_counters_alone_can_flush_a_window, kOneSided | kAlsoOnGpu) {
  Options options = kOneSidedOptions;
  options.tx_bind = FI_SELECTIVE_COMPLETION;
  Pair pair(options, kOneSidedOptions);
  constexpr uint64_t kCount = 300;
  Buffer window(kCount * kSmall);
  const Region region(pair.b, window, kKey);
  Buffer source(window.size(), 1);
  for (uint64_t i = 0; i < kCount; ++i) {
    CHECK_OK(fi_inject_write(pair.a.ep, source.data() + i * kSmall, kSmall, pair.to_b, i * kSmall, kKey));
  }
  CHECK_OK(fi_cntr_wait(pair.a.writes, kCount, patience_ms()));
  window.check_holds(1);

  Buffer target(window.size());
  CHECK_OK(fi_read(pair.a.ep, target.data(), target.size(), nullptr, pair.to_b, 0, kKey, nullptr));
  CHECK_OK(fi_cntr_wait(pair.a.reads, 1, patience_ms()));
  target.check_holds(1);

  // The reads of a rendezvous are the provider's own.
  transfer(pair.b, pair.to_a, pair.a, kLarge, 2);
  CHECK_EQ(fi_cntr_read(pair.a.reads), 1);
  CHECK_EQ(fi_cntr_read(pair.a.writes), kCount);
}

SCENARIO(rma_events_count_at_the_target_endpoint, kOneSided | kAlsoOnGpu) {
  Options options = kOneSidedOptions;
  options.caps |= FI_RMA_EVENT;
  Pair pair(kOneSidedOptions, options);
  Buffer window(kMiB + 1);
  const Region region(pair.b, window, kKey);
  uint64_t count = 0;
  for (const size_t size : kSizes) {
    Buffer source(size, ++count);
    start_write(pair.a, source, region.at(pair.to_b));
    POLL_UNTIL(fi_cntr_read(pair.b.remote_writes) == count);
    window.check_prefix(size, count);
    pair.a.done(source);
    read_and_check(pair.a, size, region.at(pair.to_b), count);
    POLL_UNTIL(fi_cntr_read(pair.b.remote_reads) == count);
  }
  CHECK_OK(fi_atomic(pair.a.ep, &count, 1, nullptr, pair.to_b, 0, kKey, FI_UINT64, FI_SUM, context(0)));
  pair.a.done(context(0));
  pair.round_trip();
  CHECK_EQ(fi_cntr_read(pair.b.remote_writes), count + 1);
  CHECK_EQ(fi_cntr_read(pair.b.remote_reads), count);
}

SCENARIO(rma_events_count_at_their_own_region, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions, {.caps = kOneSidedCaps | FI_RMA_EVENT});
  fi_cntr_attr attributes{};
  fid_cntr* counter = nullptr;
  CHECK_OK(fi_cntr_open(pair.b.domain, &attributes, &counter, nullptr));
  {
    Buffer watched(kLarge);
    Buffer unwatched(kLarge);
    const Region watched_region(pair.b, watched, 1);
    const Region unwatched_region(pair.b, unwatched, 2);
    CHECK_OK(fi_mr_bind(watched_region.mr, &counter->fid, FI_REMOTE_WRITE));
    CHECK_OK(fi_mr_enable(watched_region.mr));
    for (const size_t size : kTierSizes) {
      write_and_wait(pair.a, size, unwatched_region.at(pair.to_b), 1);
      write_and_wait(pair.a, size, watched_region.at(pair.to_b), 1);
      read_and_check(pair.a, size, watched_region.at(pair.to_b), 1);
    }
    pair.round_trip();
    CHECK_EQ(fi_cntr_read(counter), kTierSizes.size());
    CHECK_EQ(fi_close(&counter->fid), -FI_EBUSY);
  }
  CHECK_OK(fi_close(&counter->fid));
}

// Serves one region under kKey, and makes no libfabric call until it is told to end.
void computing_target(const Wire& wire) {
  Node node(kOneSidedOptions);
  const Pages window(kMiB);
  const Region region(node, window, kKey);
  const Address name = node.name();
  wire.put(&name, sizeof name);
  wire.await_idle();
}

Remote find_target(const Node& node, const Wire& target) {
  Address name{};
  target.get(&name, sizeof name);
  return {node.insert(name), 0, kKey};
}

SCENARIO(rma_reaches_a_computing_target_that_does_not_know_the_initiator, kOneSided | kAlsoOnGpu) {
  const Process target(computing_target);
  Node node(kOneSidedOptions);
  const Remote remote = find_target(node, target);
  for (uint64_t expected = 0; expected < 3; ++expected) {
    uint64_t found = 99;
    start_fetch_add(node, &found, remote);
    node.done(&found);
    CHECK_EQ(found, expected);
  }
  for (const size_t size : kTierSizes) {
    write_and_wait(node, size, remote, size);
    read_and_check(node, size, remote, size);
  }
  target.signal();
}

SCENARIO(nic_rma_needs_no_cpu_at_the_target, kVerbsOnly | kOneSided | kAlsoOnGpu) {
  const Process target(computing_target);
  Node node(kOneSidedOptions);
  const Remote remote = find_target(node, target);
  write_and_wait(node, kSmall, remote, 0);
  const fi_xfer_counts before = node.counts();
  target.stop();
  for (const size_t size : kTierSizes) {
    write_and_wait(node, size, remote, size);
    read_and_check(node, size, remote, size);
  }
  target.resume();
  CHECK_EQ(node.counts().rma_direct - before.rma_direct, 2 * kTierSizes.size());
  CHECK_EQ(node.counts().rma_served, before.rma_served);
  target.signal();
}

SCENARIO(rma_to_a_killed_target_fails_without_a_dump, kOneSided | kAlsoOnGpu) {
  Process target(computing_target);
  set("PEER_DEADLINE", "1s");
  Node node(kOneSidedOptions);
  const Remote remote = find_target(node, target);
  write_and_wait(node, kSmall, remote, 0);
  target.stop();
  Buffer buffer(kSmall);
  uint64_t result = 0;
  start_write(node, buffer, {remote.peer, 0, kKey + 1});  // its refresh will get no answer
  start_fetch_add(node, &result, remote);
  poll_for(10);
  target.kill();
  const int error = node.outcome(buffer.data()).err;
  CHECK(error != 0 && error != FI_EKEYREJECTED && error != FI_EACCES);
  CHECK_GE(node.outcome(&result).err, 1);
  CHECK_EQ(node.counts().dumps, 0);
  CHECK_EQ(node.counts().peer_failures, 1);
}

SCENARIO(rma_to_self, kNoTraffic) {
  Node node(kOneSidedOptions);
  Buffer window(kSizes.back());
  const Region region(node, window, kKey);
  const Remote self = region.at(node.insert(node.name()));
  for (const size_t size : kSizes) {
    write_and_wait(node, size, self, size);
    window.check_prefix(size, size);
    read_and_check(node, size, self, size);
  }
}

SCENARIO(nic_rma_events_happen_once_across_a_reconnect, kVerbsOnly | kOneSided | kAlsoOnGpu) {
  Options options = kOneSidedOptions;
  options.caps |= FI_RMA_EVENT;
  Pair pair(options);
  constexpr uint64_t kCount = 16;
  Buffer window(kCount * kLarge);
  const Region region(pair.b, window, kKey);
  pair.round_trip();
  uint64_t faults = 0;
  for (const auto fault : {strict().fail_queue_pair_after, strict().lose_ack_after}) {
    for (const uint64_t sends : {0, 3, 9}) {
      const Note note("fault", faults);
      fault(sends);
      std::vector<Buffer> sources;
      for (uint64_t i = 0; i < kCount; ++i) {
        Buffer& source = sources.emplace_back(kTierSizes[i % kTierSizes.size()], faults + i);
        CHECK_OK(writemsg(pair.a, source, region.at(pair.to_b) + i * kLarge, FI_REMOTE_CQ_DATA, i));
      }
      uint64_t seen = 0;
      for (uint64_t i = 0; i < kCount; ++i) {
        const Completion entry = pair.b.next();
        check_pattern(window.data() + entry.data * kLarge, sources.at(entry.data).size(), faults + entry.data);
        seen |= uint64_t{1} << entry.data;
      }
      CHECK_EQ(seen, (1U << kCount) - 1);
      pair.a.drain(kCount);
      CHECK_EQ(strict_stats().injected, ++faults);
    }
  }
  pair.round_trip();
  CHECK_EQ(fi_cntr_read(pair.b.remote_writes), faults * kCount);
  CHECK_GE(pair.a.counts().reconnects, 1);
  CHECK_EQ(pair.a.counts().dumps, 0);
}

SCENARIO(rma_with_bad_arguments_is_refused_at_once, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  Buffer window(2 * kInjectSize);
  const Region region(pair.b, window, kKey);
  Buffer source(kInjectSize + 1, 1);
  CHECK_EQ(write_in_form(kInject, pair.a, source, region.at(pair.to_b)), -FI_EMSGSIZE);
  CHECK_EQ(writemsg(pair.a, source, region.at(pair.to_b), FI_INJECT), -FI_EMSGSIZE);
  CHECK_EQ(writemsg(pair.a, source, region.at(77), 0), -FI_EINVAL);
  CHECK_EQ(fi_readmsg(pair.a.ep, nullptr, 0), -FI_EINVAL);

  const iovec local = {source.data(), 8};
  const std::vector<fi_rma_iov> remote(pair.a.info->tx_attr->rma_iov_limit + 1, {0, 4, kKey});
  for (const size_t count : {size_t{1}, remote.size()}) {  // too few bytes, and too many pieces
    const fi_msg_rma message = {&local, nullptr, 1, pair.to_b, remote.data(), count, nullptr, 0};
    CHECK_EQ(fi_writemsg(pair.a.ep, &message, 0), -FI_EINVAL);
  }
  const fi_msg_rma no_local = {nullptr, nullptr, 1, pair.to_b, remote.data(), 1, nullptr, 0};
  const fi_msg_rma no_remote = {&local, nullptr, 1, pair.to_b, nullptr, 1, nullptr, 0};
  CHECK_EQ(fi_writemsg(pair.a.ep, &no_local, 0), -FI_EINVAL);
  CHECK_EQ(fi_writemsg(pair.a.ep, &no_remote, 0), -FI_EINVAL);
  write_and_wait(pair.a, kSmall, region.at(pair.to_b), 2);
  window.check_prefix(kSmall, 2);
}

SCENARIO(rma_large_writes_on_one_host_try_the_ring_too, kShmOnly | kOneSided) {
  Pair pair(kOneSidedOptions);
  constexpr uint64_t kWrites = 200;
  Buffer window(kLarge);
  const Region region(pair.b, window, kKey);
  for (uint64_t seed = 0; seed < kWrites; ++seed) {
    write_and_wait(pair.a, kLarge, region.at(pair.to_b), seed);
    window.check_holds(seed);
  }
  CHECK_GE(pair.b.counts().direct_bytes, kLarge);
  CHECK_LE(pair.b.counts().direct_bytes, (kWrites - 1) * kLarge);
}

}  // namespace
}  // namespace scenarios
