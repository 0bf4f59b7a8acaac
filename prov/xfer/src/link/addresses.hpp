// The local addresses that an endpoint may take its name from.
#pragma once

#include <string>
#include <vector>

#include "base/network.hpp"
#include "base/settings.hpp"
#include "link/verbs/ports.hpp"

namespace xfer {

struct LocalAddress {
  Interface interface;
  std::string device;  // the RDMA device behind it; empty unless its port is active and the settings allow it
  uint8_t port = 0;
  PortDetails details{};
};

// Whether an item of FI_XFER_DEVICES is the port's device, or the port itself.
bool names_port(const std::string& item, const RdmaPort& port);

// Best first: those with a device, then the default route's, then the rest, and loopback last; in each group IPv4
// before IPv6. Only those with a device if FI_XFER_LINKS leaves out shared memory.
// FI_XFER_DEVICES leaves only those that it names, and its order then counts before the default route. Throws an
// Error if one of its items names nothing on this host.
std::vector<LocalAddress> local_addresses(const Settings& settings);

}  // namespace xfer
