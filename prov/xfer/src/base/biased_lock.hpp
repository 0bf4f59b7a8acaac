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
  struct Slot {
    std::atomic<const void*> thread{nullptr};
    std::atomic<bool> busy{false};
  };

 public:
  class Guard {
   public:
    [[gnu::always_inline]] explicit Guard(BiasedLock& lock) : lock_(lock), slot_(lock.enter_by_bias()) {
      if (slot_ == nullptr) [[unlikely]]
        slot_ = lock.lock_slowly();
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    [[gnu::always_inline]] ~Guard() {
      if (slot_ != nullptr) [[likely]] {
        slot_->busy.store(false, std::memory_order_release);
      } else {
        lock_.mutex_.unlock();
      }
    }

   private:
    BiasedLock& lock_;
    Slot* slot_;  // null if the mutex is held
  };

  // The lock, if this thread has the bias, and else nothing. It makes no call, so that its user need not either.
  class QuickGuard {
   public:
    [[gnu::always_inline]] explicit QuickGuard(BiasedLock& lock) : slot_(lock.enter_by_bias()) {}
    // These two pass it to a function that is called last, and so by a jump.
    using Token = Slot*;
    explicit QuickGuard(Token token) : slot_(token) {
      if (token == nullptr) __builtin_unreachable();
    }
    Token release() { return std::exchange(slot_, nullptr); }

    QuickGuard(const QuickGuard&) = delete;
    QuickGuard& operator=(const QuickGuard&) = delete;
    [[gnu::always_inline]] ~QuickGuard() {
      if (slot_ != nullptr) slot_->busy.store(false, std::memory_order_release);
    }

    explicit operator bool() const { return slot_ != nullptr; }

   private:
    Slot* slot_;
  };

  // Told when a Guard is next taken, with the lock held.
  class Visitor {
   public:
    virtual void on_owner_back() = 0;

   protected:
    ~Visitor() = default;
  };

  BiasedLock();

  // For a thread that helps out and must never get the bias. It fails rather than wait.
  bool try_lock();
  void unlock() { mutex_.unlock(); }
  // With the lock held by try_lock.
  void tell(Visitor& visitor) { visitor_ = &visitor; }

 private:
  [[gnu::always_inline]] Slot* enter_by_bias() {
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
  Slot* lock_slowly();
  Slot* withdraw_bias();
  Slot* slot_of(const void* thread);

  std::atomic<Slot*> bias_{&nobody_};
  Slot nobody_;
  // A thread keeps its slot for good, since it may be about to write to it at any time.
  std::array<Slot, 16> slots_;

  std::mutex mutex_;
  const void* last_thread_ = nullptr;
  unsigned streak_ = 0;
  bool can_bias_;
  Visitor* visitor_ = nullptr;
};

}  // namespace xfer
