#include "memory/registration_cache.hpp"

#include <cerrno>
#include <memory>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/log.hpp"
#include "base/process_limits.hpp"
#include "memory/mappings.hpp"
#include "memory/monitor.hpp"

namespace xfer {
namespace {

void log_first_pin_failure(size_t length, int code) {
  const uint64_t limit = soft_limit(RLIMIT_MEMLOCK);
  std::string advice;
  if ((code == ENOMEM || code == EPERM) && limit != RLIM_INFINITY) {
    advice = format("; RLIMIT_MEMLOCK is %ju bytes, raise it with ulimit -l", uintmax_t{limit});
  }
  XFER_FALLBACK(FI_LOG_MR, "cannot pin %zu bytes, so such transfers go through bounce buffers: %s%s", length,
                error_text(code).c_str(), advice.c_str());
}

}  // namespace

struct RegistrationCache::Entry final : Registration::Source, ListNode<> {
  Entry(RegistrationCache& owner, Range pinned, unsigned granted) : cache(owner), range(pinned), access(granted) {}
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() {
    if (pin && !cache.inherited()) cache.registrar_.unpin(*pin);
  }

  void release() override { cache.release(*this); }

  [[nodiscard]] bool serves(Range bytes, unsigned wanted) const {
    if ((access & wanted) != wanted) return false;
    return (access & kRemoteWrite) == 0 ? range.covers(bytes) : (wanted & kRemoteWrite) != 0 && range == bytes;
  }

  RegistrationCache& cache;
  const Range range;
  const unsigned access;
  std::optional<Pin> pin;
  size_t users = 1;
  std::optional<Index::iterator> place;
  std::unique_ptr<Monitor::Watch> watch;
};

RegistrationCache::RegistrationCache(Registrar& registrar, const Settings& settings, CacheCounts& counts,
                                     std::recursive_mutex& mutex)
    : registrar_(registrar),
      counts_(counts),
      mutex_(mutex),
      count_limit_(settings.cache_count),
      size_limit_(settings.cache_size),
      generation_(fork_generation()) {}

RegistrationCache::~RegistrationCache() {
  evict_idle();
  if (monitor_ == nullptr || inherited()) return;
  try {
    monitor_->tidy();
  } catch (const std::bad_alloc&) {
    return;  // what stays watched only costs time
  }
}

Registration RegistrationCache::acquire(const void* start, size_t length, unsigned access, Range whole) {
  if (inherited()) {
    errno = EBADF;
    return {};
  }
  const std::lock_guard lock(mutex_);
  const auto address = reinterpret_cast<uintptr_t>(start);
  const Range bytes{address, address + length};
  Entry* entry = find_current(bytes, access);
  if (entry == nullptr) {
    ++counts_.misses;
    const Range block = (access & ~kLocalWrite) == 0 ? crowded_block(bytes) : Range();
    if (block.length() > std::max(whole.length(), length)) {
      if (Registration all = add(block, access, Need::kIfEasy)) return all;
    }
    // The peer may write to no more than was asked.
    const bool widens = whole.length() > length && (access & kRemoteWrite) == 0;
    Registration wide = widens ? add(whole, access, Need::kToKeep) : Registration();
    return wide ? std::move(wide) : add(bytes, access, Need::kNow);
  }
  ++counts_.hits;
  if (entry->users++ == 0) List<Entry>::remove(*entry);
  return {*entry, *entry->pin};
}

void RegistrationCache::collect() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || monitor_ == nullptr || inherited()) return;
  apply_changes();
  monitor_->tidy_if_due();
}

bool RegistrationCache::evict_idle() {
  const std::lock_guard lock(mutex_);
  const bool any = !idle_.empty();
  for (Entry& entry : idle_) forget(entry);
  return any;
}

bool RegistrationCache::inherited() const { return generation_ != fork_generation(); }

bool RegistrationCache::may_cache(Range range) {
  if (count_limit_ == 0 || range.empty() || range.whole_pages().empty() || range.length() > size_limit_) return false;
  if (monitor_ == nullptr) {
    monitor_ = Monitor::instance();
    if (monitor_ != nullptr) cursor_ = monitor_->events().position();
    is_off_ = monitor_ == nullptr;
  }
  return monitor_ != nullptr;
}

RegistrationCache::Index::iterator RegistrationCache::first_that_may_reach(uintptr_t address) {
  return index_.lower_bound(address - std::min<uintptr_t>(address, longest_));
}

RegistrationCache::Entry* RegistrationCache::find(Range bytes, unsigned access) {
  for (auto place = index_.upper_bound(bytes.start); place != index_.begin();) {
    Entry* entry = (--place)->second;
    if (bytes.end - entry->range.start > longest_) break;
    if (entry->serves(bytes, access)) return entry;
  }
  return nullptr;
}

