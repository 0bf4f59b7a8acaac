// Work of an engine's that is polled only while there is some. It may arise while another thread sleeps.
#pragma once

#include "link/link.hpp"

namespace xfer {

class Chore final : Polled {
 public:
  // `work` returns whether it did anything, and `is_left` whether it needs another call.
  Chore(LinkContext& context, std::function<bool()> work, std::function<bool()> is_left)
      : context_(context), work_(std::move(work)), is_left_(std::move(is_left)) {}

  void raise() {
    context_.polled.add_once(*this);
    if (std::exchange(is_armed_, false)) bell_.ring();
  }
  void arm() { is_armed_ = true; }

 private:
  bool poll() override {
    const bool any = work_();
    if (!is_left_()) unlink();
    return any;
  }

  LinkContext& context_;
  std::function<bool()> work_;
  std::function<bool()> is_left_;
  Doorbell bell_;
  Reactor::Watch watch_{context_.reactor, bell_.fd(), [this] { bell_.clear(); }};
  bool is_armed_ = false;
};

}  // namespace xfer
