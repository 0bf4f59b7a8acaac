// What the provider gets in place of the clock, randomness and sleep, so that a run depends only on its seed.
#pragma once

#include <cstdint>

#include "base/clock.hpp"

namespace xfer::sim {

// What the provider reads. It stands still unless a test moves it, or a blocking call spins.
inline Time present;

// Sets the clock back, and seeds getrandom.
void restart_system(uint64_t seed);

}  // namespace xfer::sim
