#include "base/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include <algorithm>

namespace xfer {
namespace {

// Enough uses of the mutex in a row to outweigh the cost of withdrawing the bias again.
// It doubles whenever another thread does, so threads that take turns end up with a plain mutex.
constexpr unsigned kFirstStreakForBias = 128;
constexpr unsigned kLongestStreakForBias = 1 << 20;

// Some tens of microseconds.
constexpr unsigned kMostSpins = 1024;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

BiasedLock::BiasedLock()
    : streak_for_bias_(kFirstStreakForBias), can_bias_(membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {}

// Returns the slot that had it, which may still be busy.
BiasedLock::Slot* BiasedLock::withdraw_bias() {
  Slot* slot = bias_.load(std::memory_order_relaxed);
  if (slot != &nobody_) {
    bias_.store(&nobody_, std::memory_order_seq_cst);
    membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
  }
  return slot;
}

BiasedLock::Slot* BiasedLock::slot_of(const void* thread) {
  for (Slot& slot : slots_) {
    if (slot.thread.load(std::memory_order_relaxed) == nullptr) slot.thread.store(thread, std::memory_order_relaxed);
    if (slot.thread.load(std::memory_order_relaxed) == thread) return &slot;
  }
  return nullptr;
}

// A call holds the mutex for far less time than it takes to sleep and be woken, so a thread spins first. It lets those
// that spin already go before it, or one that polls would take the mutex again and again.
void BiasedLock::lock_mutex() {
  unsigned spins = 0;
  for (; spinners_.load(std::memory_order_relaxed) != 0 && spins < kMostSpins; ++spins) relax();
  if (mutex_.try_lock()) return;
  spinners_.fetch_add(1, std::memory_order_relaxed);
  bool locked = false;
  for (; !locked && spins < kMostSpins; ++spins) {
    relax();
    locked = mutex_.try_lock();
  }
  spinners_.fetch_sub(1, std::memory_order_relaxed);
  if (!locked) mutex_.lock();
}

BiasedLock::Slot* BiasedLock::lock() {
  lock_mutex();
  const Slot* former = withdraw_bias();
  while (former->busy.load(std::memory_order_acquire)) sched_yield();
  if (former != &nobody_) streak_for_bias_ = std::min(streak_for_bias_ * 2, kLongestStreakForBias);
  if (visitor_ != nullptr) std::exchange(visitor_, nullptr)->on_owner_back();

  const void* thread = __builtin_thread_pointer();
  streak_ = std::exchange(last_thread_, thread) == thread ? streak_ + 1 : 0;
  Slot* slot = can_bias_ && streak_ >= streak_for_bias_ ? slot_of(thread) : nullptr;
  if (slot == nullptr) return nullptr;
  slot->busy.store(true, std::memory_order_relaxed);
  bias_.store(slot, std::memory_order_relaxed);
  mutex_.unlock();
  return slot;
}

bool BiasedLock::try_lock() {
  // Withdrawing the bias interrupts its holder's core, which is not worth it if the holder is seen inside.
  if (bias_.load(std::memory_order_acquire)->busy.load(std::memory_order_relaxed) || !mutex_.try_lock()) return false;
  Slot* former = withdraw_bias();
  if (former->busy.load(std::memory_order_acquire)) {
    bias_.store(former, std::memory_order_relaxed);
    mutex_.unlock();
    return false;
  }
  streak_ = 0;
  return true;
}

}  // namespace xfer
