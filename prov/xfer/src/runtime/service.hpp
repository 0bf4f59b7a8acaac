// The one thread that makes progress for every worker whose application has stopped calling.
#pragma once

#include "runtime/worker.hpp"

namespace xfer {

// Has a worker looked after while this lives. Neither make nor destroy it with the worker's lock.
class Serviced final : BiasedLock::Visitor {
 public:
  explicit Serviced(const std::shared_ptr<Worker>& worker);
  Serviced(const Serviced&) = delete;
  Serviced& operator=(const Serviced&) = delete;
  ~Serviced();

 private:
  friend class Service;

  enum class State : uint8_t {
    kChecking,  // at the alarm, whether the application still polls. The thread tells it of timers and events
    kArmed,     // it does not, so the thread sleeps on the worker's descriptor
    kResting,   // a thread of the application sleeps on it
  };

  void look_after(bool readable, bool alarmed);
  [[nodiscard]] bool watches_descriptor() const;
  void leave_to_application();
  void on_owner_back() override;

  WorkerRef ref_;
  Worker& worker_;
  const int fd_;  // of its reactor
  std::atomic<State> state_{State::kChecking};
  bool leaving_ = false;     // under the worker's lock
  bool has_work_ = true;     // so the thread comes back at once
  bool has_told_ = false;    // of an event, since the last alarm
  unsigned busy_looks_ = 0;  // in a row, that found the application polling
  Timer alarm_;
};

}  // namespace xfer
