// Regions without FI_MR_ALLOCATED, whose pages may be missing or be replaced.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

constexpr size_t kSize = 128 * kKiB;

Options unallocated(uint64_t completion = FI_DELIVERY_COMPLETE) {
  Options options = kOneSidedOptions;
  options.mr_mode = 0;
  options.tx_flags = completion;
  return options;
}

void map_anew(Bytes pages, int kind = MAP_PRIVATE) {
  CHECK(mmap(pages.data, pages.size, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages.data);
}

// Only pages that a NIC holds can go stale.
void use_until_direct(Pair& pair, Remote remote) {
  const uint64_t direct = pair.a.counts().rma_direct;
  for (Deadline deadline("a write by the NIC"); on_verbs() && pair.a.counts().rma_direct == direct; deadline.pause())
    write_and_wait(pair.a, kSize, remote, 1);
}

// Nothing but the system call comes between two accesses, so the target has no chance to prepare.
void follow(void (*replace)(Bytes pages)) {
  set("RAILS", "1");
  const Pages window(kSize);
  Pair pair(unallocated());
  uint64_t key = 0;
  for (const size_t size : {kSmall, kSize}) {
    for (const bool writes : {true, false}) {
      const Note note(writes ? "a write of" : "a read of", size);
      const Region region(pair.b, window, ++key);
      use_until_direct(pair, region.at(pair.to_b));
      replace(window);
      if (writes) {
        write_and_wait(pair.a, size, region.at(pair.to_b), key + 1);
        check_pattern(window.data(), size, key + 1);
      } else {
        fill(window.data(), size, key + 1);
        read_and_check(pair.a, size, region.at(pair.to_b), key + 1);
      }
      if (key == 1) use_until_direct(pair, region.at(pair.to_b));
    }
  }
}

SCENARIO(unallocated_regions_follow_map_fixed, kOneSided) {
  follow([](Bytes pages) { map_anew(pages); });
}

SCENARIO(unallocated_regions_follow_madvise, kOneSided) {
  follow([](Bytes pages) { CHECK_OK(madvise(pages.data, pages.size, MADV_DONTNEED)); });
}

SCENARIO(unallocated_regions_follow_pages_that_cannot_be_watched, kOneSided) {
  forbid_system_call(SYS_userfaultfd);
  Pair pair(unallocated());
  const Pages window(kSize);
  const Region region(pair.b, window, 1);
  for (const int kind : {MAP_PRIVATE, MAP_SHARED, MAP_PRIVATE}) {
    map_anew(window, kind);
    write_and_wait(pair.a, kSize, region.at(pair.to_b), kind);
    check_pattern(window.data(), kSize, kind);
  }
  CHECK_EQ(pair.a.counts().rma_direct, 0);
}

// Kernels before 5.19 cannot watch it, and the CPU serves it.
SCENARIO(unallocated_regions_follow_shared_memory, kOneSided) {
  Pair pair(unallocated());
  const Pages window(kSize);
  const Region region(pair.b, window, 1);
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    map_anew(window, MAP_SHARED);
    write_and_wait(pair.a, kSize, region.at(pair.to_b), seed);
    check_pattern(window.data(), kSize, seed);
  }
  std::printf("%ju of 3 writes began on the NIC\n", uintmax_t{pair.a.counts().rma_direct});
}

SCENARIO(unallocated_regions_have_their_data_before_cq_data_says_so, kOneSided) {
  Pair pair(unallocated(FI_TRANSMIT_COMPLETE));
  const Pages window(kSize);
  uint64_t key = 0;
  for (const bool is_separate : {false, true}) {
    const Region region(pair.b, window, ++key);
    use_until_direct(pair, region.at(pair.to_b));
    map_anew(window);
    Buffer source(kSize, 2);
    CHECK_OK(writemsg(pair.a, source, region.at(pair.to_b), is_separate ? 0 : FI_REMOTE_CQ_DATA, 7));
    if (is_separate) CHECK_OK(fi_inject_writedata(pair.a.ep, nullptr, 0, 7, pair.to_b, 0, key));
    CHECK_EQ(pair.b.next().data, 7);
    check_pattern(window.data(), kSize, 2);
    pair.a.done(source);
  }
}

// A repeat would undo what the target has done with the bytes since.
SCENARIO(unallocated_regions_are_written_once_although_other_pages_change, kOneSided | kVerbsOnly) {
  set("RAILS", "1");
  Pair pair(unallocated());
  const Pages both(2 * kSize);
  const Region region(pair.b, {both.data(), kSize}, 1);
  use_until_direct(pair, region.at(pair.to_b));
  const fi_xfer_counts before = pair.a.counts();
  map_anew({both.data() + kSize, kSize});
  Buffer source(kSmall, 2);
  start_write(pair.a, source, region.at(pair.to_b));
  IDLE_UNTIL(std::memcmp(both.data(), source.data(), kSmall) == 0);
  std::memset(both.data(), kBlank, kSmall);
  pair.a.done(source);
  check_blank(both.data(), kSmall);
  for (uint64_t seed = 3; seed < 6; ++seed) write_and_wait(pair.a, kSize, region.at(pair.to_b), seed);
  CHECK_EQ(pair.a.counts().rma_direct, before.rma_direct + 4);
  CHECK_EQ(pair.a.counts().lookups, before.lookups + 1);
}

