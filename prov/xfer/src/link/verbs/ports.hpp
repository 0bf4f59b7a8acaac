// Which RDMA device and port is behind an IP address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/name.hpp"

namespace xfer {

// What a card says of itself and of one port.
struct PortDetails {
  uint32_t vendor_id = 0;
  uint32_t part_id = 0;
  uint32_t hardware_version = 0;
  std::string firmware;
  uint32_t mtu = 0;  // the active one, in bytes
  bool ethernet = false;
  int numa_node = -1;
};

struct RdmaPort {
  std::string device;
  uint8_t number = 0;
  bool active = false;
  PortDetails details;
};

// Opens none of them.
std::vector<std::string> rdma_device_names();

// For a dump: a line for each port of each device, with its state, and one for each of its GIDs.
std::vector<std::string> describe_ports();

// Asks rdma_cm, which also decides this for connections. librdmacm keeps the device open from then on, so call this
// only where rdma_device_names() has found one.
std::optional<RdmaPort> rdma_port_behind(const Name& address);

}  // namespace xfer
