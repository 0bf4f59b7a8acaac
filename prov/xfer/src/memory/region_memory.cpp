#include "memory/region_memory.hpp"

#include "memory/accessible.hpp"

namespace xfer {
namespace {

constexpr Duration kFirstPause = std::chrono::seconds(1);
constexpr Duration kLongestPause = std::chrono::seconds(64);

Range pages_of(const Piece& piece) {
  const auto start = reinterpret_cast<uintptr_t>(piece.start);
  return Range{start, start + piece.length}.whole_pages();
}

}  // namespace

uint64_t RegionWatch::catch_up() {
  const std::lock_guard lock(mutex_);
  const uint64_t changes = change_count().load();
  if (monitor_ == nullptr) return changes;
  monitor_->events().settle();
  monitor_->events().read_changes(cursor_, [&](const Change& change) {
    const auto is_hit = [&](const Piece& piece) { return pages_of(piece).overlaps(change.range); };
    for (RegionMemory& region : watched_) {
      if (std::ranges::any_of(region.buffer_.pieces(), is_hit)) region.on_replaced();
    }
  });
  return changes;
}

RegionMemory::~RegionMemory() {
  const std::lock_guard lock(watch_.mutex_);
  List<RegionMemory>::remove_if_held(*this);
}

void RegionMemory::on_replaced() {
  replaced_at_ = change_count().load();
  pins_.clear();
  watches_.clear();
  unlink();
}

bool RegionMemory::has_stood_since(uint64_t changes) {
  const std::lock_guard lock(watch_.mutex_);
  watch_.catch_up();
  return changes >= replaced_at_;
}

bool RegionMemory::start_watching() {
  if (watch_.monitor_ == nullptr && watch_.may_watch_) {
    watch_.monitor_ = Monitor::instance();
    if (watch_.monitor_ != nullptr) watch_.cursor_ = watch_.monitor_->events().position();
  }
  for (const Piece& piece : buffer_.pieces()) {
    const Range pages = pages_of(piece);
    auto watch =
        watch_.monitor_ != nullptr && !pages.empty() ? watch_.monitor_->watch(pages, Monitor::Kinds::kAny) : nullptr;
    if (!watch) {
      watches_.clear();
      XFER_FALLBACK(FI_LOG_MR,
                    "this host's CPU serves a region whose pages cannot be watched for changes; the NIC would under "
                    "FI_MR_ALLOCATED, which FI_XFER_MR_BASIC=1 demands");
      return false;
    }
    watches_.push_back(std::move(watch));
  }
  watch_.watched_.push_back(*this);
  return true;
}

void RegionMemory::pin(Pins& pins) {
  if (!is_allocated_ && (!pins.nic.holds_pages || (!linked() && !start_watching()))) return;
  const auto work = [this, &pins] { pins.ranges = pin_whole(buffer_, pins.nic, pins.access, true, pins.abandoned); };
  if (buffer_.length() <= kLargestQuickPin || !pins.nic.holds_pages) return work();
  try {
    pins.job.emplace("xfer-pin", work);
  } catch (const Error& cause) {
    XFER_FALLBACK(FI_LOG_MR, "this host's CPU serves a large region for now: %s", cause.what());
  }
}

std::vector<RemoteMr> RegionMemory::ranges_on(Nic& nic, bool in_order) {
  const std::lock_guard lock(watch_.mutex_);
  const unsigned access = access_ | (in_order ? kInOrder : 0U);
  const auto found =
      std::ranges::find_if(pins_, [&](Pins& each) { return &each.nic == &nic && each.access == access; });
  Pins& pins = found != pins_.end() ? *found : pins_.emplace_back(nic, access);
  if (pins.job && pins.job->is_done()) pins.job.reset();
  if (!pins.job && pins.ranges.empty() && now() >= pins.next_try) {
    pins.pause = std::clamp(pins.pause * 2, kFirstPause, kLongestPause);
    pins.next_try = now() + pins.pause;
    pin(pins);
  }
  std::vector<RemoteMr> copies;
  if (pins.job) return copies;
  for (const RemoteMr& range : pins.ranges) copies.push_back({range.address, range.key, range.length});
  return copies;
}

bool RegionMemory::has_pages(size_t offset, size_t length, bool writes) const {
  for (const size_t end = offset + length; offset != end;) {
    const Piece piece = buffer_.piece_at(offset, end - offset);
    if (!xfer::can_touch(piece.start, piece.length, writes)) return false;
    offset += piece.length;
  }
  return true;
}

}  // namespace xfer