SCENARIO(unallocated_buffers_travel_fresh_with_their_desc, kAnyLink) {
  Pair pair(unallocated());
  const Pages source(kSize);
  const Region local(pair.a, source, 1, FI_SEND);
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    map_anew(source);
    fill(source.data(), kSize, seed);
    CHECK_OK(fi_tsend(pair.a.ep, source.data(), kSize, fi_mr_desc(local.mr), pair.to_b, seed, source.data()));
    pair.b.receive_and_check(kSize, seed);
    pair.a.done(source);
  }
}

// As Sandia OpenSHMEM, GASNet and MPICH's dynamic windows register it.
void use_all_of_memory(const Options& options = unallocated()) {
  Pair pair(options);
  const Region region(pair.b, {nullptr, UINT64_MAX}, 1);
  const auto at = [&](const void* place) { return region.at(pair.to_b) + reinterpret_cast<uintptr_t>(place); };
  Buffer window(kLarge);
  for (const size_t size : kTierSizes) {
    write_and_wait(pair.a, size, at(window.data()), size);
    window.check_prefix(size, size);
    read_and_check(pair.a, size, at(window.data()), size);
  }

  // Pages that allow nothing, between others, and one that allows only reading.
  const Pages pages(3 * kSize);
  uint8_t* const closed = pages.data() + kSize;
  uint8_t* const read_only = closed + kSize;
  fill(read_only, kSize, 1);
  CHECK_OK(mprotect(closed, kSize, PROT_NONE));
  CHECK_OK(mprotect(read_only, kSize, PROT_READ));
  uint64_t total = 0;
  uint64_t fetched = 0;
  uint64_t rounds = 0;
  for (const Remote hole : {at(nullptr) + 8, at(closed), at(nullptr) + (UINT64_MAX - 2 * kSize + 1)}) {
    const Note note("at", hole.address);
    for (const size_t size : {kSmall, kLarge}) {
      Buffer local(size, 1);
      start_write(pair.a, local, hole);
      check_says(cause_of(pair.a, pair.a.failed(local.data(), FI_EFAULT)), "has no memory mapped for the write");
      start_read(pair.a, local, hole);
      pair.a.failed(local.data(), FI_EFAULT);
    }
    uint64_t refused = 0;
    start_fetch_add(pair.a, &refused, hole);
    start_fetch_add(pair.a, &fetched, at(&total));
    pair.a.failed(&refused, FI_EFAULT);
    pair.a.done(&fetched);
    CHECK_EQ(total, ++rounds);
  }
  Buffer across(3 * kSize, 2);
  start_write(pair.a, across, at(pages.data()));
  pair.a.failed(across.data(), FI_EFAULT);
  start_write(pair.a, {across.data(), kSmall}, at(read_only));
  pair.a.failed(across.data(), FI_EFAULT);
  read_and_check(pair.a, kSize, at(read_only), 1);
  CHECK_EQ(pair.a.counts().reconnects + pair.a.counts().peer_failures + pair.a.counts().dumps, 0);
}

SCENARIO(unallocated_regions_may_be_all_of_memory_with_its_holes, kOneSided) { use_all_of_memory(); }

// As Intel MPI registers it.
SCENARIO(unallocated_is_all_of_memory_even_under_allocated, kOneSided) {
  Options options = unallocated();
  options.mr_mode = FI_MR_ALLOCATED;
  use_all_of_memory(options);
}

// As before Linux 5.14, madvise then cannot tell what a page allows.
SCENARIO(unallocated_regions_have_their_holes_found_without_madvise, kOneSided | kShmOnly) {
  forbid_system_call(SYS_madvise);
  use_all_of_memory();
}

SCENARIO(unallocated_regions_get_pages_after_they_are_registered, kOneSided) {
  Pair pair(unallocated());
  const Pages window(kSize);
  CHECK_OK(mprotect(window.data(), kSize, PROT_NONE));
  const Region region(pair.b, window, 1);
  Buffer source(kSmall, 1);
  start_write(pair.a, source, region.at(pair.to_b));
  pair.a.failed(source.data(), FI_EFAULT);
  map_anew(window);
  use_until_direct(pair, region.at(pair.to_b));
  write_and_wait(pair.a, kSize, region.at(pair.to_b), 2);
  check_pattern(window.data(), kSize, 2);
}

}  // namespace
}  // namespace scenarios
