#include "memory/gpu/errands.hpp"

#include "base/clock.hpp"
#include "base/thread.hpp"

namespace xfer {

void Errands::post(std::function<void()> errand) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = start_thread("xfer-gpu", [this] { run(); });
  waiting_.push_back(std::move(errand));
  changed_.notify_one();
}

void Errands::stop() {
  {
    const std::lock_guard lock(mutex_);
    stops_ = true;
    changed_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
  waiting_.clear();
}

void Errands::run() {
  constexpr Duration kInterval = std::chrono::milliseconds(250);
  const auto has_news = [&] { return stops_ || !waiting_.empty(); };
  bool has_chores = false;
  Time chores_due{};
  for (;;) {
    std::function<void()> errand;
    {
      std::unique_lock lock(mutex_);
      has_chores ? void(changed_.wait_until(lock, chores_due, has_news)) : changed_.wait(lock, has_news);
      if (stops_) return;
      if (!has_chores) chores_due = now() + kInterval;
      has_chores = true;
      if (now() < chores_due && !waiting_.empty()) {
        errand = std::move(waiting_.front());
        waiting_.pop_front();
      }
    }
    try {
      if (errand) {
        errand();
      } else {
        chores_due = now() + kInterval;
        has_chores = chores_();
      }
    } catch (...) {
      XFER_FALLBACK(FI_LOG_MR, "%s", current_error().what());
    }
  }
}

}  // namespace xfer
