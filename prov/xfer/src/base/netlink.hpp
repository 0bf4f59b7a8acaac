// What only the kernel's routing socket tells.
#pragma once

#include "base/descriptor.hpp"
#include "base/network.hpp"

namespace xfer {

// Whether a route leads from this address, out of its own interface, to `destination`. That is what rdma_cm asks, so
// rules such as "ip rule from" count. Sends no packet.
bool has_route(const Interface& from, const Name& destination);

// Hears of changes to this network namespace's interfaces and addresses.
class InterfaceEvents {
 public:
  InterfaceEvents();

  // Whether there have been any since the last call.
  bool take();

 private:
  Descriptor socket_;
};

}  // namespace xfer
