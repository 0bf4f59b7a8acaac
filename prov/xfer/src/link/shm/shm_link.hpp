// The link to processes of the same user on this host.
#pragma once

#include "link/link.hpp"
#include "link/shm/socket.hpp"

namespace xfer::shm {

// `port` listens, and outlives the link.
std::unique_ptr<Link> make_link(const Port& port, LinkContext& context);

}  // namespace xfer::shm
