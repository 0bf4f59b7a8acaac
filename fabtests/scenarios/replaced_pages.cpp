// A buffer whose pages were replaced never travels stale, although its old registration was cached.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <thread>

#include "fixture/host.hpp"
#include "fixture/node.hpp"

namespace scenarios {
namespace {

constexpr size_t kSize = 128 * kKiB;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// Each call goes through libc, or round it.
struct Kernel {
  uint8_t* map(void* at, size_t size, int flags) const {
    void* result = raw ? reinterpret_cast<void*>(syscall(SYS_mmap, at, size, kReadWrite, flags, -1, 0))
                       : mmap(at, size, kReadWrite, flags, -1, 0);
    CHECK(result != MAP_FAILED && (at == nullptr || result == at));
    return static_cast<uint8_t*>(result);
  }

  void unmap(void* at, size_t size) const { CHECK_OK(raw ? syscall(SYS_munmap, at, size) : munmap(at, size)); }

  void move(void* from, void* to) const {
    constexpr int kFlags = MREMAP_MAYMOVE | MREMAP_FIXED;
    CHECK(to == (raw ? reinterpret_cast<void*>(syscall(SYS_mremap, from, kSize, kSize, kFlags, to))
                     : mremap(from, kSize, kSize, kFlags, to)));
  }

  void discard(void* at, size_t size) const {
    CHECK_OK(raw ? syscall(SYS_madvise, at, size, MADV_DONTNEED) : madvise(at, size, MADV_DONTNEED));
  }

  void set_break(void* end) const { CHECK(raw ? syscall(SYS_brk, end) == reinterpret_cast<long>(end) : brk(end) == 0); }

