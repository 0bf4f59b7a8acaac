// Messages, RMA and atomics between every kind of memory, and the path that each takes.
#include <optional>
#include <thread>
#include <utility>

#include "gpu_cases.hpp"

namespace scenarios {
namespace {

constexpr std::array kKinds{Memory::kHost, Memory::kGpu, Memory::kOtherGpu, Memory::kManaged, Memory::kPooled};
constexpr std::array<size_t, 6> kSizes{1, 64, 3000, 20000, 100000, kMiB + 70};

void send_between(Pair& pair, Memory from, Memory to, size_t size, bool is_expected) {
  const Note note(is_expected ? "expected size" : "unexpected size", size);
  Buffer source(size, size, from);
  Buffer target(size, to);
  const uint64_t arrived = pair.b.counts().messages_received;
  if (is_expected) pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  if (!is_expected) pair.b.await_arrivals(arrived + 1);
  if (!is_expected) pair.b.post(target, 1);
  CHECK_EQ(pair.b.done(target).len, size);
  target.check_holds(size);
  pair.a.done(source);
}

void write_and_read(Node& node, Remote remote, Buffer& behind, Memory kind, size_t size) {
  const Note note("size", size);
  Buffer local(size, size, kind);
  behind.blank();
  start_write(node, local, remote);
  node.done(local);
  behind.check_prefix(size, size);
  local.blank();
  start_read(node, local, remote);
  node.done(local);
  local.check_holds(size);
}

template <typename Visit>
void for_each_mix(Visit visit) {
  for (const Memory near : kKinds) {
    for (const Memory far : kKinds) {
      const Note note("kinds", static_cast<int>(near) * 10 + static_cast<int>(far));
      if (near <= Memory::kGpu || far <= Memory::kGpu) visit(near, far);
    }
  }
}

SCENARIO(gpu_messages_go_between_any_two_kinds_of_memory, kGpuOnly) {
  Pair pair;
  bool is_expected = false;
  for_each_mix([&](Memory from, Memory to) {
    for (const size_t size : kSizes) send_between(pair, from, to, size, is_expected = !is_expected);
    is_expected = !is_expected;
  });
}

SCENARIO(gpu_rma_goes_between_any_two_kinds_of_memory, kGpuOnly | kOneSided) {
  Pair pair(kOneSidedOptions);
  uint64_t key = 0;
  for_each_mix([&](Memory near, Memory far) {
    Buffer behind(kSizes.back(), far);
    const Region region(pair.b, behind, ++key);
    for (const size_t size : kSizes) write_and_read(pair.a, region.at(pair.to_b), behind, near, size);
  });
}

SCENARIO(gpu_memory_reaches_a_peer_without_hmem, kGpuOnly) {
  Pair pair(kOneSidedOptions, {.caps = kOneSidedCaps, .tx_flags = FI_DELIVERY_COMPLETE, .hmem = false});
  CHECK_EQ(pair.b.info->caps & FI_HMEM, 0);
  Buffer on_host(kManyChunks, Memory::kHost);
  Buffer on_gpu(kManyChunks);
  const Region theirs(pair.b, on_host, 1);
  const Region ours(pair.a, on_gpu, 1);
  for (const size_t size : {kSmall, kManyChunks}) {
    send_between(pair, Memory::kGpu, Memory::kHost, size, true);
    write_and_read(pair.a, theirs.at(pair.to_b), on_host, Memory::kGpu, size);
    write_and_read(pair.b, ours.at(pair.to_a), on_gpu, Memory::kHost, size);
  }
}

SCENARIO(gpu_vectors_mix_host_and_gpu_pieces, kGpuOnly) {
  Pair pair(kOneSidedOptions);
  for (const size_t part : {size_t{10}, size_t{7000}, kMiB / 2 + 8}) {
    const Note note("part", part);
    std::vector<Buffer> parts;
    std::array<iovec, 3> from{};
    std::array<iovec, 3> to{};
    for (size_t index = 0; index < from.size(); ++index) {
      from[index] = {parts.emplace_back(part, index, index == 1 ? Memory::kHost : Memory::kGpu).data(), part};
      to[index] = {parts.emplace_back(part, index == 2 ? Memory::kHost : Memory::kGpu).data(), part};
    }
    const auto check_and_blank = [&] {
      for (size_t index = 0; index < to.size(); ++index) {
        parts[index * 2 + 1].check_holds(index);
        parts[index * 2 + 1].blank();
      }
    };
    CHECK_OK(fi_trecvv(pair.b.ep, to.data(), nullptr, to.size(), FI_ADDR_UNSPEC, 1, 0, context(1)));
    CHECK_OK(fi_tsendv(pair.a.ep, from.data(), nullptr, from.size(), pair.to_b, 1, context(2)));
    pair.b.done(context(1));
    check_and_blank();
    pair.a.done(context(2));

    Buffer behind(3 * part);
    const Region region(pair.b, behind, part);
    CHECK_OK(fi_writev(pair.a.ep, from.data(), nullptr, from.size(), pair.to_b, 0, part, context(3)));
    pair.a.done(context(3));
    CHECK_OK(fi_readv(pair.a.ep, to.data(), nullptr, to.size(), pair.to_b, 0, part, context(4)));
    pair.a.done(context(4));
    check_and_blank();
  }
}

SCENARIO(gpu_counts_name_the_path, kGpuOnly) {
  Pair pair;
  send_between(pair, Memory::kGpu, Memory::kGpu, 3000, true);
  CHECK_EQ(pair.a.counts().gpu_staged_bytes, 3000);
  CHECK_EQ(pair.b.counts().gpu_staged_bytes, 3000);
  send_between(pair, Memory::kGpu, Memory::kGpu, kManyChunks, true);
  const bool is_staged = !on_shm() && !nic_reaches_gpu();
  for (const Node* node : {&pair.a, &pair.b}) {
    const fi_xfer_counts counts = node->counts();
    CHECK_EQ(counts.gpu_staged_bytes, 3000 + (is_staged ? kManyChunks : 0));
    CHECK_EQ(counts.gpu_direct_bytes, nic_reaches_gpu() ? kManyChunks : 0);
    CHECK_EQ(counts.gpu_ipc_bytes, on_shm() && node == &pair.b ? kManyChunks : 0);
  }
}

SCENARIO(gpu_many_long_messages_cross_within_bounded_staging, kGpuOnly) {
  constexpr size_t kEachWay = 32;
  constexpr size_t kSize = kMiB + kMiB / 2;
  const stand_in::Control& driver = stand_in_driver();
  Pair pair;
  std::vector<Buffer> buffers;
  for (size_t index = 0; index < 2 * kEachWay; ++index) {
    const bool forth = index % 2 == 0;
    (forth ? pair.b : pair.a).post(buffers.emplace_back(kSize, Memory::kManaged), index);
    (forth ? pair.a : pair.b)
        .send(buffers.emplace_back(kSize, index, Memory::kManaged), forth ? pair.to_b : pair.to_a, index);
  }
  pair.a.drain(2 * kEachWay);
  pair.b.drain(2 * kEachWay);
  for (size_t index = 0; index < 2 * kEachWay; ++index) buffers[index * 2].check_holds(index);
  // Each side has moved 96 MiB, and a slab is 32.
  CHECK_LE(driver.calls("cuMemHostRegister"), 4);
}

SCENARIO(gpu_memory_goes_to_its_own_endpoint, kGpuOnly | kNoTraffic) {
  Node node(kOneSidedOptions);
  const fi_addr_t self = node.insert(node.name());
  Buffer behind(kSizes.back());
  const Region region(node, behind, 1);
  for (const size_t size : kSizes) {
    transfer(node, self, node, size, size);
    for (const Memory kind : {Memory::kHost, Memory::kGpu}) write_and_read(node, region.at(self), behind, kind, size);
  }
  CHECK(node.counts().gpu_ipc_bytes != 0);
}

SCENARIO(gpu_injects_carry_the_bytes_of_their_call, kGpuOnly) {
  Pair pair(kOneSidedOptions);
  Buffer source(kInjectSize);
  Buffer behind(kInjectSize);
  const Region region(pair.b, behind, 1);
  for (uint64_t seed = 0; seed < 4; ++seed) {
    source.refill(seed);
    pair.a.inject(source, pair.to_b, seed);
  }
  CHECK_OK(fi_inject_write(pair.a.ep, source.data(), source.size(), pair.to_b, 0, 1));
  source.blank();
  for (uint64_t seed = 0; seed < 4; ++seed) pair.b.receive_and_check(kInjectSize, seed);
  POLL_UNTIL(fi_cntr_read(pair.a.writes) == 1);
  behind.check_holds(3);
  Buffer too_long(kInjectSize + 1);
  CHECK_EQ(fi_tinject(pair.a.ep, too_long.data(), too_long.size(), pair.to_b, 0), -FI_EMSGSIZE);
}

SCENARIO(gpu_atomics_take_gpu_memory_in_every_place, kGpuOnly | kOneSided) {
  Pair pair(kOneSidedOptions);
  uint64_t key = 0;
  for_each_mix([&](Memory near, Memory far) {
    Buffer behind(8, far);
    Buffer local(24, near);
    const Region region(pair.b, behind, ++key);
    uint8_t* const operand = local.data();
    uint8_t* const compared = operand + 8;
    uint8_t* const result = operand + 16;
    set_word(behind.data(), 5);
    set_word(operand, 7);
    set_word(compared, 19);
    // Neither waits for the one before.
    CHECK_OK(fi_atomic(pair.a.ep, operand, 1, nullptr, pair.to_b, 0, key, FI_UINT64, FI_SUM, context(0)));
    CHECK_OK(fi_inject_atomic(pair.a.ep, operand, 1, pair.to_b, 0, key, FI_UINT64, FI_SUM));
    set_word(operand, 100);
    CHECK_OK(fi_compare_atomic(pair.a.ep, operand, 1, nullptr, compared, nullptr, result, nullptr, pair.to_b, 0, key,
                               FI_UINT64, FI_CSWAP, context(1)));
    pair.a.done(context(1));
    CHECK_EQ(word_at(result), 19);
    CHECK_EQ(word_at(behind.data()), 100);
    pair.a.done(context(0));

    std::array<uint64_t, 2> twice{1, 2};
    const fi_ioc operands{twice.data(), 2};
    const std::array<fi_rma_ioc, 2> same{{{0, 1, key}, {0, 1, key}}};
    const fi_msg_atomic message{&operands, nullptr, 1, pair.to_b, same.data(), 2, FI_UINT64, FI_SUM, context(2), 0};
    CHECK_OK(fi_atomicmsg(pair.a.ep, &message, FI_COMPLETION));
    pair.a.done(context(2));
    CHECK_EQ(word_at(behind.data()), 103);
  });
}

SCENARIO(gpu_atomics_through_two_endpoints_lose_no_update, kGpuOnly | kOneSided) {
  constexpr uint64_t kEach = 100;
  Pair pair(kOneSidedOptions);
  Options beside = kOneSidedOptions;
  beside.sibling = &pair.b;
  const Node second(beside);
  const std::array targets{pair.to_b, pair.a.insert(second.name())};
  Buffer total(8);
  set_word(total.data(), 0);
  const Region region(pair.b, total, 1);
  std::vector<uint64_t> results(2 * kEach);
  for (size_t index = 0; index < results.size(); ++index)
    start_fetch_add(pair.a, &results[index], region.at(targets[index % 2]));
  pair.a.drain(results.size());
  CHECK_EQ(word_at(total.data()), results.size());
  for (size_t index = 2; index < results.size(); ++index) CHECK(results[index - 2] < results[index]);
}

// Each round's buffers have the addresses of the last round's.
void use_fresh_buffers(Node& node, fi_addr_t peer, bool leads, const Wire& wire) {
  for (uint64_t round = 0; round < 4; ++round) {
    Buffer buffer(kLarge, round);
    if (!leads) buffer.blank();
    leads ? node.send(buffer, peer, round) : node.post(buffer, round);
    node.done(buffer);
    buffer.check_holds(round);

    std::optional<Region> region;
    if (!leads) region.emplace(node, buffer, round);
    leads ? wire.await() : wire.signal();
    if (leads) {
      buffer.refill(round + 10);
      start_write(node, buffer, {peer, 0, round});
      node.done(buffer);
      buffer.blank();
      start_read(node, buffer, {peer, 0, round});
      node.done(buffer);
    }
    leads ? wire.signal() : wire.await();
    buffer.check_holds(round + 10);
  }
}

SCENARIO(gpu_memory_allocated_again_never_travels_stale, kGpuOnly) {
  Process other([](const Wire& wire) {
    Node node(kOneSidedOptions);
    use_fresh_buffers(node, wire.meet(node), false, wire);
    CHECK_EQ(node.counts().gpu_ipc_bytes, on_shm() ? 12 * kLarge : 0);
    if (const stand_in::Control* driver = stand_in::find()) {
      CHECK_LE(driver->open_handles(), 1);
      IDLE_UNTIL(driver->open_handles() == 0);
    }
    wire.signal();
  });
  Node node(kOneSidedOptions);
  use_fresh_buffers(node, other.meet(node), true, other);
  CHECK_EQ(node.counts().gpu_direct_bytes, nic_reaches_gpu() ? 12 * kLarge : 0);
  other.await();
  other.join();
}

SCENARIO(gpu_memory_that_is_freed_is_unpinned, kGpuOnly | kVerbsOnly) {
  strict().reach_gpus(STRICT_VERBS_DMABUF);
  set("RAILS", "1");
  Pair pair;
  std::optional<Buffer> source(std::in_place, 2 * kLarge, 1);
  Buffer target(2 * kLarge);
  pair.b.post(target, 1);
  pair.a.send(*source, pair.to_b, 1);
  pair.b.done(target);
  pair.a.done(*source);
  const uint64_t pinned = strict_stats().registrations_live;
  source.reset();
  IDLE_UNTIL(strict_stats().registrations_live == pinned - 1);
}

SCENARIO(gpu_pages_from_a_registered_pool_cost_no_driver_call, kGpuOnly | kVerbsOnly | kOneSided) {
  constexpr size_t kPage = 16 * kKiB;
  constexpr size_t kPages = 64;
  const stand_in::Control& driver = stand_in_driver();
  strict().reach_gpus(STRICT_VERBS_DMABUF);
  Pair pair({.caps = kOneSidedCaps, .mr_mode = kDescribedMode});
  Buffer source(kPage * kPages, 1);
  Buffer target(source.size());
  const Region ours(pair.a, source, 0);
  const Region theirs(pair.b, target, 0);
  const Remote to = theirs.at(pair.to_b);
  for (int round = 0; round < 2; ++round) {
    const uint64_t calls = driver.calls(nullptr);
    for (size_t page = 0; page < kPages; ++page) {
      CHECK_OK(fi_write(pair.a.ep, source.data() + page * kPage, kPage, fi_mr_desc(ours.mr), to.peer,
                        to.address + page * kPage, to.key, nullptr));
    }
    pair.a.drain(kPages);
    CHECK_EQ(driver.calls(nullptr), calls);
  }
  CHECK_EQ(pair.a.counts().gpu_direct_bytes, 2 * source.size());
  target.check_holds(1);
}

// The stand-in's memory needs no flush, so only the call shows it.
SCENARIO(gpu_is_flushed_before_a_nics_write_is_reported, kGpuOnly | kVerbsOnly) {
  const stand_in::Control& driver = stand_in_driver();
  strict().reach_gpus(STRICT_VERBS_DMABUF);
  set("PROGRESS_THREAD", "no");
  Pair pair({.caps = kOneSidedCaps});
  Buffer local(kLarge, 1);
  Buffer behind(kLarge);
  const Region region(pair.b, behind, 1);
  const Remote remote = region.at(pair.to_b);
  uint64_t flushes = 0;
  const auto has_flushed = [&] {
    const uint64_t now = driver.calls("cuFlushGPUDirectRDMAWrites");
    return std::exchange(flushes, now) != now;
  };
  start_write(pair.a, local, remote);
  pair.a.done(local);
  CHECK(!has_flushed());
  CHECK_OK(writemsg(pair.a, {local.data(), 8}, remote, FI_FENCE | FI_COMPLETION));
  pair.a.done(local);
  CHECK(has_flushed());
  CHECK_OK(writemsg(pair.a, local, remote, FI_DELIVERY_COMPLETE | FI_COMPLETION));
  pair.a.done(local);
  CHECK(has_flushed());
  CHECK_OK(writemsg(pair.a, local, remote, FI_REMOTE_CQ_DATA | FI_COMPLETION, 7));
  CHECK_EQ(pair.b.next().data, 7);
  CHECK(has_flushed());
  pair.a.done(local);
  start_read(pair.a, local, remote);
  pair.a.done(local);
  CHECK(has_flushed());
  pair.transfer(kLarge);
  CHECK(has_flushed());
}

SCENARIO(gpu_copies_go_on_for_sleepers_and_with_no_call, kGpuOnly) {
  Pair pair({.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
  pair.round_trip();
  for (const size_t size : {kSmall, kManyChunks}) {
    Buffer source(size, 1, Memory::kManaged);
    Buffer target(size);
    const uint64_t arrived = pair.b.counts().messages_received;
    pair.a.send(source, pair.to_b, 1);
    IDLE_UNTIL(pair.b.counts().messages_received != arrived);
    std::thread sleeper([&] {
      fi_cq_tagged_entry entry{};
      CHECK_EQ(fi_cq_sread(pair.b.cq, &entry, 1, nullptr, patience_ms()), 1);
    });
    sleep_ms(20);
    pair.b.post(target, 1);
    sleeper.join();
    target.check_holds(1);
    pair.a.done(source);
  }
}

}  // namespace
}  // namespace scenarios
