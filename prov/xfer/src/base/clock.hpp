#pragma once

#include <chrono>

namespace xfer {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;

// As a wait: nothing is due.
inline constexpr Duration kForever = Duration::max();

inline Time now() { return std::chrono::steady_clock::now(); }

}  // namespace xfer
