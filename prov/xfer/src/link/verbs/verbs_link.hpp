// The link over RDMA: reliable connections, made through rdma_cm.
#pragma once

#include "link/addresses.hpp"
#include "link/link.hpp"
#include "link/verbs/nic.hpp"

namespace xfer::verbs {

// Holds a port in rdma_cm, for all of this host's addresses of one IP version.
struct Port {
  // Throws FI_EADDRINUSE if it is taken.
  explicit Port(const Name& name);
  // Whether this process may use rdma_cm at all.
  static bool is_possible() { return EventChannel(rdma_create_event_channel()) != nullptr; }

  EventChannel channel;
  ClosedInChild mark;
  CmId listener;
  Descriptor tcp_port;  // where there is iWARP, whose listener needs the same port in TCP
};

struct LinkConfig {
  Name name;
  std::optional<uint8_t> tos;
  uint32_t scope;  // of link-local addresses
};

// Starts to listen on `port`, which outlives the link.
std::unique_ptr<Link> make_link(Port& port, const LinkConfig& config, Nics& nics, LinkContext& context);

}  // namespace xfer::verbs
