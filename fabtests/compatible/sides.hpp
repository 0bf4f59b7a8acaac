// The two processes of a case, each on a plugin of its own. XFER_TEST_INITIATOR and XFER_TEST_TARGET name the
// directories that hold the plugins.
#pragma once

#include <functional>

#include "../scenarios/fixture/process.hpp"

namespace scenarios {

using Side = std::function<void(const Wire& other)>;

// Runs both, and checks that each had its own plugin and no other.
void run_sides(const Side& initiator, const Side& target);

// Returns once both sides have called it.
void meet_again(const Wire& other, Here here = Here());

}  // namespace scenarios
