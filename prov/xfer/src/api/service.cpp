#include "api/service.hpp"

#include <algorithm>

#include "api/call.hpp"
#include "base/per_process.hpp"
#include "base/thread.hpp"

namespace xfer {

namespace {
constexpr Duration kCheckInterval = std::chrono::milliseconds(1);
}

// The thread runs while there is a domain to look after.
class Service {
 public:
  void add(Serviced& domain) {
    const std::lock_guard lifetime(lifetime_);
    const std::lock_guard lock(mutex_);
    domains_.reserve(domains_.size() + 1);
    if (!thread_.joinable()) {
      bell_.emplace();
      alarm_.emplace();
      thread_ = start_thread("xfer-service", [this] { run(); });
    }
    domains_.push_back(&domain);
    wake();
  }

  void remove(Serviced& domain) {
    const std::lock_guard lifetime(lifetime_);
    std::unique_lock lock(mutex_);
    std::erase(domains_, &domain);
    wake();
    if (!domains_.empty()) return;
    lock.unlock();
    thread_.join();
    bell_.reset();
    alarm_.reset();
  }

  void wake() { bell_->ring(); }
  // At once it would take the core from an application that has just come back for its messages.
  void wake_soon() { alarm_->set(kCheckInterval); }

 private:
  void run() {
    watched_.clear();
    for (bool running = true; running;) {
      const int error = guarded([&] {
        running = step();
        return 0;
      });
      if (error != 0) std::this_thread::sleep_for(kCheckInterval);
    }
  }

  bool step() {
    Duration interval = kForever;
    {
      const std::lock_guard lock(mutex_);
      if (domains_.empty()) return false;
      std::erase_if(watched_, [](const pollfd& entry) { return entry.revents == 0; });
      const size_t ready = watched_.size();
      const auto is_ready = [&](int fd) {
        return std::any_of(watched_.data(), watched_.data() + ready,
                           [&](const pollfd& entry) { return entry.fd == fd; });
      };
      if (is_ready(bell_->fd())) bell_->clear();
      if (is_ready(alarm_->fd())) alarm_->set(kForever);
      const Time time = now();
      for (Serviced* domain : domains_) {
        const int fd = domain->progress_.reactor.fd();
        interval = std::min(interval, domain->look_after(is_ready(fd), time));
        if (domain->state_ == Serviced::State::kArmed) watched_.push_back({fd, POLLIN, 0});
      }
      watched_.erase(watched_.begin(), watched_.begin() + static_cast<ptrdiff_t>(ready));
      for (const int fd : {bell_->fd(), alarm_->fd()}) watched_.push_back({fd, POLLIN, 0});
    }
    sleep_on(watched_, interval);
    return true;
  }

  std::mutex lifetime_;  // taken first
  std::mutex mutex_;
  std::vector<Serviced*> domains_;
  std::optional<Doorbell> bell_;
  std::optional<Timer> alarm_;
  std::vector<pollfd> watched_;  // the thread's own
  std::thread thread_;
};

Serviced::Serviced(Progress& progress) : progress_(progress) { per_process<Service>().add(*this); }

Serviced::~Serviced() {
  // Taking the lock uses up a request to be told of that, and no other is made.
  {
    const BiasedLock::Guard guard(progress_.lock);
    leaving_ = true;
  }
  per_process<Service>().remove(*this);
}

void Serviced::on_owner_back() {
  state_ = State::kChecking;
  per_process<Service>().wake_soon();
}

Duration Serviced::look_after(bool readable, Time time) {
  const State state = state_;
  if (state == State::kResting || (state == State::kArmed && !readable)) return kForever;
  if (state == State::kChecking) {
    if (time < next_check_) return next_check_ - time;
    if (progress_.take_polled()) {
      next_check_ = time + kCheckInterval;
      return kCheckInterval;
    }
  }
  state_ = State::kChecking;
  const std::unique_lock lock(progress_.lock, std::try_to_lock);
  if (!lock || leaving_) {
    next_check_ = time + kCheckInterval;
    return kCheckInterval;
  }
  if (progress_.blocked_threads == 0) {
    ++progress_.service_polls;
    // The lock is let go between rounds, so that the application never waits long for it.
    if (progress_.poll_thoroughly() || !progress_.arm()) return Duration::zero();
  }
  state_ = progress_.blocked_threads == 0 ? State::kArmed : State::kResting;
  next_check_ = time + kCheckInterval;
  progress_.lock.tell(*this);
  return kForever;
}

}  // namespace xfer
