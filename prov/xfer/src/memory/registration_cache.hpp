// Keeps buffers pinned between transfers, for as long as their pages are known to be the same.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "base/list.hpp"
#include "base/settings.hpp"
#include "memory/range.hpp"
#include "memory/registration.hpp"

namespace xfer {

class Monitor;

struct CacheCounts {
  uint64_t hits = 0;
  uint64_t misses = 0;  // every other acquire, cached or not
  uint64_t invalidations = 0;
  uint64_t pin_failures = 0;
};

// One for each domain and device. Each call holds `mutex`, and so does the end of a Registration, which must come
// before the cache's own. In a forked child, an inherited cache neither pins nor unpins.
class RegistrationCache {
 public:
  RegistrationCache(Registrar& registrar, const Settings& settings, CacheCounts& counts, std::recursive_mutex& mutex);
  RegistrationCache(const RegistrationCache&) = delete;
  RegistrationCache& operator=(const RegistrationCache&) = delete;
  ~RegistrationCache();

  // Empty, with errno set, if the range cannot be pinned even after evicting idle entries. Works uncached where the
  // range cannot be watched. The keys may reach further and allow more than was asked, except for remote writes.
  // A miss pins all of `whole`, which holds the range, if that can be kept for the other parts of it. For local
  // access it may pin a whole block of a pool, once many of its pages have missed.
  Registration acquire(const void* start, size_t length, unsigned access, Range whole = {});

  // False once it is known that nothing can be kept.
  [[nodiscard]] bool is_on() const { return !is_off_.load(std::memory_order_relaxed); }

  // Unpins idle entries whose pages were replaced. For a timer: it never waits for the mutex.
  void collect();

  // Unpins all idle entries, for a caller that needs lockable memory. Returns whether there were any.
  bool evict_idle();

 private:
  struct Entry;
  enum class Need : uint8_t {
    kNow,
    kToKeep,  // only if it can be cached
    kIfEasy,  // the same, and a refusal evicts nothing and is no failure
  };
  using Index = std::multimap<uintptr_t, Entry*>;

  [[nodiscard]] bool inherited() const;
  bool may_cache(Range range);
  Index::iterator first_that_may_reach(uintptr_t address);
  Entry* find(Range bytes, unsigned access);
  Entry* find_current(Range bytes, unsigned access);
  Range crowded_block(Range bytes);
  Registration add(Range bytes, unsigned access, Need need);
  bool make_room(size_t length);
  std::optional<Pin> pin(Range range, unsigned access);
  void apply_changes();
  void forget(Entry& entry);
  void release(Entry& entry);

  Registrar& registrar_;
  CacheCounts& counts_;
  std::recursive_mutex& mutex_;
  const size_t count_limit_;
  const size_t size_limit_;
  const uint32_t generation_;

  Monitor* monitor_ = nullptr;  // until first needed, and where it cannot run
  uint64_t cursor_ = 0;
  std::atomic<bool> is_off_{count_limit_ == 0};

  // An entry lives while it is in the index or in use.
  Index index_;         // by start; entries may overlap
  List<Entry> idle_;    // least recently used first
  size_t size_ = 0;     // of the entries in the index
  size_t longest_ = 0;  // no entry in the index is longer
};

}  // namespace xfer
