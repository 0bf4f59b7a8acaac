#include "session/pace.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;

constexpr double kRemembered = 0.875;  // of the sums, at each slice that is not short
constexpr Duration kLongestIdle = 1s;

// A slice takes long enough to hide the cost of posting it, and rails end within about one slice of each other.
constexpr double kSliceSeconds = 250e-6;
constexpr double kShortSlice = 64 << 10;
constexpr double kLongestSlice = 16 << 20;
constexpr double kShortestShare = 16 << 10;
constexpr size_t kPage = 4096;
constexpr unsigned kMostSlices = 8;
constexpr unsigned kMostUnprovenSlices = 2;

// Pages count by their bytes.
bool holds(const Pace& pace, unsigned slices) {
  return pace.slices() >= slices && static_cast<double>(pace.outstanding()) >= slices * kShortSlice;
}

}  // namespace

void Pace::start(size_t bytes, Time now) {
  if (slices_++ == 0) busy_since_ = now;
  outstanding_ += bytes;
}

void Pace::end(size_t bytes, Time now) {
  const double weight = std::min(static_cast<double>(bytes) / kShortSlice, 1.0);
  const double kept = now - measured_ > kLongestIdle ? 0 : 1 - (1 - kRemembered) * weight;
  --slices_;
  outstanding_ -= bytes;
  bytes_ = bytes_ * kept + static_cast<double>(bytes);
  seconds_ = seconds_ * kept + std::chrono::duration<double>(now - busy_since_).count();
  busy_since_ = measured_ = now;
}

bool Pace::is_unproven(Time now) const { return rate() == 0 || now - measured_ > kLongestIdle; }

std::optional<Share> next_share(std::span<const Contender> contenders, size_t left, Time now) {
  // A rail is taken to be as good as the best until it has shown otherwise.
  double fastest = 1;
  for (const Contender& each : contenders) fastest = std::max(fastest, each.pace->rate());
  const auto rate_of = [&](const Contender& each) {
    return (each.pace->is_unproven(now) ? fastest : each.pace->rate()) / (each.far ? 2 : 1);
  };
  // If all end together, it is after this long.
  double total_rate = 0;
  size_t total_bytes = left;
  for (const Contender& each : contenders) {
    total_rate += rate_of(each);
    total_bytes += each.pace->outstanding();
  }
  const double seconds = static_cast<double>(total_bytes) / total_rate;

  std::optional<Share> best;
  double soonest = 0;
  for (size_t index = 0; index < contenders.size(); ++index) {
    const Pace& pace = *contenders[index].pace;
    if (pace.is_unproven(now) && holds(pace, kMostUnprovenSlices)) continue;
    const double rate = rate_of(contenders[index]);
    const double by_time = std::clamp(pace.rate() * kSliceSeconds, kShortSlice, kLongestSlice);
    const double by_share = std::max(seconds * rate - static_cast<double>(pace.outstanding()), kShortestShare);
    size_t length = round_up(static_cast<size_t>(std::min(by_time, by_share)), kPage);
    if (left <= length + 2 * kPage) length = left;
    const double done = static_cast<double>(pace.outstanding() + length) / rate;
    if (best && done >= soonest) continue;
    best = {index, length};
    soonest = done;
  }
  if (best && holds(*contenders[best->contender].pace, kMostSlices)) return std::nullopt;
  return best;
}

}  // namespace xfer
