// Moving the endpoints of one domain forward, under the domain's lock, and sleeping until there is more to do.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/biased_lock.hpp"
#include "base/reactor.hpp"
#include "engine/engine.hpp"
#include "engine/express.hpp"

namespace xfer {

// How long a domain may go without a poll before the service thread looks at it.
inline constexpr Duration kServiceInterval = std::chrono::milliseconds(1);

// A thread or a wait descriptor that is to hear of the next change.
struct Sleeper : ListNode<> {
  Doorbell bell;
};

class Progress final : public Watched::Sleeper {
 public:
  Progress();

  BiasedLock lock;
  Reactor reactor;

  // The calls from here on need the lock.

  void add(Engine& engine);
  void remove(Engine& engine);

  // For the application's calls. It reads no clock and makes no system call, except once in a great many times.
  [[gnu::always_inline]] void poll() {
    if (count_poll(only_engine_ != nullptr ? only_engine_->poll() : poll_engines())) [[unlikely]]
      consider_upkeep();
  }

  // The next three stand in for poll(), as in engine/express.hpp.

  [[gnu::always_inline]] shm::Hub* only_rings() const {
    return only_engine_ != nullptr ? express::only_rings(*only_engine_) : nullptr;
  }

  // Returns whether upkeep is due, which takes poll().
  [[gnu::always_inline]] bool count_poll(bool busy) {
    polled_.store(true, std::memory_order_relaxed);
    return (patience_ -= busy ? 1 : kIdleCost) < 0;
  }

  // For a queue that is empty: gives `report` each completion and its index instead. 0 if poll() is needed.
  template <typename Report>
  [[gnu::always_inline]] size_t receive_from(shm::ShmConnection& ring, const CompletionQueue& queue, size_t most,
                                             Report report) {
    Engine& engine = *only_engine_;
    if (engine.receives.queue != &queue || engine.receives.counter != nullptr) [[unlikely]]
      return 0;
    return express::receive_from(engine, *engine.rings, ring, most, report);
  }

  // Handles descriptors, timers and traffic. Returns whether there was any.
  bool poll_thoroughly();

  // Makes the reactor's descriptor readable for whatever needs attention next. False if something does already.
  bool arm();

  // Rings `sleeper` when `watched` changes, or when it has to arm again.
  void enlist(xfer::Sleeper& sleeper, Watched* watched);

  // After a call that has left work for the next poll.
  void wake() override {
    if (!sleepers_.empty()) ring_sleepers();
  }
  void expect_events() {
    patience_ = 0;
    wake();
  }

  // These are without the lock.

  // What a signal's handler does to a wait in which it has run.
  enum class OnSignal : uint8_t { kGoOn, kEnd };

  // Polls and sleeps until `done`, which runs with the lock, returns true. False if the wait ends first.
  template <typename Done>
  bool wait(Watched* watched, Duration timeout, OnSignal on_signal, Done done) {
    for (Wait waiting(*this, watched, timeout);; waiting.pause(on_signal)) {
      const BiasedLock::Guard guard(lock);
      waiting.poll();
      if (done()) return true;
      if (waiting.expired()) return false;
      if (waiting.arm_if_tired() && done()) return true;
    }
  }

  // The same for a condition that another thread's poll may bring about unannounced. Only running time counts.
  template <typename Done>
  bool wait_polling(Duration timeout, Done done) {
    constexpr Duration kStep = std::chrono::milliseconds(5);
    RunningClock clock(std::max(timeout / 10, kStep * 2));
    for (const Time start = clock.at(now()); !wait(nullptr, kStep, OnSignal::kGoOn, done);) {
      if (clock.at(now()) - start >= timeout) return false;
    }
    return true;
  }

  // Whether the application has polled since this was last asked.
  bool take_polled() { return polled_.exchange(false, std::memory_order_relaxed); }

  size_t blocked_threads = 0;  // in wait(), and so making progress by themselves
  uint64_t service_polls = 0;
  // Polling puts it off, which costs the application far less than to give its core to the service thread.
  const Timer* service_alarm = nullptr;

 private:
  // Upkeep is considered every 32 polls that find nothing, or 1024 that find something.
  static constexpr int kPatience = 1024;
  static constexpr int kIdleCost = 32;

  class Wait {
   public:
    Wait(Progress& progress, Watched* watched, Duration timeout);
    ~Wait();
    void poll();
    [[nodiscard]] bool expired() const { return now() >= end_; }
    bool arm_if_tired();
    void pause(OnSignal on_signal);

   private:
    Progress& progress_;
    Watched* watched_;
    Time end_;
    Time spin_until_;
    bool armed_ = false;
    std::unique_ptr<xfer::Sleeper> sleeper_;
  };

  bool poll_engines();
  void consider_upkeep();
  bool upkeep(Time time);
  void ring_sleepers();

  std::vector<Engine*> engines_;
  Engine* only_engine_ = nullptr;  // if there is just one
  std::atomic<bool> polled_{false};
  int patience_ = 0;
  Time next_upkeep_{};
  Time next_putting_off_{};
  Time last_event_ = now();
  List<xfer::Sleeper> sleepers_;
  std::vector<std::unique_ptr<xfer::Sleeper>> spare_sleepers_;
  Timer timer_;
  Reactor::Watch timer_watch_;
};

// libfabric's time-outs are in milliseconds, and negative for none.
inline Duration timeout_of(int milliseconds) {
  return milliseconds < 0 ? kForever : std::chrono::milliseconds(milliseconds);
}

// The FI_WAIT_FD of a queue or counter. Its calls need the lock.
class WaitDescriptor {
 public:
  explicit WaitDescriptor(Progress& progress);
  ~WaitDescriptor() { List<Sleeper>::remove_if_held(sleeper_); }

  [[nodiscard]] int fd() const { return both_.fd(); }
  // Makes it quiet until something needs attention. False if something does already.
  bool arm(Watched* watched);
  void ring() const { sleeper_.bell.ring(); }

 private:
  Progress& progress_;
  Sleeper sleeper_;
  Reactor both_;  // never dispatched: it only joins two descriptors
  Reactor::Watch bell_watch_;
  Reactor::Watch reactor_watch_;
};

}  // namespace xfer
