#include "api/service.hpp"

#include <algorithm>

#include "api/call.hpp"
#include "base/per_process.hpp"
#include "base/thread.hpp"

namespace xfer {

// The thread runs while there is a domain to look after.
class Service {
 public:
  void add(Serviced& domain) {
    const std::lock_guard lifetime(lifetime_);
    const std::lock_guard lock(mutex_);
    domains_.reserve(domains_.size() + 1);
    if (!thread_.joinable()) {
      bell_.emplace();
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
  }

 private:
  void wake() { bell_->ring(); }

  void run() {
    watched_.clear();
    for (bool running = true; running;) {
      const int error = guarded([&] {
        running = step();
        return 0;
      });
      if (error != 0) std::this_thread::sleep_for(kServiceInterval);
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
      for (Serviced* domain : domains_) {
        const int fd = domain->progress_.reactor.fd();
        domain->look_after(is_ready(fd), is_ready(domain->alarm_.fd()));
        if (domain->has_work_) interval = Duration::zero();
        watched_.push_back({domain->alarm_.fd(), POLLIN, 0});
        if (domain->state_ == Serviced::State::kArmed) watched_.push_back({fd, POLLIN, 0});
      }
      watched_.erase(watched_.begin(), watched_.begin() + static_cast<ptrdiff_t>(ready));
      watched_.push_back({bell_->fd(), POLLIN, 0});
    }
    sleep_on(watched_, interval);
    return true;
  }

  std::mutex lifetime_;  // taken first
  std::mutex mutex_;
  std::vector<Serviced*> domains_;
  std::optional<Doorbell> bell_;
  std::vector<pollfd> watched_;  // the thread's own
  std::thread thread_;
};

Serviced::Serviced(Progress& progress) : progress_(progress) {
  per_process<Service>().add(*this);
  const BiasedLock::Guard guard(progress_.lock);
  progress_.service_alarm = &alarm_;
}

Serviced::~Serviced() {
  // Taking the lock uses up a request to be told of that, and no other is made.
  {
    const BiasedLock::Guard guard(progress_.lock);
    leaving_ = true;
    progress_.service_alarm = nullptr;
  }
  per_process<Service>().remove(*this);
}

// To wake the thread at once would take the core from an application that has just come back for its messages.
void Serviced::on_owner_back() {
  state_ = State::kChecking;
  alarm_.set(kServiceInterval);
}

// While checking, either there is work or the alarm is set. In the other states neither is so.
void Serviced::look_after(bool readable, bool alarmed) {
  const State state = state_;
  const bool due = state == State::kChecking ? alarmed || has_work_ : state == State::kArmed && readable;
  if (!due) return;
  has_work_ = false;
  if (state == State::kChecking && progress_.take_polled()) return alarm_.set(kServiceInterval);
  state_ = State::kChecking;
  const std::unique_lock lock(progress_.lock, std::try_to_lock);
  if (!lock || leaving_) return alarm_.set(kServiceInterval);
  if (progress_.blocked_threads == 0) {
    ++progress_.service_polls;
    // The lock is let go between rounds, so that the application never waits long for it.
    has_work_ = true;  // also if the poll throws
    if (progress_.poll_thoroughly() || !progress_.arm()) return;
    has_work_ = false;
  }
  state_ = progress_.blocked_threads == 0 ? State::kArmed : State::kResting;
  alarm_.set(kForever);
  progress_.lock.tell(*this);
}

}  // namespace xfer
