// The memory of regions, and the pins by which peers reach it without this host's CPU.
#pragma once

#include <list>

#include "base/job.hpp"
#include "base/list.hpp"
#include "base/settings.hpp"
#include "memory/monitor.hpp"
#include "memory/mr.hpp"

namespace xfer {

class RegionMemory;

// What the regions of a domain share. Any thread may call it.
class RegionWatch {
 public:
  explicit RegionWatch(const Settings& settings) : may_watch_(settings.cache_count != 0) {}

  // Unpins the regions whose pages have been replaced. Returns a change_count() that it has caught up with.
  uint64_t catch_up();

 private:
  friend RegionMemory;

  const bool may_watch_;
  std::recursive_mutex mutex_;  // for the regions too
  Monitor* monitor_ = nullptr;
  uint64_t cursor_ = 0;
  List<RegionMemory> watched_;
};

// Any thread may call it. Destroying it unpins, which may be slow.
class RegionMemory : public ListNode<> {
 public:
  // Without `is_allocated`, the application may unmap and map its pages at any time. It is then pinned only while it is
  // watched, so a peer that reaches it by a NIC must read change_count() behind each access.
  RegionMemory(RegionWatch& watch, const Buffer& buffer, unsigned access, bool is_allocated)
      : watch_(watch), buffer_(buffer), access_(access), is_allocated_(is_allocated) {}
  RegionMemory(const RegionMemory&) = delete;
  RegionMemory& operator=(const RegionMemory&) = delete;
  ~RegionMemory();

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] bool is_allocated() const { return is_allocated_; }

  // All of it on that NIC, in order; the result holds no pin. Empty if the CPU must serve it for now: a large region is
  // pinned on another thread, and one that has failed is tried again after a growing pause.
  std::vector<RemoteMr> ranges_on(Nic& nic, bool in_order);
  // Whether ranges that were handed out at that change_count() still lead to its pages.
  bool has_stood_since(uint64_t changes);

  // Whether the CPU may read these bytes, or write them.
  [[nodiscard]] bool can_touch(size_t offset, size_t length, bool writes) const {
    return is_allocated_ || has_pages(offset, length, writes);
  }

 private:
  friend RegionWatch;

  struct Pins {
    Pins(Nic& on, unsigned with) : nic(on), access(with) {}
    Pins(const Pins&) = delete;
    Pins& operator=(const Pins&) = delete;
    ~Pins() { abandoned.store(true); }

    Nic& nic;
    unsigned access;
    std::vector<RemoteMr> ranges;  // the job's, while there is one
    Time next_try{};
    Duration pause{};
    std::atomic<bool> abandoned{false};
    std::optional<Job> job;
  };

  [[nodiscard]] bool has_pages(size_t offset, size_t length, bool writes) const;
  bool start_watching();
  void pin(Pins& pins);
  void on_replaced();

  RegionWatch& watch_;
  const Buffer buffer_;
  const unsigned access_;
  const bool is_allocated_;
  std::vector<std::unique_ptr<Monitor::Watch>> watches_;  // one for each piece, while it is on the watch's list
  uint64_t replaced_at_ = 0;                              // a change_count()
  std::list<Pins> pins_;
};

}  // namespace xfer
