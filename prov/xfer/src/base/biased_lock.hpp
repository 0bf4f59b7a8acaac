// A mutex that costs no locked instruction while one thread has it to itself.
//
// That thread is given the bias, and then only marks its own slot as busy. Any other thread takes the mutex, withdraws
// the bias, has the kernel order the first thread's memory accesses (membarrier), and waits for the slot to clear.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

namespace xfer {

class BiasedLock {
 public:
  struct Slot {
    std::atomic<bool> busy{false};
    std::atomic<const void*> thread{nullptr};
  };

  // Told when lock() is next called, with the lock held.
  class Visitor {
   public:
    virtual void on_owner_back() = 0;

   protected:
    ~Visitor() = default;
  };

  BiasedLock();

  // Takes the lock if this thread has the bias, and else returns null. It makes no call.
  [[gnu::always_inline]] Slot* lock_by_bias() {
    Slot* slot = bias_.load(std::memory_order_relaxed);
    if (slot == nullptr) __builtin_unreachable();
    if (slot->thread.load(std::memory_order_relaxed) != __builtin_thread_pointer()) [[unlikely]]
      return nullptr;
    slot->busy.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (bias_.load(std::memory_order_acquire) == slot) [[likely]]
      return slot;
    slot->busy.store(false, std::memory_order_release);
    return nullptr;
  }

  // Takes the lock in any case. Returns this thread's slot if it has now won the bias, and else null.
  Slot* lock();
  // For a thread that helps out and must never get the bias. It fails rather than wait.
  bool try_lock();

  // Whoever was given a slot unlocks with it.
  static void unlock(Slot& slot) { slot.busy.store(false, std::memory_order_release); }
  void unlock() { mutex_.unlock(); }

  // With the lock held by try_lock.
  void tell(Visitor& visitor) { visitor_ = &visitor; }

  // With the lock held: lock_by_bias fails from now on.
  void end_bias() {
    can_bias_ = false;
    bias_.store(&nobody_);
  }

 private:
  void lock_mutex();
  Slot* withdraw_bias();
  Slot* slot_of(const void* thread);

  std::atomic<Slot*> bias_{&nobody_};
  Slot nobody_;
  // A thread keeps its slot for good, since it may be about to write to it at any time.
  std::array<Slot, 16> slots_;
  std::mutex mutex_;
  std::atomic<unsigned> spinners_{0};
  const void* last_thread_ = nullptr;
  unsigned streak_ = 0;
  unsigned streak_for_bias_;
  bool can_bias_;
  Visitor* visitor_ = nullptr;
};

}  // namespace xfer
