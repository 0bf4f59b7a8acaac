// What shares a lock: the endpoints that are joined by a completion queue or a counter. A worker polls them, runs their
// timers, and sleeps until there is more to do.
#pragma once

#include "base/biased_lock.hpp"
#include "runtime/engine.hpp"

namespace xfer {

// How long a worker may go without a poll before the service thread looks at it.
inline constexpr Duration kServiceInterval = std::chrono::milliseconds(1);

// A thread or a wait descriptor that is to hear of the next change.
struct Sleeper : ListNode<> {
  Doorbell bell;
};

// It is reached through a Locked, and its calls need that lock.
class Worker final : public Watched::Sleeper {
 public:
  void add(Engine& engine);
  void remove(Engine& engine);
  [[nodiscard]] std::span<Engine* const> engines() const { return engines_; }
  // Null unless there is exactly one.
  [[nodiscard]] Engine* only_engine() const { return only_engine_; }
  Reactor& reactor() { return reactor_; }
  [[nodiscard]] uint64_t service_polls() const { return service_polls_; }

  // For the application's calls. It reads the clock only now and then. With the service thread it makes no system call
  // unless a descriptor has had an event.
  [[gnu::always_inline]] void poll() { after_poll(only_engine_ != nullptr ? only_engine_->poll() : poll_engines()); }

  // For a caller that has polled by itself.
  [[gnu::always_inline]] void after_poll(bool busy) {
    if (count_poll(busy)) [[unlikely]]
      consider_upkeep();
  }
  // The same with no call. Returns whether upkeep is due, which takes poll().
  [[gnu::always_inline]] bool count_poll(bool busy) {
    polled_.store(true, std::memory_order_relaxed);
    return (patience_ -= busy ? 1 : kIdleCost) < 0;
  }

  // Handles descriptors, timers and traffic. Returns whether there was any.
  bool poll_thoroughly();
  // Makes the reactor's descriptor readable for whatever needs attention next. False if something does already.
  bool arm();
  // Rings `sleeper` when `watched` changes, or when it has to arm again.
  void enlist(xfer::Sleeper& sleeper, Watched* watched);

  // After a call that has left work for the next poll.
  void wake() override {
    while (!sleepers_.empty()) sleepers_.pop_front().bell.ring();
  }
  // Polls or expects events, as the outcome of a call demands.
  void follow_up(Posted posted);
  // After a call that has begun a connection.
  void expect_events() {
    patience_ = 0;
    watches_ = true;
    wake();
  }

 private:
  friend class Biased;
  friend class Locked;
  friend class Serviced;
  friend class Wait;
  friend class Workers;

  // What the service thread asks of an application that polls.
  enum Due : uint8_t { kTick = 1, kEvents = 2 };

  // Upkeep is considered every 32 polls that find nothing, or 1024 that find something.
  static constexpr int kPatience = 1024;
  static constexpr int kIdleCost = 32;

  bool poll_engines();
  void consider_upkeep();
  bool upkeep(Time time, bool dispatches);
  // With both locks. From now on `other` does this one's work.
  void move_to(const std::shared_ptr<Worker>& other);

  BiasedLock lock_;
  Engine* only_engine_ = nullptr;
  std::atomic<bool> polled_{false};  // since the service thread last looked
  std::atomic<uint8_t> due_{0};
  bool is_serviced_ = false;
  bool watches_ = true;  // polling looks at the descriptors by itself
  int patience_ = 0;
  std::vector<Engine*> engines_;
  std::shared_ptr<Worker> successor_;
  Reactor reactor_;
  std::optional<Timer> timer_;  // from the first engine on
  std::optional<Reactor::Watch> timer_watch_;
  Time next_upkeep_{};
  Time last_event_{};
  List<xfer::Sleeper> sleepers_;
  std::vector<std::unique_ptr<xfer::Sleeper>> spare_sleepers_;
  size_t blocked_threads_ = 0;  // in a Wait, and so making progress by themselves
  uint64_t service_polls_ = 0;
};

// An object's worker. Binding objects together merges their workers, and this follows at its next use.
class WorkerRef {
 public:
  explicit WorkerRef(std::shared_ptr<Worker> worker = std::make_shared<Worker>())
      : first_(std::move(worker)), latest_(first_.get()) {}
  WorkerRef(const WorkerRef& other) : WorkerRef(other.first_) {}
  WorkerRef& operator=(const WorkerRef&) = delete;

 private:
  friend class Biased;
  friend class Locked;
  friend class Workers;

  std::shared_ptr<Worker> first_;  // which keeps all its successors alive
  mutable std::atomic<Worker*> latest_;
};

// Holds a worker's lock if this thread has the bias, and else nothing. It makes no call, so a function that uses it for
// the common case need save no registers, and can leave the rest to another by a jump.
class Biased {
 public:
  // What passes it to that other function. Null if nothing is held.
  using Token = BiasedLock::Slot*;

  [[gnu::always_inline]] explicit Biased(const WorkerRef& ref)
      : worker_(ref.latest_.load(std::memory_order_acquire)), slot_(worker_->lock_.lock_by_bias()) {}
  Biased(const Biased&) = delete;
  Biased& operator=(const Biased&) = delete;
  [[gnu::always_inline]] ~Biased() {
    if (slot_ != nullptr) BiasedLock::unlock(*slot_);
  }

  explicit operator bool() const { return slot_ != nullptr; }
  Worker* operator->() const { return worker_; }
  Token release() { return std::exchange(slot_, nullptr); }

 private:
  Worker* worker_;
  Token slot_;
};

// Holds a worker's lock.
class Locked {
 public:
  explicit Locked(const WorkerRef& ref) : Locked(ref, Biased(ref).release()) {}
  [[gnu::always_inline]] Locked(const WorkerRef& ref, Biased::Token token)
      : ref_(ref), slot_(token != nullptr ? token : lock_slowly(ref)) {}
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  [[gnu::always_inline]] ~Locked() { slot_ != nullptr ? BiasedLock::unlock(*slot_) : (*this)->lock_.unlock(); }

  // The reference is up to date while the lock is held.
  Worker* operator->() const { return ref_.latest_.load(std::memory_order_relaxed); }
  Worker& operator*() const { return *operator->(); }

 private:
  static BiasedLock::Slot* lock_slowly(const WorkerRef& ref);

  const WorkerRef& ref_;
  BiasedLock::Slot* slot_;
};

}  // namespace xfer
