#include "memory/userfault.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <cstring>
#include <span>

#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/per_process.hpp"
#include "base/thread.hpp"

namespace xfer {
namespace {

// From Linux 5.11, 5.13 and 5.18, spelt out so that older headers will do.
constexpr int kUserModeOnly = 1;
struct Continue {
  uffdio_range range{};
  uint64_t mode = 0;
  int64_t mapped = 0;
};
constexpr unsigned long kContinue = _IOWR(UFFDIO, 0x07, Continue);
constexpr uint64_t kFeatureExactAddress = 1U << 11;

constexpr int kYields = 8;

// Before 5.15 the kernel kept a flag, which the first of two changes cleared. A later feature shows a backport.
bool counts_pending_changes(uint64_t features) {
  utsname system{};
  return (features & kFeatureExactAddress) != 0 || (uname(&system) == 0 && strverscmp(system.release, "5.15") >= 0);
}

// Sleeps in the end, since yielding does not let a thread of lower priority run.
template <typename Done>
void wait_until(Done done) {
  for (int yields = 0; yields < kYields && !done(); ++yields) sched_yield();
  while (!done()) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

}  // namespace

std::atomic<uint64_t>& change_count() {
  struct Page {
    Mapping memory{sizeof(uint64_t)};
    std::atomic<uint64_t>* count = new (memory.start()) std::atomic<uint64_t>(0);
  };
  return *per_process<Page>().count;
}

Userfault::Userfault()
    : fd_(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | kUserModeOnly)), "userfaultfd") {
  uffdio_api api{.api = UFFD_API,
                 .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
                 .ioctls = 0};
  if (ioctl(fd_.get(), UFFDIO_API, &api) != 0) throw Error::from_errno("UFFDIO_API");
  if (!counts_pending_changes(api.features)) throw Error(FI_ENOSYS, "the kernel is older than Linux 5.15");
  test_probe();
  start_thread("xfer-memory", [this] { run(); }).detach();
  wait_until([this] { return running_.load(); });  // a thread may allocate while it starts
}

// No page is ever protected, so this mode brings the events without any fault to serve.
bool Userfault::watch(Range pages, bool huge_pages_too) const {
  uffdio_register request{.range = {pages.start, pages.length()}, .mode = UFFDIO_REGISTER_MODE_WP, .ioctls = 0};
  if (ioctl(fd_.get(), UFFDIO_REGISTER, &request) != 0) return false;
  return huge_pages_too || (request.ioctls & (uint64_t{1} << _UFFDIO_ZEROPAGE)) != 0;  // missing for hugetlb
}

void Userfault::unwatch(Range pages) const {
  uffdio_range range{pages.start, pages.length()};
  // Older kernels would take the range from another userfaultfd, so first prove that it is ours.
  if (watch(pages)) ioctl(fd_.get(), UFFDIO_UNREGISTER, &range);
}

// UFFDIO_CONTINUE does nothing to anonymous memory, but how it fails tells all that we need: EAGAIN from the moment
// that watched memory changes until the event has been read, ENOENT unless one watched mapping holds the whole range,
// and otherwise EINVAL. ENOENT also exposes shmat with SHM_REMAP, which sends no event.
Userfault::State Userfault::probe(Range pages) const {
  Continue request{.range = {pages.start, pages.length()}};
  if (ioctl(fd_.get(), kContinue, &request) == 0) return State::kUnwatched;
  if (errno == EAGAIN) return State::kChanging;
  return errno == EINVAL ? State::kWatched : State::kUnwatched;
}

void Userfault::test_probe() const {
  // Nobody reads events yet, so the page must not be unmapped while it is watched.
  void* memory = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw Error::from_errno("mmap");
  const auto start = reinterpret_cast<uintptr_t>(memory);
  const Range page = Range{start, start + 1}.whole_pages();
  const bool works = probe(page) == State::kUnwatched && watch(page) && probe(page) == State::kWatched;
  unwatch(page);
  if (probe(page) == State::kUnwatched) munmap(memory, 1);
  if (!works) throw Error(FI_ENOSYS, "the kernel's userfaultfd lacks write-protect mode or UFFDIO_CONTINUE");
}

Userfault::State Userfault::check(Range pages) const {
  State state = probe(pages);
  for (int yields = 0; state == State::kChanging && yields < kYields; ++yields) {
    sched_yield();
    state = probe(pages);
  }
  settle();
  return running_.load() ? state : State::kUnwatched;
}

void Userfault::settle() const {
  const uint64_t reads = reads_.load();
  if (reads % 2 != 0) wait_until([&] { return reads_.load() != reads; });
}

void Userfault::run() {
  running_.store(true);
  std::array<uffd_msg, 16> messages{};
  pollfd readable{.fd = fd_.get(), .events = POLLIN, .revents = 0};
  while (running_.load()) {
    if (poll(&readable, 1, -1) <= 0) continue;
    ++reads_;
    const ssize_t length = read(fd_.get(), messages.data(), sizeof messages);
    if (length <= 0 && (length == 0 || errno != EAGAIN)) {  // the application has closed our descriptor
      running_.store(false);
      publish({kAllAddresses});
    }
    const size_t count = length > 0 ? static_cast<size_t>(length) / sizeof(uffd_msg) : 0;
    for (const uffd_msg& message : std::span(messages.data(), count)) {
      if (message.event == UFFD_EVENT_REMAP) {
        publish({{message.arg.remap.from, message.arg.remap.from + message.arg.remap.len}});
        publish({{message.arg.remap.to, message.arg.remap.to + message.arg.remap.len}});
      } else {
        publish({{message.arg.remove.start, message.arg.remove.end}, message.event == UFFD_EVENT_REMOVE});
      }
    }
    ++reads_;
  }
}

void Userfault::publish(Change change) {
  Slot& slot = ring_[written_.load() % kRingSize];
  slot.start.store(change.range.start);
  slot.end.store(change.range.end);
  slot.announced_early.store(change.announced_early);
  ++written_;
}

}  // namespace xfer
