#include "runtime/service.hpp"

#include <algorithm>

#include "base/per_process.hpp"
#include "base/thread.hpp"

namespace xfer {

constexpr unsigned kLooksBeforeLongPauses = 64;
constexpr Duration kLongPause = kServiceInterval * 7;

// The thread runs while there is a worker to look after.
class Service {
 public:
  void add(Serviced& worker) {
    const std::lock_guard lifetime(lifetime_);
    const std::lock_guard lock(mutex_);
    workers_.reserve(workers_.size() + 1);
    if (!thread_.joinable()) {
      bell_.emplace();
      thread_ = start_thread("xfer-service", [this] { run(); });
    }
    workers_.push_back(&worker);
    wake();
  }

  void remove(Serviced& worker) {
    const std::lock_guard lifetime(lifetime_);
    std::unique_lock lock(mutex_);
    std::erase(workers_, &worker);
    wake();
    if (!workers_.empty()) return;
    lock.unlock();
    thread_.join();
    bell_.reset();
  }

 private:
  void wake() { bell_->ring(); }

  void run() {
    watched_.clear();
    for (bool running = true; running;) {
      try {
        running = step();
      } catch (...) {
        XFER_WARN(FI_LOG_CORE, "%s", current_error().what());
        std::this_thread::sleep_for(kServiceInterval);
      }
    }
  }

  bool step() {
    Duration interval = kForever;
    {
      const std::lock_guard lock(mutex_);
      if (workers_.empty()) return false;
      std::erase_if(watched_, [](const pollfd& entry) { return entry.revents == 0; });
      const size_t ready = watched_.size();
      const auto is_ready = [&](int fd) {
        return std::any_of(watched_.data(), watched_.data() + ready,
                           [&](const pollfd& entry) { return entry.fd == fd; });
      };
      if (is_ready(bell_->fd())) bell_->clear();
      for (Serviced* worker : workers_) {
        const int fd = worker->fd_;
        worker->look_after(is_ready(fd), is_ready(worker->alarm_.fd()));
        if (worker->has_work_) interval = Duration::zero();
        watched_.push_back({worker->alarm_.fd(), POLLIN, 0});
        if (worker->watches_descriptor()) watched_.push_back({fd, POLLIN, 0});
      }
      watched_.erase(watched_.begin(), watched_.begin() + static_cast<ptrdiff_t>(ready));
      watched_.push_back({bell_->fd(), POLLIN, 0});
    }
    sleep_on(watched_, interval);
    return true;
  }

  std::mutex lifetime_;  // taken first
  std::mutex mutex_;
  std::vector<Serviced*> workers_;
  std::optional<Doorbell> bell_;
  std::vector<pollfd> watched_;  // the thread's own
  std::thread thread_;
};

Serviced::Serviced(const std::shared_ptr<Worker>& worker)
    : ref_(worker), worker_(*worker), fd_(Locked(ref_)->reactor().fd()) {
  per_process<Service>().add(*this);
  Locked(ref_)->is_serviced_ = true;
}

Serviced::~Serviced() {
  // Taking the lock uses up a pending on_owner_back, and `leaving_` keeps the thread from asking for another.
  {
    const Locked locked(ref_);
    leaving_ = true;
    worker_.is_serviced_ = false;
    worker_.watches_ = true;
  }
  per_process<Service>().remove(*this);
}

// To wake the thread at once would take the core from an application that has just come back for its messages.
void Serviced::on_owner_back() {
  state_ = State::kChecking;
  alarm_.set(kServiceInterval);
}

bool Serviced::watches_descriptor() const {
  const State state = state_;
  return state == State::kArmed || (state == State::kChecking && !has_told_);
}

// Each look may take the application's core for a moment. So once it has long polled with no gap, every other pause is
// long. The short ones still find the gaps that come again and again.
void Serviced::leave_to_application() {
  worker_.due_.fetch_or(Worker::kTick, std::memory_order_relaxed);
  ++busy_looks_;
  alarm_.set(busy_looks_ > kLooksBeforeLongPauses && busy_looks_ % 2 == 0 ? kLongPause : kServiceInterval);
}

// While checking, either there is work or the alarm is set. In the other states neither is so.
void Serviced::look_after(bool readable, bool alarmed) {
  const State state = state_;
  const bool due = state == State::kChecking ? alarmed || has_work_ : state == State::kArmed && readable;
  if (state == State::kChecking && readable) {
    worker_.due_.fetch_or(Worker::kEvents, std::memory_order_relaxed);
    has_told_ = true;
    if (std::exchange(busy_looks_, 0) > kLooksBeforeLongPauses) alarm_.set(kServiceInterval);
  }
  if (!due) return;
  has_work_ = has_told_ = false;
  if (state == State::kChecking && worker_.polled_.exchange(false, std::memory_order_relaxed))
    return leave_to_application();
  state_ = State::kChecking;
  const std::unique_lock lock(worker_.lock_, std::try_to_lock);
  if (!lock || leaving_) return leave_to_application();
  busy_looks_ = 0;
  if (worker_.blocked_threads_ == 0) {
    ++worker_.service_polls_;
    // The lock is let go between rounds, so that the application never waits long for it.
    has_work_ = true;  // also if the poll throws
    if (worker_.poll_thoroughly() || !worker_.arm()) return;
    has_work_ = false;
  }
  state_ = worker_.blocked_threads_ == 0 ? State::kArmed : State::kResting;
  alarm_.set(kForever);
  worker_.lock_.tell(*this);
}

}  // namespace xfer
