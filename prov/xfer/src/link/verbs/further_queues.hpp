#pragma once

#include <vector>

#include "link/verbs/connection.hpp"

namespace xfer::verbs {

// The queues beyond the first of each NIC, which only an endpoint with many connections has. A poll reads the one that
// was busy last and one more, in turn. Of the rest it only asks whether they have deferred work.
class FurtherQueues final : public Polled {
 public:
  void add(PolledQueues& queues) { all_.push_back(&queues); }
  // The last look before a sleep must miss nothing.
  void poll_all_next() { polls_all_ = true; }

  bool poll() override {
    const bool all = std::exchange(polls_all_, false);
    const size_t busy = busy_;
    turn_ = turn_ + 1 < all_.size() ? turn_ + 1 : 0;
    bool any = false;
    for (size_t index = 0; index < all_.size(); ++index) {
      PolledQueues& queues = *all_[index];
      if ((all || index == busy || index == turn_ || queues.has_deferred_work()) && queues.poll()) {
        any = true;
        busy_ = index;
      }
    }
    return any;
  }

 private:
  std::vector<PolledQueues*> all_;
  size_t busy_ = 0;
  size_t turn_ = 0;
  bool polls_all_ = false;
};

}  // namespace xfer::verbs
