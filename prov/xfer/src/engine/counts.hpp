// An endpoint's counts are kept where they are cheapest to raise: with the peer, the rail or the core.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// All but those that a domain's endpoints share.
fi_xfer_counts total_counts(const Core& core);

// Nothing past the last rail.
std::optional<fi_xfer_rail_counts> rail_counts(const Core& core, size_t index);

}  // namespace xfer
