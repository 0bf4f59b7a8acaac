// What the linker takes in place of link/link_set.cpp: every endpoint gets the simulated link, and every domain its
// NICs.
#include "link/link_set.hpp"
#include "link/self/self_link.hpp"
#include "sim/network.hpp"

namespace xfer {

struct DomainNics::State {};

DomainNics::DomainNics(const Settings& /*settings*/, Reactor& /*reactor*/) {}
DomainNics::~DomainNics() = default;
std::vector<Nic*> DomainNics::usable() { return sim::Network::current().usable_nics(); }
CacheCounts DomainNics::cache_counts() const { return {}; }
NetworkWatch::Scan DomainNics::look(Time /*now*/) { return nullptr; }
bool DomainNics::is_current(const NetworkWatch::Scan& /*scan*/) { return true; }

struct LinkSet::Ports {};

LinkSet::LinkSet(const std::optional<Name>& wanted, const Settings& /*settings*/) {
  SIM_CHECK(wanted.has_value());
  sim::Network& network = sim::Network::current();
  name_ = wanted->port != 0 ? *wanted : wanted->with_port(network.free_port());
  rails_ = network.rails_of(sim::node_of(name_));
}

LinkSet::~LinkSet() = default;

// No two nodes have the same name, so they may all count as one host.
LocalNetwork LinkSet::network() const { return {rails_, {}}; }
bool LinkSet::is_held(const Name& /*name*/) { return true; }

void LinkSet::rebind(const Settings& /*settings*/) {}

std::vector<std::unique_ptr<Link>> LinkSet::open(LinkContext& context, DomainNics& /*nics*/,
                                                 uint32_t /*traffic_class*/) {
  std::vector<std::unique_ptr<Link>> links;
  links.push_back(make_self_link(name_, context));
  links.push_back(std::make_unique<sim::SimLink>(sim::Network::current(), name_, context));
  return links;
}

}  // namespace xfer
