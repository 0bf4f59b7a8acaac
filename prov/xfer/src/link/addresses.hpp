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
  std::string device;  // the RDMA device behind it; empty unless it works, its port is active and the settings allow it
  uint8_t port = 0;
  PortDetails details{};
};

// Whether an item of FI_XFER_DEVICES is the port's device, or the port itself.
bool names_port(const std::string& item, const RdmaPort& port);

// An address that the settings allow.
struct AllowedAddress {
  LocalAddress local;
  size_t item = 0;  // the first of FI_XFER_DEVICES that names it
  bool on_default_route = false;
  bool is_named_for_tcp = false;  // so that its place in FI_XFER_DEVICES counts although it has no device
};

// Those with a device, fastest first; then the default route's, then the rest, and loopback last. The order of
// FI_XFER_DEVICES counts before speed and the default route, and IPv4 before IPv6 after them. Equals keep their order,
// except that a card on one of `near_nodes` passes the first of them if the two are on one subnet.
std::vector<LocalAddress> best_first(std::vector<AllowedAddress> allowed, const std::vector<int>& near_nodes);

// Best first. Only those with a device if FI_XFER_LINKS allows only verbs, and only those that FI_XFER_DEVICES
// names. A device counts only if it passes a trial. Throws an Error if one of its items names nothing on this host.
// Without `with_link_local`, a link-local address counts only if an item names it by address or subnet.
std::vector<LocalAddress> local_addresses(const Settings& settings, bool with_link_local = false);

}  // namespace xfer
