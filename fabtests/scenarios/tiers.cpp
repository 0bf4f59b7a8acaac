// Which way a message travels, by its size and by what the kernel allows.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "fixture/allocations.hpp"
#include "fixture/host.hpp"
#include "fixture/process.hpp"

namespace scenarios {
namespace {

constexpr size_t kTaggedHeader = 16;

void check_tier(Pair& pair, size_t size, size_t eager_limit) {
  const Note note("size", size);
  const fi_xfer_counts sender = pair.a.counts();
  const fi_xfer_counts receiver = pair.b.counts();
  pair.transfer(size);
  pair.transfer_unexpected(size);

  const bool rendezvous = size > eager_limit;
  const bool fits_inline = !rendezvous && size + kTaggedHeader <= sender.inline_limit;
  const fi_xfer_counts sent = pair.a.counts();
  const fi_xfer_counts received = pair.b.counts();
  CHECK_EQ(sends_of(sent) - sends_of(sender), 2);
  CHECK_EQ(sent.inline_sends - sender.inline_sends, fits_inline ? 2 : 0);
  CHECK_EQ(sent.eager_sends - sender.eager_sends, !fits_inline && !rendezvous ? 2 : 0);
  CHECK_EQ(sent.rendezvous_sends - sender.rendezvous_sends, rendezvous ? 2 : 0);
  CHECK_EQ(received.messages_received - receiver.messages_received, 2);
  CHECK_EQ(received.unexpected_messages - receiver.unexpected_messages, 1);
  CHECK_EQ(received.direct_bytes + received.copied_bytes - receiver.direct_bytes - receiver.copied_bytes,
           rendezvous ? 2 * size : 0);
  CHECK_EQ(received.unexpected_bytes, 0);
}

SCENARIO(nic_every_tier_boundary, kNoRnr) {
  Pair pair;
  pair.round_trip();
  const size_t inline_limit = pair.a.counts().inline_limit;
  if (!on_verbs()) CHECK_EQ(inline_limit, 0);
  const size_t inline_payload = inline_limit > kTaggedHeader ? inline_limit - kTaggedHeader : 1;
  for (const size_t edge : {size_t{1}, inline_payload, size_t{64}, kInjectSize, kFramePayload, 2 * kFramePayload,
                            3 * kFramePayload, kEagerLimit, 64 * kKiB, kMiB}) {
    for (const size_t size : {edge - 1, edge, edge + 1}) check_tier(pair, size, kEagerLimit);
  }
  CHECK_EQ(pair.b.counts().copied_bytes, 0);
}

SCENARIO(the_eager_limit_can_be_moved, kAlsoOnGpu) {
  for (const auto& [text, limit] : {std::pair{"8k", 8 * kKiB}, {"256k", 256 * kKiB}}) {
    set("EAGER_LIMIT", text);
    Pair pair;
    pair.round_trip();
    for (const size_t size : {limit - 1, limit, limit + 1}) check_tier(pair, size, limit);
  }
}

SCENARIO(ends_may_disagree_on_the_eager_limit, kAlsoOnGpu) {
  set("EAGER_LIMIT", "256k");
  Node generous;
  set("EAGER_LIMIT", "8k");
  Node frugal;
  transfer(generous, generous.insert(frugal.name()), frugal, 200 * kKiB, 1);
  transfer(frugal, frugal.insert(generous.name()), generous, 20 * kKiB, 2);
  CHECK_EQ(frugal.counts().rendezvous_sends, 1);
}

SCENARIO(buffers_need_no_alignment, kAlsoOnGpu) {
  Pair pair;
  for (const size_t size : kTierSizes) {
    for (const size_t shift : {1, 7, 4095}) {
      Buffer source(size + shift);
      Buffer target(size + 3);
      fill(source.data() + shift, size, shift);
      pair.b.post({target.data() + 3, size}, 1);
      pair.a.send({source.data() + shift, size}, pair.to_b, 1);
      pair.a.next();
      pair.b.next();
      check_blank(target.data(), 3);
      check_pattern(target.data() + 3, size, shift);
      check_blank(target.data() + 3 + size, 8);
    }
  }
}

SCENARIO(nic_order_holds_across_tiers, kNoRnr | kAlsoOnGpu) {
  Pair pair;
  Random random(2);
  constexpr size_t kCount = 80;
  for (const bool posted_first : {true, false}) {
    std::vector<Buffer> sources;
    std::vector<Buffer> targets(kCount, Buffer(kLarge));
    for (size_t i = 0; i < kCount; ++i) sources.emplace_back(kTierSizes[random.below(kTierSizes.size())], i);
    const auto post_all = [&] {
      for (Buffer& target : targets) pair.b.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
    };

    const uint64_t arrived = pair.b.counts().messages_received;
    if (posted_first) post_all();
    for (size_t i = 0; i < kCount; ++i) pair.a.send(sources[i], pair.to_b, i);
    pair.b.await_arrivals(arrived + kCount);
    if (!posted_first) post_all();
    pair.a.drain(kCount);
    for (size_t i = 0; i < kCount; ++i) {
      CHECK_EQ(pair.b.done(targets[i]).tag, i);
      targets[i].check_prefix(sources[i].size(), i);
    }
  }
}

SCENARIO(large_messages_cross_in_both_directions_at_once, kNoRnr | kAlsoOnGpu) {
  Pair pair;
  constexpr size_t kSize = 3 * kMiB + 5;
  Buffer from_a(kSize, 1);
  Buffer from_b(kSize, 2);
  Buffer at_a(kSize);
  Buffer at_b(kSize);
  pair.a.post(at_a, 2);
  pair.b.post(at_b, 1);
  pair.a.send(from_a, pair.to_b, 1);
  pair.b.send(from_b, pair.to_a, 2);
  pair.a.drain(2);
  pair.b.drain(2);
  at_a.check_holds(2);
  at_b.check_holds(1);
}

SCENARIO(read_only_memory_can_be_sent, kAlsoOnGpu) {
  Pair pair;
  const Pages source(kLarge);
  fill(source.data(), kLarge, 1);
  CHECK_OK(mprotect(source.data(), kLarge, PROT_READ));
  for (const size_t size : kTierSizes) {
    pair.a.send({source.data(), size}, pair.to_b, 1);
    pair.b.receive_and_check(size, 1);
    pair.a.done(source);
  }
  CHECK_EQ(pair.b.counts().direct_bytes, kLarge);
}

// Two large messages from another process, where `prepare_*` has run before the node was opened.
fi_xfer_counts receive_from_process(size_t size, void (*prepare_sender)(), void (*prepare_receiver)(),
                                    uint64_t* sender_pin_failures = nullptr) {
  const Process sender([&](const Wire& wire) {
    prepare_sender();
    Node node;
    const fi_addr_t peer = wire.meet(node);
    for (const uint64_t seed : {1, 2}) node.send_and_wait(size, peer, seed);
    const uint64_t failures = node.counts().pin_failures;
    wire.put(&failures, sizeof failures);
  });
  prepare_receiver();
  Node node;
  sender.meet(node);
  for (const uint64_t seed : {1, 2}) node.receive_and_check(size, seed);
  uint64_t failures = 0;
  sender.get(&failures, sizeof failures);
  if (sender_pin_failures != nullptr) *sender_pin_failures = failures;
  const fi_xfer_counts counts = node.counts();
  CHECK_EQ(counts.direct_bytes + counts.copied_bytes, 2 * size);
  return counts;
}

void as_is() {}
void no_single_copy() { set("SINGLE_COPY", "0"); }

void refuse_copies_between_processes() {
  forbid_system_call(SYS_process_vm_readv);
  forbid_system_call(SYS_process_vm_writev);
}

SCENARIO(large_messages_between_processes_are_not_staged, kAnyLink) {
  CHECK_EQ(receive_from_process(2 * kMiB + 1, as_is, as_is).copied_bytes, 0);
}

SCENARIO(single_copy_can_be_turned_off, kShmOnly) {
  CHECK_EQ(receive_from_process(2 * kMiB + 1, no_single_copy, no_single_copy).direct_bytes, 0);
}

SCENARIO(single_copy_refused_by_the_kernel, kShmOnly) {
  const auto refuse = refuse_copies_between_processes;
  CHECK_EQ(receive_from_process(2 * kMiB + 1, refuse, refuse).direct_bytes, 0);
}

SCENARIO(single_copy_refused_to_the_sender_alone, kShmOnly | kAlsoOnGpu) {
  CHECK_GE(receive_from_process(2 * kMiB + 1, refuse_copies_between_processes, as_is).direct_bytes, 1);
}

// Debian's default for an ordinary user.
constexpr size_t kLockedLimit = 8 * kMiB;
void limit_pinning() { limit_locked_memory(kLockedLimit); }

SCENARIO(a_sender_that_cannot_pin_copies, kVerbsOnly | kNoRnr) {
  uint64_t pin_failures = 0;
  CHECK_GE(receive_from_process(kLockedLimit + kMiB, limit_pinning, as_is, &pin_failures).copied_bytes, 1);
  CHECK_GE(pin_failures, 1);
}

SCENARIO(a_receiver_that_cannot_pin_copies, kVerbsOnly | kNoRnr) {
  set("RAILS", "1");  // slices would fit
  const fi_xfer_counts counts = receive_from_process(kLockedLimit + kMiB, as_is, limit_pinning);
  CHECK_GE(counts.pin_failures, 1);
  CHECK_GE(counts.copied_bytes, 1);
}

SCENARIO(shared_memory_pins_nothing, kShmOnly | kAlsoOnGpu) {
  const auto forbid_pinning = [] { limit_locked_memory(0); };
  CHECK_EQ(receive_from_process(kMiB, forbid_pinning, forbid_pinning).copied_bytes, 0);
}

SCENARIO(small_messages_allocate_nothing, kNoRnr) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  {
    const AllocationWatch watch;
    pair.a.inject({}, pair.to_b, 0);
    CHECK_GE(watch.count(), 1);  // a first contact does, so the provider's calls are seen
  }
  pair.b.receive_and_check(0, 0);
  pair.round_trip();

