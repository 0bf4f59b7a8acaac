// Stands in for as much of link/link_set.cpp as an engine needs.
#include "fuzz/links.hpp"

namespace xfer {

struct DomainNics::State {};

DomainNics::DomainNics(const Settings& /*settings*/, Reactor& /*reactor*/) {}
DomainNics::~DomainNics() = default;
NetworkWatch::Scan DomainNics::look(Time /*now*/) { return nullptr; }
bool DomainNics::is_current(const NetworkWatch::Scan& /*scan*/) { return true; }

struct LinkSet::Ports {};

LinkSet::LinkSet(const std::optional<Name>& /*wanted*/, const Settings& /*settings*/) {}
LinkSet::~LinkSet() = default;

fuzz::Links LinkSet::open(LinkContext& context, DomainNics& /*nics*/, uint32_t /*traffic_class*/) {
  fuzz::Links links;
  std::exchange(fuzz::make_links, {})(context, links);
  return links;
}

}  // namespace xfer
