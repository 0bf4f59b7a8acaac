// The link over TCP, for peers that no rail leads to.
#pragma once

#include "link/link.hpp"
#include "link/tcp/socket.hpp"
#include "link/tcp/soft_nic.hpp"

namespace xfer::tcp {

// `port` and `nic` outlive the link.
std::unique_ptr<Link> make_link(const Port& port, SoftNic& nic, LinkContext& context);

}  // namespace xfer::tcp
