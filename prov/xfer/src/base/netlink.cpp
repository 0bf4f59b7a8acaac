#include "base/netlink.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace xfer {
namespace {

using Message = std::array<std::byte, 1024>;

constexpr size_t kAttributesOffset = NLMSG_SPACE(sizeof(rtmsg));

Descriptor open_routing_socket() {
  return {socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE), "opening a routing socket"};
}

// The value's size is a multiple of 4, so it needs no padding.
std::byte* add_attribute(std::byte* to, uint16_t type, Bytes value) {
  to = store(to, rtattr{static_cast<uint16_t>(RTA_LENGTH(value.size())), type});
  return std::ranges::copy(value, to).out;
}

// A route with several next hops names no one interface.
bool leaves_by(Bytes attributes, uint32_t interface) {
  while (attributes.size() >= RTA_LENGTH(sizeof interface)) {
    const auto attribute = load<rtattr>(attributes.data());
    if (attribute.rta_type == RTA_OIF) return load<uint32_t>(attributes.data() + sizeof attribute) == interface;
    attributes = attributes.subspan(std::clamp<size_t>(RTA_ALIGN(attribute.rta_len), 1, attributes.size()));
  }
  return true;
}

}  // namespace

bool has_route(const Interface& from, const Name& destination) {
  const uint32_t interface = from.index();
  if (interface == 0 || from.address.ip_version != destination.ip_version) return false;
  const size_t size = destination.ip_version == 6 ? 16 : 4;
  rtmsg route{};
  route.rtm_family = destination.ip_version == 6 ? AF_INET6 : AF_INET;
  route.rtm_dst_len = route.rtm_src_len = static_cast<uint8_t>(size * 8);
  route.rtm_flags = RTM_F_FIB_MATCH;  // or IPv4 would take a destination with no route to be on the link

  Message message{};
  std::byte* end = store(&message[sizeof(nlmsghdr)], route);
  end = add_attribute(end, RTA_DST, bytes_of(destination.ip).first(size));
  end = add_attribute(end, RTA_SRC, bytes_of(from.address.ip).first(size));
  end = add_attribute(end, RTA_OIF, bytes_of(interface));
  const auto length = static_cast<uint32_t>(end - message.data());
  store(message.data(), nlmsghdr{length, RTM_GETROUTE, NLM_F_REQUEST, 0, 0});

  // The kernel has answered by the time that send returns.
  const Descriptor routing = open_routing_socket();
  if (send(routing.get(), message.data(), length, 0) < 0) throw Error::from_errno("asking for a route");
  const ssize_t got = recv(routing.get(), message.data(), message.size(), 0);
  return got >= ssize_t{kAttributesOffset} && load<nlmsghdr>(message.data()).nlmsg_type == RTM_NEWROUTE &&
         leaves_by(Bytes(message).first(got).subspan(kAttributesOffset), interface);
}

InterfaceEvents::InterfaceEvents() : socket_(open_routing_socket()) {
  const sockaddr_nl groups{AF_NETLINK, 0, 0, RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (bind(socket_.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0)
    throw Error::from_errno("watching the interfaces");
}

bool InterfaceEvents::take() {
  bool any = false;
  // ENOBUFS stands for events that were lost.
  for (char first = 0; recv(socket_.get(), &first, 1, 0) > 0 || errno == ENOBUFS;) any = true;
  return any;
}

}  // namespace xfer
