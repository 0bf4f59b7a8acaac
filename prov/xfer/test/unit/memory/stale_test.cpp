// The registration cache never serves replaced pages, however and whenever they were replaced.
#include <sched.h>
#include <semaphore.h>
#include <sys/shm.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <random>

#include "unit/memory/fixture.hpp"

namespace xfer::test {
namespace {

// libc's wrappers do nothing that the monitor could notice, and sanitizers would serialise them.
bool raw_map(char* start, size_t length, int flags) {
  return syscall(SYS_mmap, start, length, kReadWrite, kAnonymous | flags, -1, 0) == reinterpret_cast<intptr_t>(start);
}

bool raw_move(char* from, char* to, size_t length, int flags = 0) {
  return syscall(SYS_mremap, from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) ==
         reinterpret_cast<intptr_t>(to);
}

// Replaces some of the pages, leaves them all mapped, and returns whether it could.
using Way = bool (*)(const Buffer& buffer);

void expect_noticed(Way replace) {
  for (const bool by_other_thread : {false, true}) {
    const Buffer buffer;
    const Buffer bystander;
    std::array<Fixture, 2> fixtures{Fixture(), Fixture()};
    for (Fixture& f : fixtures) {
      assert_true(eventually([&] { return f.use(bystander) && f.use(buffer); }));
    }
    bool replaced = false;
    if (by_other_thread) {
      std::thread([&] { replaced = replace(buffer); }).join();
    } else {
      replaced = replace(buffer);
    }
    assert_true(replaced);
    stamp(buffer.start, buffer.length);
    for (Fixture& f : fixtures) {
      assert_false(f.use(buffer));
      assert_int_equal(f.counts.invalidations, 1);
      assert_true(f.use(bystander));
      assert_true(eventually([&] { return f.use(buffer); }));
    }
  }
}

void munmap_by_libc(void** /*state*/) {
  expect_noticed(
      [](const Buffer& b) { return munmap(b.start, b.length) == 0 && raw_map(b.start, b.length, MAP_FIXED); });
}

void munmap_of_one_page_by_system_call(void** /*state*/) {
  expect_noticed([](const Buffer& b) {
    return syscall(SYS_munmap, b.page(kPages - 1), pages(1)) == 0 && raw_map(b.page(kPages - 1), pages(1), MAP_FIXED);
  });
}

void map_fixed(void** /*state*/) {
  expect_noticed([](const Buffer& b) { return raw_map(b.page(3), pages(1), MAP_FIXED); });
}

void mremap_away(void** /*state*/) {
  expect_noticed([](const Buffer& b) {
    const Buffer other;
    return raw_move(b.start, other.start, b.length) && raw_map(b.start, b.length, MAP_FIXED);
  });
}

void mremap_away_without_unmapping(void** /*state*/) {
  expect_noticed([](const Buffer& b) {
    const Buffer other;
    return raw_move(b.start, other.start, b.length, MREMAP_DONTUNMAP);
  });
}

void mremap_onto_it(void** /*state*/) {
  expect_noticed([](const Buffer& b) {
    const Buffer other;
    return raw_move(other.start, b.start, b.length);
  });
}

void mremap_smaller_and_back(void** /*state*/) {
  expect_noticed([](const Buffer& b) {
    return mremap(b.start, b.length, pages(1), 0) == b.start && mremap(b.start, pages(1), b.length, 0) == b.start;
  });
}

void madvise_dontneed(void** /*state*/) {
  expect_noticed([](const Buffer& b) { return madvise(b.start, pages(1), MADV_DONTNEED) == 0; });
}

void madvise_free(void** /*state*/) {
  expect_noticed([](const Buffer& b) { return syscall(SYS_madvise, b.page(2), pages(2), MADV_FREE) == 0; });
}

// It works only on shared memory, which is never cached.
void madvise_remove(void** /*state*/) {
  const Buffer buffer;
  buffer.map_anew(MAP_SHARED | MAP_ANONYMOUS);
  Fixture f;
  f.use(buffer);
  assert_int_equal(madvise(buffer.start, buffer.length, MADV_REMOVE), 0);
  assert_false(f.use(buffer));
}

// The kernel sends no event for this one.
void shmat_over_it(void** /*state*/) {
  expect_noticed([](const Buffer& b) {
    const int segment = shmget(IPC_PRIVATE, b.length, 0600);
    const bool attached = shmat(segment, b.start, SHM_REMAP) == b.start;
    shmctl(segment, IPC_RMID, nullptr);
    return attached && shmdt(b.start) == 0 && raw_map(b.start, b.length, MAP_FIXED);
  });
}

void brk_down_and_up(void** /*state*/) {
  const auto grow = [](size_t length) { return static_cast<char*>(sbrk(static_cast<intptr_t>(length))); };
  Fixture f;
  Monitor::instance();
  // With enough free memory below, malloc leaves the break alone meanwhile.
  const std::vector<char> held = [] {
    const std::vector<char> freed(size_t{100} << 10);
    return std::vector<char>(size_t{100} << 10);
  }();
  grow(pages(1) - reinterpret_cast<uintptr_t>(grow(0)) % pages(1));
  char* start = grow(pages(kPages));
  stamp(start, pages(kPages));
  assert_true(eventually([&] { return f.use(start, pages(kPages)); }));
  assert_ptr_equal(grow(0), start + pages(kPages));
  assert_int_equal(brk(start + pages(1)), 0);
  assert_int_equal(syscall(SYS_brk, start + pages(kPages)), reinterpret_cast<intptr_t>(start + pages(kPages)));
  assert_int_equal(brk(start + pages(kPages)), 0);  // tells libc
  assert_int_equal(stamp_at(start + pages(1)), 0);
  assert_false(f.use(start, pages(kPages)));
}

void replaced_just_after_pinning(void** /*state*/) {
  const Buffer buffer;
  Fixture f;
  f.nic.after_pin = [&] { assert_true(raw_move(buffer.start, Buffer().start, buffer.length, MREMAP_DONTUNMAP)); };
  assert_true(f.cache.acquire(buffer.start, buffer.length, kRemoteRead).operator bool());
  assert_false(f.use(buffer));
}

void more_events_than_the_ring_holds(void** /*state*/) {
  const Buffer buffer;
  const Buffer noisy;
  Fixture f;
  assert_true(eventually([&] { return f.use(buffer) && f.use(noisy); }));
  assert_int_equal(madvise(buffer.start, buffer.length, MADV_DONTNEED), 0);
  for (size_t event = 0; event < Userfault::kRingSize; ++event) madvise(noisy.start, pages(1), MADV_DONTNEED);
  assert_false(f.use(buffer));
  assert_true(eventually([&] { return f.use(buffer); }));
}

// A thread that waits for a vfork child looks like one that has sent its event and waits to drop the pages.
void not_cached_while_madvise_may_be_under_way(void** /*state*/) {
  const Buffer buffer;
  Fixture f;
  assert_true(eventually([&] { return f.use(buffer); }));
  std::array<int, 2> ends{};
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  char token = 0;
  std::thread stuck([&ends] {
    const long child = syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
      char ignored = 0;
      syscall(SYS_close, ends[0]);
      syscall(SYS_write, ends[1], "", 1);
      syscall(SYS_read, ends[1], &ignored, 1);
      syscall(SYS_exit, 0);
    }
    waitpid(static_cast<pid_t>(child), nullptr, 0);
  });
  const bool ready = read(ends[0], &token, 1) == 1 && madvise(buffer.start, pages(1), MADV_DONTNEED) == 0;
  int hits = 0;
  for (int round = 0; round < 5; ++round) hits += f.use(buffer) ? 1 : 0;
  close(ends[0]);
  stuck.join();
  close(ends[1]);
  assert_true(ready);
  assert_int_equal(hits, 0);
  assert_true(eventually([&] { return f.use(buffer); }));
}

void cached_again_after_madvise_although_a_thread_spins(void** /*state*/) {
  const Buffer buffer;
  Fixture f;
  assert_true(eventually([&] { return f.use(buffer); }));
  std::atomic<bool> done{false};
  std::thread spinner([&] {
    while (!done.load()) continue;
  });
  const bool cached = madvise(buffer.start, pages(1), MADV_DONTNEED) == 0 && eventually([&] { return f.use(buffer); });
  done.store(true);
  spinner.join();
  assert_true(cached);
}

// In each round another thread runs `change`, and the buffer is looked up as soon as `changed` sees the new pages,
// which is often while that thread still waits for the monitor.
void race(Fixture& f, const Buffer& buffer, const std::function<void()>& prepare, const std::function<void()>& change,
          const std::function<bool()>& changed) {
  constexpr int kRounds = 300;
  sem_t begin;
  sem_init(&begin, 0, 0);
  sem_t end;
  sem_init(&end, 0, 0);
  std::thread other([&] {
    for (int round = 0; round < kRounds; ++round) {
      sem_wait(&begin);
      change();
      sem_post(&end);
    }
  });
  const auto stale = [&] {
    return f.nic.is_current(f.cache.acquire(buffer.start, buffer.length, kRemoteRead), buffer.start, buffer.length) ? 0
                                                                                                                    : 1;
  };
  int stale_uses = 0;
  for (int round = 0; round < kRounds; ++round) {
    prepare();
    stale_uses += stale() + stale();
    sem_post(&begin);
    while (!changed()) continue;
    stale_uses += stale();
    sem_wait(&end);
  }
  other.join();
  assert_int_equal(stale_uses, 0);
  assert_true(f.counts.invalidations > 0);
}

void address_reused_while_munmap_waits(void** /*state*/) {
  const Buffer buffer;
  Fixture f;
  race(
      f, buffer, [] {}, [&] { syscall(SYS_munmap, buffer.start, buffer.length); },
      [&] {
        if (!raw_map(buffer.start, buffer.length, MAP_FIXED_NOREPLACE)) return false;
        stamp(buffer.start, buffer.length);
        return true;
      });
}

// Here the new pages are watched too, so only the pending event gives them away.
void looked_up_while_mremap_waits(void** /*state*/) {
  const Buffer buffer;
  const Buffer source;
  Fixture f;
  uint64_t awaited = 0;
  race(
      f, buffer,
      [&] {
        stamp(source.start, source.length);
        awaited = stamp_at(source.start);
        f.cache.acquire(source.start, source.length, kRemoteRead);
      },
      [&] { raw_move(source.start, buffer.start, buffer.length, MREMAP_DONTUNMAP); },
      [&] { return stamp_at(buffer.start) == awaited; });
}

void pinned_while_madvise_waits(void** /*state*/) {
  const Buffer buffer;
  Fixture f;
  race(
      f, buffer,
      [&] {
        buffer.map_anew();
        eventually([&] { return f.use(buffer); });
      },
      [&] { madvise(buffer.start, pages(1), MADV_DONTNEED); },
      [&] {
        f.cache.acquire(buffer.start, buffer.length, kRemoteRead);
        return stamp_at(buffer.start) == 0;
      });
}

// The caches share one mapping, so each thread's watching and tidying affects the others.
void caches_on_several_threads(void** /*state*/) {
  constexpr size_t kThreads = 3;
  const Buffer shared(kThreads * kPages);
  std::atomic<int> stale_uses{0};
  std::atomic<uint64_t> hits{0};
  const auto work = [&](size_t index) {
    std::minstd_rand random(index + 1);
    for (int life = 0; life < 20; ++life) {
      Fixture f;
      for (int step = 0; step < 100; ++step) {
        char* start = shared.page(index * kPages + random() % (kPages - 2));
        const size_t length = pages(1 + random() % 3);
        switch (random() % 16) {
          case 0: raw_map(start, length, MAP_FIXED); break;
          case 1: madvise(start, length, MADV_DONTNEED); break;
          case 2: f.cache.collect(); continue;
          default:
            if (!f.nic.is_current(f.cache.acquire(start, length, kRemoteRead), start, length)) ++stale_uses;
            continue;
        }
        stamp(start, length);
      }
      hits += f.counts.hits;
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (size_t index = 0; index < kThreads; ++index) threads.emplace_back(work, index);
  for (std::thread& thread : threads) thread.join();
  assert_int_equal(stale_uses.load(), 0);
  assert_true(hits.load() > 0);
}

int run() {
  if (userfaultfd_is_denied()) return kSkipped;
  const CMUnitTest tests[] = {

      cmocka_unit_test(munmap_by_libc),
      cmocka_unit_test(munmap_of_one_page_by_system_call),
      cmocka_unit_test(map_fixed),
      cmocka_unit_test(mremap_away),
      cmocka_unit_test(mremap_away_without_unmapping),
      cmocka_unit_test(mremap_onto_it),
      cmocka_unit_test(mremap_smaller_and_back),
      cmocka_unit_test(madvise_dontneed),
      cmocka_unit_test(madvise_free),
      cmocka_unit_test(madvise_remove),
      cmocka_unit_test(shmat_over_it),
      cmocka_unit_test(brk_down_and_up),
      cmocka_unit_test(replaced_just_after_pinning),
      cmocka_unit_test(more_events_than_the_ring_holds),
      cmocka_unit_test(not_cached_while_madvise_may_be_under_way),
      cmocka_unit_test(cached_again_after_madvise_although_a_thread_spins),
      cmocka_unit_test(address_reused_while_munmap_waits),
      cmocka_unit_test(looked_up_while_mremap_waits),
      cmocka_unit_test(pinned_while_madvise_waits),
      cmocka_unit_test(caches_on_several_threads),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}

}  // namespace
}  // namespace xfer::test

int main() { return xfer::test::run(); }
