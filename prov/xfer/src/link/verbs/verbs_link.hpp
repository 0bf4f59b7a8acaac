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

  EventChannel channel;
  ClosedInChild mark;
  CmId listener;
};

struct LinkConfig {
  Name name;
  std::vector<LocalAddress> rails;
  std::optional<uint8_t> tos;
};

// Starts to listen on `port`, which outlives the link.
std::unique_ptr<Link> make_link(Port& port, const LinkConfig& config, Nics& nics, LinkContext& context);

}  // namespace xfer::verbs
