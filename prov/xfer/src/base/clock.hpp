#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace xfer {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;

// As a wait: nothing is due.
inline constexpr Duration kForever = Duration::max();

inline Time now() { return std::chrono::steady_clock::now(); }

// Time in which this process has run. A longer gap between two readings than `longest_gap` counts as that much.
class RunningClock {
 public:
  explicit RunningClock(Duration longest_gap) : longest_gap_(longest_gap) {}

  Time at(Time now) {
    running_ += std::min(now - std::exchange(last_, now), longest_gap_);
    return running_;
  }
  // At the last reading.
  [[nodiscard]] Time latest() const { return running_; }

 private:
  Duration longest_gap_;
  Time last_{};
  Time running_{};
};

}  // namespace xfer
