// Keeping a frame back saves a doorbell or a system call if the application calls again at once, and delays the frame
// if it goes computing. So each wait is timed, and one that was too long is followed by ever more chances that are
// passed up.
#pragma once

#include <algorithm>

#include "base/clock.hpp"

namespace xfer {

class Wager {
 public:
  explicit Wager(Duration longest_wait) : longest_wait_(longest_wait) {}

  // Once for each chance.
  bool is_worth_it() {
    if (passes_ == 0) return true;
    --passes_;
    return false;
  }

  void on_waited(Duration waited) {
    penalty_ = waited > longest_wait_ ? std::min(penalty_ * 4 + 1, kLargestPenalty) : penalty_ * 7 / 8;
    if (waited > longest_wait_) passes_ = penalty_;
  }

 private:
  static constexpr unsigned kLargestPenalty = 1 << 14;

  Duration longest_wait_;
  unsigned penalty_ = 0;
  unsigned passes_ = 0;
};

}  // namespace xfer
