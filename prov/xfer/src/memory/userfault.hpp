// A userfaultfd, and the thread that copies its events into a ring for any number of readers.
// One way to replace pages escapes it: MADV_GUARD_INSTALL (Linux 6.13) drops them and sends no event.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/descriptor.hpp"
#include "memory/range.hpp"

namespace xfer {

struct Change {
  Range range;
  bool announced_early = false;  // as madvise does: the pages may not have been dropped yet
};

// It moves on before any call that changes watched memory can return, and is odd until that change is in the ring.
// It has a page of its own, so that peers may read it by RDMA.
std::atomic<uint64_t>& change_count();

// Never destroyed, since whoever unmaps watched memory waits until the thread has read the event. For the same
// reason the thread takes no lock and never allocates.
class Userfault {
 public:
  enum class State : uint8_t { kWatched, kUnwatched, kChanging };
  static constexpr size_t kRingSize = 1024;

  // Throws an Error if the kernel denies userfaultfd or lacks something.
  Userfault();

  // False if the kernel refuses, as it does for a range that another userfaultfd owns.
  [[nodiscard]] bool watch(Range pages, bool huge_pages_too = false) const;
  void unwatch(Range pages) const;

  // kWatched if `pages` lie in one watched anonymous mapping, and every change made so far is in the ring.
  // One system call, unless a change is under way.
  [[nodiscard]] State check(Range pages) const;

  // Waits until the events that the thread has read are in the ring.
  void settle() const;

  [[nodiscard]] uint64_t position() const { return written_.load(); }

  // Calls `apply` for each Change from `cursor` on. A reader that fell too far behind is told that everything changed.
  template <typename Apply>
  void read_changes(uint64_t& cursor, Apply apply) const {
    while (cursor != position()) {
      const Slot& slot = ring_[cursor % kRingSize];
      const Change change{{slot.start.load(), slot.end.load()}, slot.announced_early.load()};
      const uint64_t written = position();
      const bool overwritten = written - cursor >= kRingSize;
      apply(overwritten ? Change{kAllAddresses, true} : change);
      cursor = overwritten ? written : cursor + 1;
    }
  }

 private:
  struct Slot {
    std::atomic<uintptr_t> start;
    std::atomic<uintptr_t> end;
    std::atomic<bool> announced_early;
  };

  [[nodiscard]] State probe(Range pages) const;
  void test_probe() const;
  void run();
  void publish(Change change);

  Descriptor fd_;
  std::atomic<bool> running_{false};
  std::atomic<uint64_t>& reads_ = change_count();
  std::atomic<uint64_t> written_{0};
  std::array<Slot, kRingSize> ring_{};
};

}  // namespace xfer
