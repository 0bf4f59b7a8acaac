#pragma once

#include <atomic>

#include "base/thread.hpp"

namespace xfer {

// Slow work on a thread of its own, so that no lock is held for it. Destroying it waits for the work's end.
class Job {
 public:
  // Throws an Error if no thread can be had. What `work` throws is logged.
  template <typename Work>
  Job(const char* name, Work work) : thread_(start_thread(name, [this, work] { run(work); })) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { thread_.join(); }

  // From then on, what the work has written may be read.
  [[nodiscard]] bool is_done() const { return done_.load(); }

 private:
  template <typename Work>
  void run(const Work& work) {
    try {
      work();
    } catch (...) {
      XFER_WARN(FI_LOG_CORE, "%s", current_error().what());
    }
    done_.store(true);
  }

  std::atomic<bool> done_{false};
  std::thread thread_;
};

}  // namespace xfer