  // The fixture's own queue allocates, so the CQs are read directly.
  const auto await_entry = [&](const Node& node, const Node& other) {
    fi_cq_tagged_entry entry{};
    for (Deadline deadline("an entry"); fi_cq_read(node.cq, &entry, 1) != 1; deadline.pause()) {
      fi_cq_read(other.cq, nullptr, 0);
    }
  };
  Buffer source(kSmall, 1);
  Buffer target(kSmall);
  const auto exchange = [&](uint64_t tag) {
    pair.b.post(target, tag);
    pair.a.send(source, pair.to_b, tag);
    await_entry(pair.b, pair.a);
    await_entry(pair.a, pair.b);

    const uint64_t arrived = pair.a.counts().messages_received;
    pair.b.inject(target, pair.to_a, tag);
    for (Deadline deadline("an unexpected message"); pair.a.counts().messages_received == arrived; deadline.pause()) {
      fi_cq_read(pair.a.cq, nullptr, 0);
      fi_cq_read(pair.b.cq, nullptr, 0);
    }
    pair.a.post(source, tag, pair.to_b);
    await_entry(pair.a, pair.b);
  };

  constexpr uint64_t kRounds = 600;
  for (uint64_t tag = 0; tag < kRounds; ++tag) exchange(tag);
  const AllocationWatch watch;
  for (uint64_t tag = kRounds; tag < 2 * kRounds; ++tag) exchange(tag);
  CHECK_EQ(watch.count(), 0);
  source.check_holds(1);
}

// Gigabytes of addresses over few pages: one block again and again, between a head and a tail of their own. The
// block's size divides no power of two, so an offset that has wrapped shows.
class Aliased {
 public:
  static constexpr size_t kBlock = 3 * kMiB;
  static constexpr size_t kBlocks = 4 * kGiB / kBlock + 3;
  static constexpr size_t kSize = kBlocks * kBlock;

