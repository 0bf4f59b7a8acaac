#include "memory/monitor.hpp"

#include "base/error.hpp"
#include "memory/mappings.hpp"

namespace xfer {

using State = Userfault::State;

Monitor::Watch::~Watch() {
  if (!hold_ || monitor_.generation_ != fork_generation()) return;
  const std::lock_guard lock(monitor_.mutex_);
  monitor_.held_.erase(*hold_);
  monitor_.untidy_.store(true);
}

State Monitor::Watch::check(Range pages) const {
  for (const Range mapping : mappings_) {
    if (!mapping.overlaps(pages)) continue;
    const State state = monitor_.events().check(mapping.within(pages));
    if (state != State::kWatched) return state;
  }
  return lost_.load() ? State::kUnwatched : State::kWatched;
}

// A forked child inherits neither the thread nor the watches, and perhaps a locked mutex, so it makes its own.
Monitor* Monitor::instance() {
  static std::atomic<Monitor*> current{nullptr};
  Monitor* monitor = current.load();
  if (monitor == nullptr || monitor->generation_ != fork_generation()) {
    std::unique_ptr<Monitor> fresh(new Monitor(monitor));
    if (current.compare_exchange_strong(monitor, fresh.get())) monitor = fresh.release();
  }
  return monitor->start() ? monitor : nullptr;
}

bool Monitor::start() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(tried_to_start_, true)) {
    try {
      if (mappings_in(kAllAddresses).empty()) throw Error(FI_ENOENT, "cannot read /proc/self/maps");
      events_ = new Userfault;
    } catch (const Error& error) {
      XFER_FALLBACK(FI_LOG_MR, "no registration cache, so each large transfer pins its buffer anew: %s", error.what());
    }
  }
  return events_ != nullptr;
}

// A watched mapping does not merge with a new neighbour, so watching can raise their number.
bool Monitor::may_add_mappings() {
  constexpr uint64_t kRequestsPerCount = 256;
  if (++requests_ % kRequestsPerCount == 0) scarce_ = mappings_are_scarce();
  return !scarce_;
}

// A mapping that is not watched although a Watch holds part of it was replaced, perhaps without an event. Watching it
// again would hide that. False if the kernel cannot tell now.
bool Monitor::mark_lost_watches(const Watch& next) {
  for (const Range mapping : next.mappings_) {
    const State state = events_->check(mapping);
    if (state == State::kChanging) return false;
    if (state == State::kWatched) continue;
    for (const auto& [pages, watch] : held_) {
      if (pages.overlaps(mapping)) watch->lost_.store(true);
    }
  }
  return true;
}

std::unique_ptr<Monitor::Watch> Monitor::watch(Range pages, Kinds kinds) {
  auto watch = std::make_unique<Watch>(*this);
  Range whole{pages.start, pages.start};
  for (const MappedArea& mapping : mappings_in(pages)) {
    if (mapping.range.start > whole.end || (!mapping.private_anonymous && kinds != Kinds::kAny)) return nullptr;
    if (mapping.private_anonymous) watch->mappings_.push_back(mapping.range);
    whole = {std::min(whole.start, mapping.range.start), mapping.range.end};
  }
  if (!whole.covers(pages)) return nullptr;

  const std::lock_guard lock(mutex_);
  if (!may_add_mappings() || !mark_lost_watches(*watch)) return nullptr;
  // The check catches what changed since /proc was read: the kernel skips holes, and would watch shared memory too.
  bool safe = events_->watch(whole, kinds == Kinds::kAny) && watch->check(pages) == State::kWatched;
  events_->read_changes(cursor_, [this](const Change& change) {
    if (change.announced_early) drops_.add(change.range);
  });
  safe = safe && !drops_.threaten(pages);
  if (!safe) {
    untidy_.store(true);
    return nullptr;
  }
  watch->hold_ = held_.emplace(pages, watch.get());
  return watch;
}

// Asks the kernel what is watched, since mremap moves and grows watched mappings.
void Monitor::tidy() {
  constexpr std::chrono::milliseconds kInterval(250);
  const std::lock_guard lock(mutex_);
  if (!untidy_.exchange(false)) return;
  next_tidy_ = now() + kInterval;
  auto held = held_.begin();
  for (const MappedArea& mapping : mappings_in(kAllAddresses)) {
    while (held != held_.end() && held->first.end <= mapping.range.start) ++held;
    if (!mapping.private_anonymous || (held != held_.end() && held->first.start < mapping.range.end)) continue;
    const State state = events_->check(mapping.range);
    if (state == State::kWatched) events_->unwatch(mapping.range);
    if (state == State::kChanging) {
      untidy_.store(true);
      return;
    }
  }
}

void Monitor::tidy_if_due() {
  if (!untidy_.load()) return;
  {
    const std::lock_guard lock(mutex_);
    if (now() < next_tidy_) return;
  }
  tidy();
}

}  // namespace xfer
