// This host's RDMA ports, and which of them is behind an IP address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/network.hpp"
#include "base/pci.hpp"

namespace xfer {

// What a NIC says of itself and of one port.
struct PortDetails {
  uint32_t vendor_id = 0;
  uint32_t part_id = 0;
  uint32_t hardware_version = 0;
  std::string firmware;
  uint32_t mtu = 0;  // the active one, in bytes
  bool ethernet = false;
  int numa_node = -1;
  uint64_t speed = 0;  // in bit/s, or 0 if it is not known
  PciPlace place{};
};

// In bit/s, from ibv_query_port's codes for a width and for one lane's speed. 0 if either is unknown.
uint64_t speed_of(unsigned width, unsigned lane_speed);

struct RdmaPort {
  std::string device;
  uint8_t number = 0;
  bool active = false;
  PortDetails details;
};

// A port, whether or not it can be used.
struct SurveyedPort : RdmaPort {
  std::string state;      // or, with port 0, why the device cannot be opened
  std::string interface;  // empty if this network namespace has none for it
  std::vector<std::string> gids;
};

// Opens none of them.
std::vector<std::string> rdma_device_names();

// Every port of every device.
std::vector<SurveyedPort> survey_ports();

// Asks rdma_cm, which also decides this for connections. librdmacm keeps the device open from then on, so call this
// only where rdma_device_names() has found one.
std::optional<RdmaPort> rdma_port_behind(const Interface& interface);

// The port that sysfs gives an interface, for where rdma_cm leads to none: it does not say which device has failed it.
// This opens no device, so the port has no details and does not count as active.
std::optional<RdmaPort> rdma_port_in_sysfs(const std::string& interface);

}  // namespace xfer
