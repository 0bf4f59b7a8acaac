// What the registration cache keeps, hands out and watches.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <rdma/fabric.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <array>

#include "memory/mappings.hpp"
#include "unit/memory/fixture.hpp"

namespace xfer::test {
namespace {

Settings limits(size_t count, size_t size) {
  Settings settings;
  settings.cache_count = count;
  settings.cache_size = size;
  return settings;
}

void a_hit_needs_an_entry_that_covers_the_range(void** /*state*/) {
  const Buffer buffer;
  Fixture f;
  assert_false(f.use(buffer.page(2) + 100, pages(2)));
  assert_ptr_equal(f.nic.pinned.begin()->second.start, buffer.page(2));
  assert_int_equal(f.nic.pinned.begin()->second.length, pages(3));
  assert_true(f.use(buffer.page(2), pages(3)));
  assert_true(f.use(buffer.page(4) + 1, 1));
  assert_false(f.use(buffer.page(2) - 1, pages(1)));
  assert_false(f.use(buffer.page(4), pages(1) + 1));
  assert_int_equal(f.counts.misses, 3);
  assert_int_equal(f.nic.pinned.size(), 3);
}

void a_pool_of_pages_is_pinned_in_blocks_unless_a_peer_gets_the_key(void** /*state*/) {
  constexpr size_t kPool = 256;
  for (const unsigned access : {kLocalRead, kRemoteRead}) {
    const Buffer pool(kPool);
    Fixture f(limits(32, SIZE_MAX));
    for (size_t page = 0; page < kPool; ++page) f.use(pool.page(page * 37 % kPool), pages(1), access);
    // The pool may lie in two blocks.
    assert_in_range(f.counts.misses, access == kLocalRead ? 9 : kPool, access == kLocalRead ? 18 : kPool);
    for (const auto& [key, pinned] : f.nic.pinned)
      assert_true(pinned.start >= pool.start && pinned.start + pinned.length <= pool.start + pool.length);
  }
}

void a_hit_needs_the_access(void** /*state*/) {
  const Buffer buffer;
  Fixture f;
  assert_false(f.use(buffer, kLocalRead));
  assert_false(f.use(buffer, kRemoteRead));
  assert_false(f.use(buffer, kLocalWrite | kRemoteRead));
  assert_true(f.use(buffer, kLocalWrite));
}

void remote_writes_reach_only_what_was_asked(void** /*state*/) {
  constexpr unsigned kWritable = kLocalWrite | kRemoteWrite;
  const Buffer buffer;
  Fixture f;
  assert_false(f.use(buffer.start + 8, 100, kWritable));
  assert_ptr_equal(f.nic.pinned.begin()->second.start, buffer.start + 8);
  assert_int_equal(f.nic.pinned.begin()->second.length, 100);
  assert_true(f.use(buffer.start + 8, 100, kWritable));
  assert_false(f.use(buffer.start + 8, 99, kWritable));
  assert_false(f.use(buffer.start + 8, 100, kLocalWrite));
}

void each_limit_evicts_the_least_recently_used(void** /*state*/) {
  for (const Settings& settings : {limits(2, SIZE_MAX), limits(100, pages(2 * kPages + 1))}) {
    const std::array<Buffer, 3> buffers{Buffer(), Buffer(), Buffer()};
    Fixture f(settings);
    f.use(buffers[0]);
    f.use(buffers[1]);
    assert_true(f.use(buffers[0]));
    f.use(buffers[2]);
    assert_int_equal(f.nic.pinned.size(), 2);
    assert_true(f.use(buffers[0]));
    assert_false(f.use(buffers[1]));
  }
}

void what_does_not_fit_works_uncached(void** /*state*/) {
  const Buffer small(1);
  const Buffer other(1);
  const Buffer large;
  Fixture f(limits(1, pages(2)));
  f.use(small);
  f.use(large);
  const Registration busy = f.cache.acquire(small.start, small.length, kRemoteRead);
  f.use(other);
  assert_int_equal(f.counts.hits, 1);
  assert_int_equal(f.nic.pinned.size(), 1);
  assert_true(f.nic.is_current(busy, small.start, small.length));
}

void a_count_of_zero_turns_it_off(void** /*state*/) {
  const Buffer buffer;
  Fixture f(limits(0, SIZE_MAX));
  f.use(buffer);
  assert_true(f.nic.pinned.empty());
  assert_false(is_watched(buffer.start));
}

void a_refused_pin_evicts_idle_entries_first(void** /*state*/) {
  const Buffer first;
  const Buffer second;
  Fixture f;
  f.nic.capacity = 1;
  f.use(first);
  f.nic.refusal = EFAULT;
  assert_false(f.cache.acquire(second.start, second.length, kRemoteRead).operator bool());
  assert_true(f.use(first));
  f.nic.refusal = ENOMEM;
  {
    const Registration busy = f.cache.acquire(second.start, second.length, kRemoteRead);
    assert_true(f.nic.is_current(busy, second.start, second.length));
    assert_false(f.cache.acquire(first.start, first.length, kRemoteRead).operator bool());
    assert_int_equal(errno, ENOMEM);
    assert_false(f.cache.evict_idle());
  }
  assert_int_equal(f.counts.pin_failures, 2);
  assert_true(f.cache.evict_idle());
  assert_true(f.nic.pinned.empty());
}

void replaced_entries_are_unpinned_when_idle(void** /*state*/) {
  const Buffer idle;
  const Buffer used;
  Fixture f;
  f.use(idle);
  {
    const Registration busy = f.cache.acquire(used.start, used.length, kRemoteRead);
    idle.map_anew();
    used.map_anew();
    f.cache.collect();
    assert_int_equal(f.counts.invalidations, 2);
    assert_int_equal(f.nic.pinned.size(), 1);
    assert_false(f.nic.is_current(busy, used.start, used.length));
    assert_false(f.use(used));
  }
  assert_int_equal(f.nic.pinned.size(), 1);
  assert_true(f.use(used));
}

void memory_that_others_can_replace_is_not_cached(void** /*state*/) {
  const Buffer buffer;
  const Descriptor file(memfd_create("test", MFD_CLOEXEC), "memfd_create");
  assert_int_equal(ftruncate(file.get(), static_cast<off_t>(buffer.length)), 0);
  Fixture f;
  for (const int flags : {MAP_SHARED, MAP_PRIVATE, MAP_SHARED | MAP_ANONYMOUS}) {
    buffer.map_anew(flags, (flags & MAP_ANONYMOUS) != 0 ? -1 : file.get());
    f.use(buffer);
    assert_true(f.nic.pinned.empty());
    assert_false(is_watched(buffer.start));
  }
  buffer.map_anew();
  assert_ptr_equal(mmap(buffer.page(7), pages(1), kReadWrite, MAP_SHARED | MAP_FIXED, file.get(), 0), buffer.page(7));
  f.use(buffer);
  assert_true(f.nic.pinned.empty());
}

void a_range_may_span_mappings(void** /*state*/) {
  const Buffer buffer;
  assert_int_equal(mprotect(buffer.page(3), pages(2), PROT_READ), 0);
  Fixture f;
  assert_false(f.use(buffer));
  assert_true(f.use(buffer));
}

void a_range_of_another_userfaultfd_is_left_to_it(void** /*state*/) {
  const Buffer theirs;
  const Buffer ours;
  const Descriptor other(open_userfaultfd(), "userfaultfd");
  uffdio_api api{.api = UFFD_API, .features = 0, .ioctls = 0};
  uffdio_register request{{reinterpret_cast<uintptr_t>(theirs.start), theirs.length}, UFFDIO_REGISTER_MODE_WP, 0};
  assert_int_equal(ioctl(other.get(), UFFDIO_API, &api), 0);
  assert_int_equal(ioctl(other.get(), UFFDIO_REGISTER, &request), 0);
  {
    Fixture f;
    f.use(theirs);
    f.use(ours);
    assert_false(f.use(theirs));
    assert_true(f.use(ours));
  }
  assert_true(is_watched(theirs.start));
}

void watching_does_not_make_mremap_fail(void** /*state*/) {
  const Buffer buffer;
  const Buffer larger(2 * kPages);
  Fixture f;
  f.use(buffer.page(2), pages(2));
  assert_true(is_watched(buffer.page(2)));
  void* moved = mremap(buffer.start, buffer.length, larger.length, MREMAP_MAYMOVE | MREMAP_FIXED, larger.start);
  buffer.map_anew();
  assert_ptr_equal(moved, larger.start);

  // The watch has moved and grown with the mapping, and must end for all of it at once.
  assert_true(eventually([&] {
    f.cache.collect();
    return !is_watched(larger.start);
  }));
  const auto start = reinterpret_cast<uintptr_t>(larger.start);
  assert_int_equal(mappings_in({start, start + larger.length}).size(), 1);
}

void a_mapping_is_watched_while_any_cache_needs_it(void** /*state*/) {
  const Buffer buffer;
  {
    Fixture lasting;
    lasting.use(buffer.page(5), pages(1));
    Fixture().use(buffer.page(1), pages(1));
    assert_true(lasting.use(buffer.page(5), pages(1)));
  }
  assert_false(is_watched(buffer.start));
}

void a_child_leaves_its_parents_cache_alone(void** /*state*/) {
  const Buffer buffer;
  Fixture f;
  f.use(buffer);
  in_child([&] {
    buffer.map_anew();
    assert_false(f.cache.acquire(buffer.start, buffer.length, kRemoteRead).operator bool());
    f.cache.evict_idle();
    assert_int_equal(f.nic.pinned.size(), 1);
#ifndef __SANITIZE_THREAD__  // which cannot start a thread in such a child
    Fixture own;
    own.use(buffer);
    assert_true(own.use(buffer));
    buffer.map_anew();
    assert_false(own.use(buffer));
#endif
  });
  assert_true(f.use(buffer));
  buffer.map_anew();
  assert_false(f.use(buffer));
}

void deny_userfaultfd() {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

size_t occurrences(const std::string& text, const std::string& word) {
  size_t count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

// Must come first: libfabric reads the log level once, and a pin failure is logged once.
void without_userfaultfd_it_works_uncached_and_logs_once(void** /*state*/) {
  const Descriptor log(memfd_create("log", MFD_CLOEXEC), "memfd_create");
  const int inherited = dup(log.get());
  in_child([&] {
    dup2(inherited, STDERR_FILENO);
    setenv("FI_LOG_LEVEL", "warn", 1);
    fi_param* parameters = nullptr;
    int count = 0;
    assert_int_equal(fi_getparams(&parameters, &count), 0);  // initialises libfabric
    const rlimit limit{12288, 12288};
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    deny_userfaultfd();
    const Buffer buffer;
    for (int round = 0; round < 2; ++round) {
      Fixture f;
      f.use(buffer);
      assert_true(f.nic.pinned.empty());
      f.nic.capacity = 0;
      assert_false(f.cache.acquire(buffer.start, buffer.length, kRemoteRead).operator bool());
    }
  });
  close(inherited);
  std::string text(1 << 16, '\0');
  assert_true(pread(log.get(), text.data(), text.size(), 0) > 0);
  assert_int_equal(occurrences(text, "no registration cache"), 1);
  assert_int_equal(occurrences(text, "RLIMIT_MEMLOCK is 12288 bytes"), 1);
}

int run() {
  if (userfaultfd_is_denied()) return kSkipped;
  const CMUnitTest tests[] = {

      cmocka_unit_test(without_userfaultfd_it_works_uncached_and_logs_once),
      cmocka_unit_test(a_hit_needs_an_entry_that_covers_the_range),
      cmocka_unit_test(a_pool_of_pages_is_pinned_in_blocks_unless_a_peer_gets_the_key),
      cmocka_unit_test(a_hit_needs_the_access),
      cmocka_unit_test(remote_writes_reach_only_what_was_asked),
      cmocka_unit_test(each_limit_evicts_the_least_recently_used),
      cmocka_unit_test(what_does_not_fit_works_uncached),
      cmocka_unit_test(a_count_of_zero_turns_it_off),
      cmocka_unit_test(a_refused_pin_evicts_idle_entries_first),
      cmocka_unit_test(replaced_entries_are_unpinned_when_idle),
      cmocka_unit_test(memory_that_others_can_replace_is_not_cached),
      cmocka_unit_test(a_range_may_span_mappings),
      cmocka_unit_test(a_range_of_another_userfaultfd_is_left_to_it),
      cmocka_unit_test(watching_does_not_make_mremap_fail),
      cmocka_unit_test(a_mapping_is_watched_while_any_cache_needs_it),
      cmocka_unit_test(a_child_leaves_its_parents_cache_alone),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}

}  // namespace
}  // namespace xfer::test

int main() { return xfer::test::run(); }