  bool raw;
};

// Pages just below the break, which malloc is told to leave where it is.
uint8_t* pages_at_the_break(size_t size) {
  mallopt(M_MMAP_THRESHOLD, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  const auto page = static_cast<uintptr_t>(getpagesize());
  auto* start = reinterpret_cast<uint8_t*>((reinterpret_cast<uintptr_t>(sbrk(0)) + page - 1) / page * page);
  CHECK_OK(brk(start + size));
  return start;
}

using Replacement = void (*)(const Kernel& kernel, uint8_t* pages);

class Trial {
 public:
  Trial(uint8_t* (*obtain)(size_t), Replacement replace) : replace_(replace), pages_{obtain(kSize), kSize} {}

  void run() {
    for (const bool sending : {true, false}) {
      const Note role(sending ? "the send buffer" : "the receive buffer");
      for (const bool raw : {false, true}) {
        const Note route(raw ? "by raw system call" : "by libc");
        replace_once(sending, [&] { replace_(Kernel{raw}, pages_.data); });
        const Note thread("on another thread");
        replace_once(sending, [&] { std::thread(replace_, Kernel{raw}, pages_.data).join(); });
      }
    }
  }

 private:
  template <class Action>
  void replace_once(bool sending, const Action& action) {
    const Node& owner = sending ? pair_.a : pair_.b;
    // Only a cached registration can go stale. After madvise it may be a while before a range is cached again.
    const uint64_t hits = owner.counts().cache_hits;
    carry(sending);
    for (Deadline deadline("a cache hit"); on_verbs() && owner.counts().cache_hits == hits; deadline.pause()) {
      carry(sending);
    }
    const uint64_t invalidations = owner.counts().cache_invalidations;
    action();
    carry(sending);
    if (on_verbs()) CHECK_GE(owner.counts().cache_invalidations, invalidations + 1);
  }

  void carry(bool sending) {
    const Bytes source = sending ? pages_ : other_;
    const Bytes target = sending ? other_ : pages_;
    fill(source.data, kSize, ++seed_);
    std::memset(target.data, kBlank, kSize);
    pair_.b.post(target, 1);
    pair_.a.send(source, pair_.to_b, 1);
    pair_.a.done(source);
    pair_.b.done(target);
    check_pattern(target.data, kSize, seed_);
  }

  Replacement replace_;
  Pages other_{kSize};
  Pair pair_;
  Bytes pages_;
  uint64_t seed_ = 0;
};

void unmap_and_map(const Kernel& kernel, uint8_t* pages) {
  kernel.unmap(pages, kSize);
  kernel.map(pages, kSize, kAnonymous | MAP_FIXED_NOREPLACE);
}

SCENARIO(pages_replaced_by_munmap, kAnyLink) { Trial(secluded_pages, unmap_and_map).run(); }

SCENARIO(pages_replaced_by_map_fixed, kAnyLink) {
  Trial(secluded_pages, [](const Kernel& kernel, uint8_t* pages) {
    kernel.map(pages, kSize, kAnonymous | MAP_FIXED);
  }).run();
}

SCENARIO(one_page_in_the_middle_replaced, kAnyLink) {
  Trial(secluded_pages, [](const Kernel& kernel, uint8_t* pages) {
    kernel.map(pages + kSize / 2, getpagesize(), kAnonymous | MAP_FIXED);
  }).run();
}

SCENARIO(pages_replaced_by_mremap_onto_them, kAnyLink) {
  Trial(secluded_pages, [](const Kernel& kernel, uint8_t* pages) {
    kernel.move(kernel.map(nullptr, kSize, kAnonymous | MAP_POPULATE), pages);
  }).run();
}

SCENARIO(pages_replaced_after_mremap_took_them_away, kAnyLink) {
  Trial(secluded_pages, [](const Kernel& kernel, uint8_t* pages) {
    kernel.move(pages, kernel.map(nullptr, kSize, kAnonymous));
    kernel.map(pages, kSize, kAnonymous | MAP_FIXED_NOREPLACE);
  }).run();
}

SCENARIO(pages_replaced_by_madvise, kAnyLink) {
  Trial(secluded_pages, [](const Kernel& kernel, uint8_t* pages) { kernel.discard(pages, kSize); }).run();
}

SCENARIO(pages_replaced_by_brk, kAnyLink) {
  Trial(pages_at_the_break, [](const Kernel& kernel, uint8_t* pages) {
    CHECK(sbrk(0) == pages + kSize);
    kernel.set_break(pages);
    kernel.set_break(pages + kSize);
  }).run();
}

// The send follows munmap's return as closely as it can, to race with the monitor.
void replace_repeatedly(Pair& pair, uint64_t rounds) {
  const Bytes pages = {secluded_pages(kSize), kEagerLimit + 1};
  for (uint64_t round = 0; round < rounds; ++round) {
    const Note note("round", round);
    unmap_and_map(Kernel{true}, pages.data);
    fill(pages.data, pages.size, round);
    pair.a.send(pages, pair.to_b, round);
    pair.b.receive_and_check(pages.size, round);
    pair.a.done(pages);
  }
}

SCENARIO(pages_replaced_by_the_allocator, kAnyLink) {
  Pair pair;
  for (int round = 0; round < 3; ++round) {
    for (const size_t size : {kLarge, 3 * kLarge, kMiB}) pair.transfer(size);
  }
#ifndef __SANITIZE_ADDRESS__  // whose allocator holds freed blocks back
  if (on_verbs()) CHECK_GE(pair.a.counts().cache_invalidations + pair.b.counts().cache_invalidations, 1);
#endif
}

SCENARIO(pages_replaced_just_before_each_send, kVerbsOnly) {
  Pair pair;
  replace_repeatedly(pair, 100);
  CHECK_GE(pair.a.counts().cache_invalidations, 99);
}

SCENARIO(pages_replaced_with_the_cache_off, kVerbsOnly) {
  set("CACHE_COUNT", "0");
  Pair pair;
  replace_repeatedly(pair, 5);
  CHECK_EQ(pair.a.counts().cache_hits + pair.b.counts().cache_hits, 0);
  CHECK_EQ(pair.b.counts().copied_bytes, 0);
}

SCENARIO(pages_replaced_where_userfaultfd_is_forbidden, kVerbsOnly) {
  forbid_system_call(SYS_userfaultfd);
  Pair pair;
  replace_repeatedly(pair, 5);
  CHECK_EQ(pair.b.counts().copied_bytes, 0);
}

}  // namespace
}  // namespace scenarios
