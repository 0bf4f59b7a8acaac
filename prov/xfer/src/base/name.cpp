#include "base/name.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <string_view>

namespace xfer {

std::optional<Name> Name::from_sockaddr(const void* address, size_t size) {
  if (address == nullptr || size < sizeof(sockaddr_in)) return std::nullopt;
  SocketAddress copy{};
  std::memcpy(&copy, address, sizeof(sockaddr_in));
  Name name;
  name.port = ntohs(copy.v4.sin_port);
  if (copy.any.sa_family == AF_INET) {
    name.ip_version = 4;
    std::memcpy(name.ip.data(), &copy.v4.sin_addr, sizeof(in_addr));
    return name;
  }
  if (copy.any.sa_family != AF_INET6 || size < sizeof(sockaddr_in6)) return std::nullopt;
  std::memcpy(&copy, address, sizeof(sockaddr_in6));
  name.ip_version = 6;
  std::memcpy(name.ip.data(), &copy.v6.sin6_addr, sizeof(in6_addr));
  return name;
}

SocketAddress Name::to_sockaddr(uint32_t scope) const {
  SocketAddress address{.v6 = {}};
  if (ip_version == 6) {
    address.v6.sin6_family = AF_INET6;
    address.v6.sin6_port = htons(port);
    address.v6.sin6_scope_id = is_link_local() ? scope : 0;
    std::memcpy(&address.v6.sin6_addr, ip.data(), sizeof(in6_addr));
  } else {
    address.v4.sin_family = AF_INET;
    address.v4.sin_port = htons(port);
    std::memcpy(&address.v4.sin_addr, ip.data(), sizeof(in_addr));
  }
  return address;
}

bool Name::is_loopback() const {
  return ip_version == 6 ? std::memcmp(ip.data(), &in6addr_loopback, ip.size()) == 0 : ip[0] == IN_LOOPBACKNET;
}

std::string Name::ip_text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(ip_version == 6 ? AF_INET6 : AF_INET, ip.data(), text.data(), text.size());
  return text.data();
}

std::string Name::text() const {
  return (ip_version == 6 ? "[" + ip_text() + "]" : ip_text()) + ":" + std::to_string(port);
}

size_t NameHash::operator()(const Name& name) const {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&name), sizeof name});
}

}  // namespace xfer
