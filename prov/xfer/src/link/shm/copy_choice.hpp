// Whether a large message is copied once, by the kernel, or twice, through the ring.
//
// Through the ring both processes copy at once and within the cache, which is often faster: but not on every machine,
// and not if the sender is computing or shares a core. So both ways are timed, and the slower is tried ever less often.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/clock.hpp"

namespace xfer::shm {

class CopyChoice {
 public:
  // For each message. on_framed follows a true answer.
  bool choose_frames(Time now) {
    const bool trial = ++since_trial_ > trial_interval_;
    if (trial) {
      since_trial_ = 0;
      trial_interval_ = std::min(trial_interval_ * 2, kLongestInterval);
    }
    const bool frames = frames_are_faster_ != trial;
    if (frames && framing_++ == 0) framing_since_ = now;
    return frames;
  }

  void on_direct(size_t length, Duration took) {
    framing_since_ += took;  // no frame was read meanwhile
    learn(direct_cost_, length, took, frames_are_faster_);
  }

  void on_framed(size_t length, Time now) {
    --framing_;
    learn(framed_cost_, length, std::max(now - framing_since_, Duration(1)), !frames_are_faster_);
    framing_since_ = now;
  }

 private:
  static constexpr unsigned kShortestInterval = 16;
  static constexpr unsigned kLongestInterval = 1024;

  void learn(double& cost, size_t length, Duration took, bool is_trial) {
    const double sample = static_cast<double>(took.count()) / static_cast<double>(length);
    cost = is_trial || cost == 0 ? sample : (3 * cost + sample) / 4;
    const bool faster = framed_cost_ != 0 && framed_cost_ < direct_cost_;
    if (faster == frames_are_faster_) return;
    frames_are_faster_ = faster;
    since_trial_ = 0;
    trial_interval_ = kShortestInterval;
  }

  double direct_cost_ = 0;  // these two are nanoseconds a byte, or 0 if not known
  double framed_cost_ = 0;
  bool frames_are_faster_ = false;
  unsigned since_trial_ = 0;
  unsigned trial_interval_ = kShortestInterval;
  size_t framing_ = 0;
  Time framing_since_{};
};

}  // namespace xfer::shm