  Aliased() : pages_(kSize) {
    const int fd = memfd_create("block", MFD_CLOEXEC);
    CHECK_OK(ftruncate(fd, kBlock));
    for (size_t i = 1; i + 1 < kBlocks; ++i) {
      CHECK(mmap(block(i), kBlock, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == block(i));
    }
    close(fd);
  }

  [[nodiscard]] uint8_t* block(size_t index) const { return pages_.data() + index * kBlock; }
  [[nodiscard]] Bytes bytes() const { return pages_; }

 private:
  Pages pages_;
};

fi_xfer_counts send_more_than_4_gib() {
  Pair pair;
  CHECK_GE(pair.a.info->ep_attr->max_msg_size, Aliased::kSize);
  const Aliased source;
  const Aliased target;
  const std::array<size_t, 3> distinct = {0, 1, Aliased::kBlocks - 1};
  for (const size_t index : distinct) fill(source.block(index), Aliased::kBlock, index);
  pair.b.post(target.bytes(), 1);
  pair.a.send(source.bytes(), pair.to_b, 1);
  for (const int64_t end = now_ms() + int64_t{20} * patience_ms(); pair.b.completions.empty() && now_ms() < end;) {
    poll_all();
  }
  CHECK_EQ(pair.b.done(target.bytes()).len, Aliased::kSize);
  pair.a.done(source.bytes());
  for (const size_t index : distinct) check_pattern(target.block(index), Aliased::kBlock, index);
  const fi_xfer_counts counts = pair.b.counts();
  CHECK_EQ(counts.direct_bytes + counts.copied_bytes, Aliased::kSize);
  return counts;
}

SCENARIO(more_than_4_gib, kFullOnly) { send_more_than_4_gib(); }

SCENARIO(more_than_4_gib_by_copying, kFullOnly | kShmOnly) {
  no_single_copy();
  CHECK_EQ(send_more_than_4_gib().direct_bytes, 0);
}

}  // namespace
}  // namespace scenarios
