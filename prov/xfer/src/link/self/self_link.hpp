// The link from an endpoint to its own name: a queue in private memory.
#pragma once

#include "link/link.hpp"

namespace xfer {

std::unique_ptr<Link> make_self_link(const Name& name, LinkContext& context);

}  // namespace xfer
