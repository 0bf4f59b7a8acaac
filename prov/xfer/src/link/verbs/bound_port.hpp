// Asks the kernel's rdma_cm which port an address belongs to.
//
// librdmacm would open that device and keep it open, and a forked child could then never use it. The kernel's header
// and the library's cannot be included together, so this stands apart.
#pragma once

#include <cstdint>
#include <optional>

#include "base/name.hpp"

namespace xfer::verbs {

struct BoundPort {
  uint64_t node_guid;  // in network order
  int device_index;    // -1 before Linux 5.9
  uint8_t number;
};

// `channel` is the descriptor of an event channel, which holds the binding until it is closed.
std::optional<BoundPort> bind_to_port(int channel, const Name& address);

}  // namespace xfer::verbs
