// This host's IP interfaces and routes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/name.hpp"

namespace xfer {

// One address of an interface that is up.
struct Interface {
  std::string name;
  Name address;  // with port 0
  unsigned prefix_length = 0;

  [[nodiscard]] bool subnet_contains(const Name& other) const;
  // "10.0.0.0/24"
  [[nodiscard]] std::string subnet_text() const;
};

// IPv6 link-local addresses are left out, since a name carries no scope.
std::vector<Interface> list_interfaces();
// Only their addresses.
std::vector<Name> list_addresses();

// Whether the IP address is one of this network namespace's own. Sends no packet.
bool is_local(const Name& name);

// The address that the kernel's routes would send from to reach `destination`. Sends no packet.
std::optional<Name> source_for(const Name& destination);

// The interface of the best default route for IP version 4 or 6; empty if there is none.
std::string default_route_interface(uint16_t ip_version);

// A numeric IPv4 or IPv6 address, with port 0.
std::optional<Name> parse_ip(const std::string& text);

}  // namespace xfer
