// The link to processes of the same user on this host.
#pragma once

#include "base/reactor.hpp"
#include "base/settings.hpp"
#include "link/link.hpp"
#include "link/shm/socket.hpp"

namespace xfer::shm {

// `port` listens, and outlives the link.
std::unique_ptr<Link> make_link(const Port& port, const Settings& settings, Reactor& reactor, LinkEvents& events);

}  // namespace xfer::shm
