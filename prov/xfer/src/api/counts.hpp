#pragma once

#include <rdma/fi_ext_xfer.h>

#include "base/name.hpp"

namespace xfer {

// For FI_XFER_STATS: every count, by the name of its field.
void log_counts(const Name& endpoint, const fi_xfer_counts& counts);

}  // namespace xfer
