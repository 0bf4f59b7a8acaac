// Whether a large message or write is copied once, by the kernel, or twice, through the ring.
//
// Through the ring both processes copy at once and within the cache, which is often faster: but not on every machine,
// and not if the sender is computing or shares a core. So both ways are timed, and the slower is tried ever less often.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "base/clock.hpp"

namespace xfer::shm {

// The timing, on the side that the payload comes to.
class CopyCosts {
 public:
  [[nodiscard]] bool frames_are_faster() const { return framed_cost_ != 0 && framed_cost_ < direct_cost_; }

  void on_direct(size_t length, Duration took) {
    framing_since_ += took;  // no frame was read meanwhile
    learn(direct_cost_, length, took, frames_are_faster());
  }

  void on_framing(Time now) {
    if (framing_++ == 0) framing_since_ = now;
  }

  void on_framed(size_t length, Time now) {
    --framing_;
    learn(framed_cost_, length, std::max(now - framing_since_, Duration(1)), !frames_are_faster());
    framing_since_ = now;
  }

 private:
  static void learn(double& cost, size_t length, Duration took, bool is_trial) {
    const double sample = static_cast<double>(took.count()) / static_cast<double>(length);
    cost = is_trial || cost == 0 ? sample : (3 * cost + sample) / 4;
  }

  double direct_cost_ = 0;  // these two are nanoseconds a byte, or 0 if not known
  double framed_cost_ = 0;
  size_t framing_ = 0;
  Time framing_since_{};
};

// The choice, by the receiver of a message or the initiator of a write.
class CopyChoice {
 public:
  bool choose_frames(bool frames_are_faster) {
    if (std::exchange(frames_were_faster_, frames_are_faster) != frames_are_faster) {
      since_trial_ = 0;
      trial_interval_ = kShortestInterval;
    }
    if (++since_trial_ <= trial_interval_) return frames_are_faster;
    since_trial_ = 0;
    trial_interval_ = std::min(trial_interval_ * 2, kLongestInterval);
    return !frames_are_faster;
  }

 private:
  static constexpr unsigned kShortestInterval = 16;
  static constexpr unsigned kLongestInterval = 1024;

  bool frames_were_faster_ = false;
  unsigned since_trial_ = 0;
  unsigned trial_interval_ = kShortestInterval;
};

}  // namespace xfer::shm
