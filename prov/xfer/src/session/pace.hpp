// How fast each rail to a peer drains, and so which of them takes the next slice of a transfer.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "base/clock.hpp"

namespace xfer {

class Pace {
 public:
  void start(size_t bytes, Time now);
  // Slices end in the order in which they were started.
  void end(size_t bytes, Time now);

  // In bytes a second. 0 until a slice has ended.
  [[nodiscard]] double rate() const { return seconds_ > 0 ? bytes_ / seconds_ : 0; }
  // Whether the rate may be wrong, because the rail is new or has been idle.
  [[nodiscard]] bool is_unproven(Time now) const;
  [[nodiscard]] size_t outstanding() const { return outstanding_; }
  [[nodiscard]] unsigned slices() const { return slices_; }

 private:
  size_t outstanding_ = 0;
  unsigned slices_ = 0;
  Time busy_since_{};
  Time measured_{};
  // Sums over the latest slices.
  double bytes_ = 0;
  double seconds_ = 0;
};

struct Contender {
  const Pace* pace;
  bool far = false;  // its NIC is on another NUMA node than the buffer
};

struct Share {
  size_t contender;
  size_t length;
};

// The rail that would be done first with its next slice, of the `left` bytes that remain. Empty if that
// rail has enough to do: it is better waited for.
std::optional<Share> next_share(std::span<const Contender> contenders, size_t left, Time now);

}  // namespace xfer
