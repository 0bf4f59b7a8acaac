// The links that this host offers: the one place that knows which there are.
#pragma once

#include <memory>
#include <vector>

#include "link/addresses.hpp"
#include "link/link.hpp"
#include "memory/registration_cache.hpp"

namespace xfer {

// The NICs that a domain's endpoints share, and its watch for new ones. Any thread may call it.
class DomainNics {
 public:
  // `reactor` gets the NICs' own events.
  DomainNics(const Settings& settings, Reactor& reactor);
  ~DomainNics();

  // Opens those that the settings allow, at the first call and after a change.
  std::vector<Nic*> usable();
  [[nodiscard]] CacheCounts cache_counts() const;
  // As for a NetworkWatch.
  NetworkWatch::Scan look(Time now);
  bool is_current(const NetworkWatch::Scan& scan);

 private:
  friend class LinkSet;
  struct State;
  std::unique_ptr<State> state_;
};

// An endpoint's name on this host, the ports that hold it, and the links that lead from it.
class LinkSet {
 public:
  // A wildcard or no address means the default one, and port 0 any that is free.
  LinkSet(const std::optional<Name>& wanted, const Settings& settings);
  ~LinkSet();

  [[nodiscard]] const Name& name() const { return name_; }
  [[nodiscard]] LocalNetwork network() const;
  // Whether an endpoint on this host has the name's port.
  static bool is_held(const Name& name);

  // Keeps the name, for other links. Throws FI_EOPNOTSUPP if that would leave none.
  void rebind(const Settings& settings);
  // Links that listen, in order of preference. They must go before this does.
  std::vector<std::unique_ptr<Link>> open(LinkContext& context, DomainNics& nics, uint32_t traffic_class);

 private:
  struct Ports;

  Name name_;
  uint32_t scope_ = 0;  // the interface that has the name, on which link-local peers are sought
  std::vector<LocalAddress> rails_;
  std::unique_ptr<Ports> ports_;
};

}  // namespace xfer
