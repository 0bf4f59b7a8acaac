// The name of an endpoint: an IP address and a port.
#pragma once

#include <netinet/in.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

namespace xfer {

union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

// Also the form that travels on the wire. It has no IPv6 scope, since that means nothing on another host.
struct Name {
  std::array<uint8_t, 16> ip{};  // IPv4 uses the first four bytes
  uint16_t port = 0;
  uint16_t ip_version = 0;  // 4 or 6

  // Reads at most `size` bytes, which need not be aligned. Empty unless they hold a sockaddr_in or sockaddr_in6.
  static std::optional<Name> from_sockaddr(const void* address, size_t size = sizeof(sockaddr_in6));

  // `scope` is the index of the interface on which a link-local address is meant.
  [[nodiscard]] SocketAddress to_sockaddr(uint32_t scope = 0) const;
  [[nodiscard]] size_t sockaddr_size() const { return ip_version == 6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in); }
  [[nodiscard]] bool is_wildcard() const { return ip == decltype(ip){}; }
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_link_local() const { return ip_version == 6 && ip[0] == 0xfe && (ip[1] & 0xc0U) == 0x80; }
  // Whether a peer can have this name.
  [[nodiscard]] bool is_complete() const { return (ip_version == 4 || ip_version == 6) && port != 0 && !is_wildcard(); }
  [[nodiscard]] Name with_port(uint16_t other) const { return {ip, other, ip_version}; }
  // The name of another context of the same scalable endpoint, so many further on. Each takes two ports, since beside
  // iWARP the TCP link listens on the next one.
  [[nodiscard]] Name of_context(int further) const { return with_port(static_cast<uint16_t>(port + 2 * further)); }
  [[nodiscard]] std::string ip_text() const;
  // "10.0.0.1:7" or "[::1]:7".
  [[nodiscard]] std::string text() const;

  auto operator<=>(const Name&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads this
};
static_assert(sizeof(Name) == 20);

struct NameHash {
  size_t operator()(const Name& name) const;
};

}  // namespace xfer
