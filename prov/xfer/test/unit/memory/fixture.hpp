// A registrar that can tell when a key names replaced pages, and memory to try it on.
#pragma once

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "memory/monitor.hpp"
#include "memory/registration_cache.hpp"

// Last, for its macros.
#include "cmocka.hpp"

namespace xfer::test {

inline size_t pages(size_t count) { return count * static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr size_t kPages = 8;

// A page is known by the stamp in its first word. A new page has none, until it is given one that no other has had.
inline void stamp(char* start, size_t length) {
  static std::atomic<uint64_t> last{0};
  for (size_t offset = 0; offset < length; offset += pages(1)) *reinterpret_cast<uint64_t*>(start + offset) = ++last;
}

inline uint64_t stamp_at(const char* address) {
  return *reinterpret_cast<const volatile uint64_t*>(address - reinterpret_cast<uintptr_t>(address) % pages(1));
}

class FakeRegistrar final : public Registrar {
 public:
  struct Pinned {
    char* start;
    size_t length;
    unsigned access;
    std::map<uintptr_t, uint64_t> stamps;  // by page number
  };

  std::optional<Pin> pin(void* start, size_t length, unsigned access) override {
    if (pinned.size() >= capacity) {
      errno = refusal;
      return std::nullopt;
    }
    Pinned& region = pinned[++last_key_] = {static_cast<char*>(start), length, access, {}};
    for_each_page(region.start, length, [&](uintptr_t number, uint64_t now) { region.stamps[number] = now; });
    if (after_pin) std::exchange(after_pin, nullptr)();
    return Pin{nullptr, last_key_, last_key_};
  }

  void unpin(const Pin& pin) override { assert_int_equal(pinned.erase(pin.local_key), 1); }

  // Whether a NIC would find under this key the pages that the process now has there.
  [[nodiscard]] bool is_current(const Registration& registration, const char* start, size_t length) const {
    if (!registration) return false;
    const Pinned& region = pinned.at(registration.local_key());
    bool same = region.start <= start && start + length <= region.start + region.length;
    for_each_page(start, length,
                  [&](uintptr_t number, uint64_t now) { same = same && region.stamps.at(number) == now; });
    return same;
  }

  std::map<uint32_t, Pinned> pinned;
  size_t capacity = SIZE_MAX;
  int refusal = ENOMEM;
  std::function<void()> after_pin;

 private:
  template <typename Visit>
  static void for_each_page(const char* start, size_t length, Visit visit) {
    for (const char* address = start; address < start + length;) {
      const auto number = reinterpret_cast<uintptr_t>(address);
      visit(number / pages(1), stamp_at(address));
      address += pages(1) - number % pages(1);
    }
  }

  uint32_t last_key_ = 0;
};

// Stamped pages between two inaccessible ones, which keep the mapping from merging with others.
struct Buffer {
  explicit Buffer(size_t count = kPages) : length(pages(count)) {
    void* reserved = mmap(nullptr, length + pages(2), PROT_NONE, kAnonymous, -1, 0);
    assert_true(reserved != MAP_FAILED);
    start = static_cast<char*>(reserved) + pages(1);
    map_anew();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { munmap(start - pages(1), length + pages(2)); }

  void map_anew(int flags = kAnonymous, int fd = -1) const {
    assert_ptr_equal(mmap(start, length, kReadWrite, flags | MAP_FIXED, fd, 0), start);
    stamp(start, length);
  }

  [[nodiscard]] char* page(size_t index) const { return start + pages(index); }

  char* start = nullptr;
  size_t length;
};

struct Fixture {
  explicit Fixture(const Settings& settings = {}) : cache(nic, settings, counts, mutex) {}

  // One transfer, which must not be stale. Returns whether it was a hit.
  bool use(const char* start, size_t length, unsigned access = kRemoteRead) {
    const uint64_t hits = counts.hits;
    const Registration registration = cache.acquire(start, length, access);
    assert_true(nic.is_current(registration, start, length));
    return counts.hits > hits;
  }
  bool use(const Buffer& buffer, unsigned access = kRemoteRead) { return use(buffer.start, buffer.length, access); }

  FakeRegistrar nic;
  CacheCounts counts;
  std::recursive_mutex mutex;
  RegistrationCache cache;
};

template <typename Condition>
bool eventually(Condition condition) {
  for (int tries = 0; tries < 20'000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

// The kernel's own account, from the flag "uw" in /proc/self/smaps.
inline bool is_watched(const char* address) {
  std::ifstream smaps("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(smaps, line);) {
    char* rest = nullptr;
    const uintptr_t start = std::strtoul(line.c_str(), &rest, 16);
    const auto wanted = reinterpret_cast<uintptr_t>(address);
    if (*rest == '-') inside = start <= wanted && wanted < std::strtoul(rest + 1, nullptr, 16);
    if (inside && line.starts_with("VmFlags:")) return line.find(" uw") != std::string::npos;
  }
  return false;
}

// Runs `body` in a forked child, in which a failed assertion aborts.
template <typename Body>
void in_child(Body body) {
  const pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) {
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    body();
    _exit(0);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

inline int open_userfaultfd() { return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY)); }

// Automake's exit status for a test that could not run.
constexpr int kSkipped = 77;

// Asks the kernel and not the monitor, so that a monitor that cannot start fails the tests.
inline bool userfaultfd_is_denied() {
  const int fd = open_userfaultfd();
  if (fd >= 0) close(fd);
  if (fd < 0) std::perror("skipped: userfaultfd");
  return fd < 0;
}

}  // namespace xfer::test
