// Gives back the memory that a burst has left in an endpoint's pools and tables.
#pragma once

#include "engine/core.hpp"

namespace xfer {

bool has_surplus(const Core& core);
void give_back_surplus(Core& core);

}  // namespace xfer
