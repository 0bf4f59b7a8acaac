// The one thread that makes progress for every domain whose application has stopped calling.
#pragma once

#include "api/progress.hpp"

namespace xfer {

// Has a domain looked after while this lives. Neither make nor destroy it with the domain's lock.
class Serviced final : BiasedLock::Visitor {
 public:
  explicit Serviced(Progress& progress);
  Serviced(const Serviced&) = delete;
  Serviced& operator=(const Serviced&) = delete;
  ~Serviced();

 private:
  friend class Service;

  enum class State : uint8_t {
    kChecking,  // at the alarm, whether the application still polls
    kArmed,     // it does not, so the thread sleeps on the domain's descriptor
    kResting,   // a thread of the application sleeps on it
  };

  void look_after(bool readable, bool alarmed);
  void on_owner_back() override;

  Progress& progress_;
  std::atomic<State> state_{State::kChecking};
  bool leaving_ = false;  // under the domain's lock
  bool has_work_ = true;  // so the thread comes back at once
  Timer alarm_;
};

}  // namespace xfer
