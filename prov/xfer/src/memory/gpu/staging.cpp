#include "memory/gpu/staging.hpp"

namespace xfer {

Staging::Slab::Slab() {
  for (size_t index = kBlocksInSlab; index-- > 0;)
    spare.push_back(&blocks.emplace_back(*this, pages.start() + index * kStagingBlock));
}

Staging::Slab::~Slab() {
  if (Gpu* gpu = locked_by.load()) gpu->unlock_pages(pages.start());
}

std::shared_ptr<Staging::Block> Staging::take() {
  std::unique_lock held(mutex_);
  const auto found = std::ranges::find_if(slabs_, [](const Slab& slab) { return !slab.spare.empty(); });
  if (found == slabs_.end() && !slabs_.empty()) errands_.expect_chores();
  Slab& slab = found != slabs_.end() ? *found : slabs_.emplace_back();
  Block* block = slab.spare.back();
  slab.spare.pop_back();
  held.unlock();
  return {block, [this](Block* used) {
            const std::lock_guard again(mutex_);
            used->slab_.spare.push_back(used);
            used->slab_.last_used = now();
          }};
}

bool Staging::is_locked(const Block& block, Gpu& gpu) {
  Slab& slab = block.slab_;
  if (Gpu* locker = slab.locked_by.load()) {
    if (locker == &gpu || !locker->has_ended()) return true;
    slab.locked_by.compare_exchange_strong(locker, nullptr);
  }
  const std::lock_guard held(mutex_);
  if (slab.failure) throw Error(*std::exchange(slab.failure, std::nullopt));
  if (!slab.is_locking && slab.locked_by.load() == nullptr) {
    errands_.post([this, &slab, &gpu] { lock(slab, gpu); });
    slab.is_locking = true;
  }
  return false;
}

void Staging::lock(Slab& slab, Gpu& gpu) {
  std::optional<Error> failure;
  try {
    gpu.lock_pages(slab.pages.start(), slab.pages.length());
    slab.locked_by = &gpu;
  } catch (const Error& cause) {
    failure = cause;
  }
  const std::lock_guard held(mutex_);
  slab.failure = std::move(failure);
  slab.is_locking = false;
}

bool Staging::shrink() {
  std::list<Slab> idle;  // which goes after the lock
  const std::lock_guard held(mutex_);
  if (slabs_.size() < 2) return false;
  const Slab& last = slabs_.back();
  if (last.spare.size() == kBlocksInSlab && !last.is_locking && now() - last.last_used > std::chrono::seconds(10))
    idle.splice(idle.end(), slabs_, std::prev(slabs_.end()));
  return true;
}

}  // namespace xfer
