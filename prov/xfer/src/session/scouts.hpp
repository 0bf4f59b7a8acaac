// Asks whether paths that have failed work again, by dials that only the peer's kernel answers.
#pragma once

#include "session/paths.hpp"

namespace xfer {

class Scouts final : ChannelEvents {
 public:
  explicit Scouts(Paths& paths) : paths_(paths) {}

  // The path counts as failed until it has answered, so nobody else asks meanwhile.
  void send(Link& link, const Path& path, Time now) {
    if (out_.size() == kMost) return;
    paths_.mark(path, Paths::Failure::kDial, now);
    Error why_not;
    if (Channel* scout = link.dial({.path = path}, *this, why_not)) out_.emplace_back(scout, now);
  }

  void sweep(Time now) {
    for (; !out_.empty() && now - out_.front().second > kPatience; out_.erase(out_.begin()))
      out_.front().first->abandon();
  }

 private:
  static constexpr size_t kMost = 16;
  static constexpr Duration kPatience = std::chrono::seconds(1);

  void on_closed(Channel& scout, Ending ending, const Error& /*cause*/) override {
    std::erase_if(out_, [&](const auto& each) { return each.first == &scout; });
    if (ending == Ending::kRefused) paths_.on_answer(scout.path);
  }

  Paths& paths_;
  std::vector<std::pair<Channel*, Time>> out_;  // oldest first
};

}  // namespace xfer
