#pragma once

#include "engine/core.hpp"

namespace xfer {

// For FI_XFER_STATS: the counts of an endpoint, its rails and its busiest peers, by the names of their fields.
void log_stats(Core& core, const fi_xfer_counts& counts);

}  // namespace xfer
