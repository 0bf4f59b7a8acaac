// Sleeping until a worker has something to do: in a blocking call, or on a descriptor that the application holds.
#pragma once

#include "runtime/worker.hpp"

namespace xfer {

// libfabric's time-outs are in milliseconds, and negative for none.
inline Duration timeout_of(int milliseconds) {
  return milliseconds < 0 ? kForever : std::chrono::milliseconds(milliseconds);
}

// What a signal's handler does to a wait in which it has run.
enum class OnSignal : uint8_t { kGoOn, kEnd };

// One blocking call. It is made and used without the lock.
class Wait {
 public:
  // `watched` may be null.
  Wait(const WorkerRef& worker, Watched* watched) : worker_(worker), watched_(watched) {}
  ~Wait();

  // Polls and sleeps until `done`, which runs with the lock, returns true. False if the wait ends first.
  bool until(const std::function<bool()>& done, Duration timeout, OnSignal on_signal);
  // The same for a condition that another thread's poll may bring about unannounced. Only running time counts.
  bool polling_until(const std::function<bool()>& done, Duration timeout);

 private:
  const WorkerRef& worker_;
  Watched* watched_;
  std::unique_ptr<Sleeper> sleeper_;  // once it has stopped spinning
};

// The FI_WAIT_FD of a queue or counter. It is armed and destroyed with the worker's lock.
class WaitDescriptor {
 public:
  // Until it has been armed, nothing would wake a caller who sleeps on it.
  WaitDescriptor() { ring(); }
  ~WaitDescriptor() { List<Sleeper>::remove_if_held(sleeper_); }

  [[nodiscard]] int fd() { return both_.fd(); }
  // Makes it quiet until something needs attention. False if something does already.
  bool arm(Worker& worker, Watched* watched);
  void ring() const { sleeper_.bell.ring(); }

 private:
  Sleeper sleeper_;
  Reactor both_;  // never dispatched: it only joins two descriptors
  Reactor::Watch bell_watch_{both_, sleeper_.bell.fd(), {}};
  const Worker* worker_ = nullptr;
  std::optional<Reactor::Watch> worker_watch_;
};

}  // namespace xfer
