#include "base/network.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"

namespace xfer {
namespace {

Name first_of_subnet(Name address, unsigned prefix_length) {
  for (uint8_t& byte : address.ip) {
    const unsigned kept = std::min(prefix_length, 8U);
    byte &= static_cast<uint8_t>(0xff00U >> kept);
    prefix_length -= kept;
  }
  return address.with_port(0);
}

unsigned prefix_length_of(const Name& mask) {
  unsigned length = 0;
  for (const uint8_t byte : mask.ip) length += static_cast<unsigned>(std::popcount(byte));
  return length;
}

// Where a routing table under /proc keeps what we need.
struct RouteColumns {
  const char* path;
  size_t interface, mask, flags, metric;
  int metric_base;
};
constexpr RouteColumns kRoutesV4{"/proc/net/route", 0, 7, 3, 6, 10};
constexpr RouteColumns kRoutesV6{"/proc/net/ipv6_route", 9, 1, 8, 5, 16};
constexpr size_t kRouteColumnCount = 10;

struct CloseFile {
  void operator()(FILE* file) const { static_cast<void>(std::fclose(file)); }
};

}  // namespace

bool Interface::subnet_contains(const Name& other) const {
  return first_of_subnet(other, prefix_length) == first_of_subnet(address, prefix_length);
}

std::string Interface::subnet_text() const {
  return first_of_subnet(address, prefix_length).ip_text() + "/" + std::to_string(prefix_length);
}

uint32_t Interface::index() const { return if_nametoindex(name.c_str()); }

std::vector<Interface> list_interfaces(bool with_link_local) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw Error::from_errno("getifaddrs");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);

  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Name> address = Name::from_sockaddr(entry->ifa_addr);
    const std::optional<Name> mask = Name::from_sockaddr(entry->ifa_netmask);
    if ((entry->ifa_flags & IFF_UP) == 0 || !address || !mask) continue;
    if (address->is_wildcard() || (address->is_link_local() && !with_link_local)) continue;
    interfaces.push_back({entry->ifa_name, address->with_port(0), prefix_length_of(*mask)});
  }
  return interfaces;
}

std::vector<Name> list_addresses() {
  std::vector<Name> addresses;
  for (const Interface& interface : list_interfaces(true)) addresses.push_back(interface.address);
  return addresses;
}

// Binding to it would be quicker, but proves nothing where ip_nonlocal_bind is set.
bool is_local(const Name& name) {
  return name.is_loopback() || std::ranges::count(list_addresses(), name.with_port(0)) != 0;
}

std::optional<Name> source_for(const Name& destination) {
  // Connecting a datagram socket only looks up the route. It needs some port.
  const SocketAddress peer = destination.with_port(std::max<uint16_t>(destination.port, 1)).to_sockaddr();
  const Descriptor probe(socket(peer.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe || connect(probe.get(), &peer.any, static_cast<socklen_t>(destination.sockaddr_size())) != 0)
    return std::nullopt;
  SocketAddress own{.v6 = {}};
  socklen_t size = sizeof own;
  if (getsockname(probe.get(), &own.any, &size) != 0) return std::nullopt;
  const std::optional<Name> source = Name::from_sockaddr(&own, size);
  if (!source) return std::nullopt;
  return source->with_port(0);
}

std::string default_route_interface(uint16_t ip_version) {
  const RouteColumns& columns = ip_version == 6 ? kRoutesV6 : kRoutesV4;
  const std::unique_ptr<FILE, CloseFile> table(std::fopen(columns.path, "re"));
  std::string best;
  uint64_t best_metric = UINT64_MAX;
  std::array<char, 256> line{};
  while (table && std::fgets(line.data(), line.size(), table.get()) != nullptr) {
    const std::vector<std::string> route = split_list(line.data());
    if (route.size() < kRouteColumnCount || route[columns.mask].find_first_not_of('0') != std::string::npos) continue;
    const uint64_t flags = std::strtoull(route[columns.flags].c_str(), nullptr, 16);
    const uint64_t metric = std::strtoull(route[columns.metric].c_str(), nullptr, columns.metric_base);
    if ((flags & (RTF_UP | RTF_REJECT)) != RTF_UP || metric >= best_metric) continue;
    best = route[columns.interface];
    best_metric = metric;
  }
  return best;
}

std::optional<Name> parse_ip(const std::string& text) {
  Name name;
  name.ip_version = text.find(':') == std::string::npos ? 4 : 6;
  if (inet_pton(name.ip_version == 6 ? AF_INET6 : AF_INET, text.c_str(), name.ip.data()) != 1) return std::nullopt;
  return name;
}

}  // namespace xfer
