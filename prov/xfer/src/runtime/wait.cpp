#include "runtime/wait.hpp"

namespace xfer {
namespace {

// About the cost of going to sleep and being woken.
constexpr Duration kSpinBeforeSleep = std::chrono::microseconds(20);
constexpr Duration kPollingStep = std::chrono::milliseconds(5);

}  // namespace

Wait::~Wait() {
  if (!sleeper_) return;
  const Locked worker(worker_);
  --worker->blocked_threads_;
  List<Sleeper>::remove_if_held(*sleeper_);
  worker->spare_sleepers_.push_back(std::move(sleeper_));
}

bool Wait::until(const std::function<bool()>& done, Duration timeout, OnSignal on_signal) {
  const Time start = now();
  for (Time end = timeout == kForever ? Time::max() : start + timeout;;) {
    std::array<pollfd, 2> readable{};
    {
      const Locked worker(worker_);
      if (sleeper_) List<Sleeper>::remove_if_held(*sleeper_);
      sleeper_ ? void(worker->poll_thoroughly()) : worker->poll();
      if (done()) return true;
      if (now() >= end) return false;
      if (!sleeper_) {
        if (now() < start + kSpinBeforeSleep) continue;
        auto& spares = worker->spare_sleepers_;
        if (spares.empty()) spares.push_back(std::make_unique<Sleeper>());
        sleeper_ = std::move(spares.back());
        spares.pop_back();
        ++worker->blocked_threads_;
      }
      const bool armed = worker->arm();
      if (done()) return true;
      if (!armed) continue;
      worker->enlist(*sleeper_, watched_);
      readable = {{{worker->reactor().fd(), POLLIN, 0}, {sleeper_->bell.fd(), POLLIN, 0}}};
    }
    if (!sleep_on(readable, end == Time::max() ? kForever : end - now()) && on_signal == OnSignal::kEnd) end = now();
  }
}

bool Wait::polling_until(const std::function<bool()>& done, Duration timeout) {
  RunningClock clock(std::max(timeout / 10, kPollingStep * 2));
  for (const Time start = clock.at(now()); !until(done, kPollingStep, OnSignal::kGoOn);) {
    if (clock.at(now()) - start >= timeout) return false;
  }
  return true;
}

bool WaitDescriptor::arm(Worker& worker, Watched* watched) {
  List<Sleeper>::remove_if_held(sleeper_);
  if (worker_ != &worker) worker_watch_.emplace(both_, worker.reactor().fd(), nullptr);
  worker_ = &worker;
  worker.poll_thoroughly();
  if (!worker.arm()) return false;
  worker.enlist(sleeper_, watched);
  return true;
}

}  // namespace xfer
