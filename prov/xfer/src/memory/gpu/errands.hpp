// A thread for the driver's calls that may wait for the application's kernels. It starts at its first use.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace xfer {

// Any thread may call it. What an errand throws is logged.
class Errands {
 public:
  // After an errand or expect_chores(), `chores` runs four times a second, until it returns false.
  explicit Errands(std::function<bool()> chores) : chores_(std::move(chores)) {}
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;
  ~Errands() { stop(); }

  // These two throw an Error if no thread can be had.
  void post(std::function<void()> errand);
  void expect_chores() {
    post([] {});
  }
  // Waits for the errand that is running, and drops the rest.
  void stop();

 private:
  void run();

  const std::function<bool()> chores_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> waiting_;
  bool stops_ = false;
  std::thread thread_;
};

}  // namespace xfer
