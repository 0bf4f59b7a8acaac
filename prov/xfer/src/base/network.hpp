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
  // The kernel's number for it, or 0 if it has gone.
  [[nodiscard]] uint32_t index() const;
};

// Nearly every interface has an IPv6 link-local address, which few programs mean to use.
std::vector<Interface> list_interfaces(bool with_link_local = false);
// Only the addresses, of every kind.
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