RegistrationCache::Entry* RegistrationCache::find_current(Range bytes, unsigned access) {
  if (monitor_ == nullptr || bytes.empty()) return nullptr;
  apply_changes();
  Entry* entry = find(bytes, access);
  if (entry == nullptr) return nullptr;
  // Another thread's munmap frees the address before its event can be read, so only the kernel knows enough.
  const Userfault::State state = entry->watch->check(bytes.whole_pages());
  if (state == Userfault::State::kUnwatched) {
    ++counts_.invalidations;
    forget(*entry);
  }
  if (state != Userfault::State::kWatched) return nullptr;
  const uint64_t invalidations = counts_.invalidations;
  apply_changes();
  return counts_.invalidations == invalidations ? entry : find_current(bytes, access);
}

// The largest aligned block around the bytes that holds many entries already, within their mapping. Empty if none does.
// So a pool of pages takes few entries, and a lone buffer does not have its neighbours pinned.
Range RegistrationCache::crowded_block(Range bytes) {
  for (const auto& [size, crowd] : {std::pair(size_t{32} << 20, 32), {size_t{2} << 20, 8}}) {
    const Range block{bytes.start / size * size, round_up(bytes.end, size)};
    int entries = 0;
    for (auto place = index_.lower_bound(block.start);
         entries < crowd && place != index_.end() && place->first < block.end; ++place)
      ++entries;
    if (entries < crowd || block.length() > size_limit_ / 4 || !leaves_lock_reserve(block.length() * 2)) continue;
    const std::vector<MappedArea> areas = mappings_in(bytes);
    if (areas.size() == 1 && areas[0].range.covers(bytes)) return block.within(areas[0].range);
  }
  return {};
}

// Changes must not be applied in here: one that comes after the watch has to find the entry in the index.
Registration RegistrationCache::add(Range bytes, unsigned access, Need need) {
  Range range = bytes;
  std::unique_ptr<Monitor::Watch> watch;
  if (may_cache(bytes)) watch = monitor_->watch(bytes.whole_pages());
  if (watch && (access & kRemoteWrite) == 0) range = bytes.whole_pages();
  if (watch && !make_room(range.length())) watch.reset();
  if (!watch && need != Need::kNow) return {};

  auto entry = std::make_unique<Entry>(*this, range, access);
  entry->pin =
      need == Need::kIfEasy ? registrar_.pin(pointer_at(range.start), range.length(), access) : pin(range, access);
  if (!entry->pin) return {};
  if (watch) {
    entry->watch = std::move(watch);
    entry->place = index_.emplace(range.start, entry.get());
    size_ += range.length();
    longest_ = std::max(longest_, range.length());
  }
  const Pin keys = *entry->pin;
  return {*entry.release(), keys};
}

bool RegistrationCache::make_room(size_t length) {
  if (length > size_limit_) return false;
  const auto fits = [&] { return index_.size() < count_limit_ && length <= size_limit_ - size_; };
  for (Entry& entry : idle_) {
    if (fits()) break;
    forget(entry);
  }
  return fits();
}

std::optional<Pin> RegistrationCache::pin(Range range, unsigned access) {
  void* start = reinterpret_cast<void*>(range.start);
  std::optional<Pin> pinned = registrar_.pin(start, range.length(), access);
  // A bad address is no reason to empty the cache.
  if (!pinned && errno != EFAULT && evict_idle()) pinned = registrar_.pin(start, range.length(), access);
  if (!pinned) {
    const int code = errno;
    ++counts_.pin_failures;
    log_first_pin_failure(range.length(), code);
    errno = code;
  }
  return pinned;
}

void RegistrationCache::apply_changes() {
  monitor_->events().settle();
  monitor_->events().read_changes(cursor_, [this](const Change& change) {
    auto place = first_that_may_reach(change.range.start);
    while (place != index_.end() && place->first < change.range.end) {
      Entry& entry = *(place++)->second;
      if (!entry.range.overlaps(change.range)) continue;
      ++counts_.invalidations;
      forget(entry);
    }
  });
}

// Takes an entry out of the index, and unpins it unless it is in use.
void RegistrationCache::forget(Entry& entry) {
  index_.erase(*std::exchange(entry.place, std::nullopt));
  size_ -= entry.range.length();
  if (index_.empty()) longest_ = 0;
  entry.watch.reset();
  if (entry.users > 0) return;
  List<Entry>::remove(entry);
  delete &entry;
}

void RegistrationCache::release(Entry& entry) {
  const std::lock_guard lock(mutex_);
  if (--entry.users > 0) return;
  if (entry.place) {
    idle_.push_back(entry);
  } else {
    delete &entry;
  }
}

}  // namespace xfer
