// The link over RDMA: reliable connections, made through rdma_cm. This header needs no verbs header.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include <memory>
#include <vector>

#include "base/dumps.hpp"
#include "base/reactor.hpp"
#include "link/addresses.hpp"
#include "link/link.hpp"
#include "memory/registration_cache.hpp"

namespace xfer::verbs {

class Device;

// The cards that a domain's endpoints have used.
class Devices {
 public:
  Devices(const Settings& settings, Reactor& reactor);
  ~Devices();

  // Of one card, or else of all.
  [[nodiscard]] CacheCounts cache_counts(std::optional<std::string_view> card = std::nullopt) const;

  const Settings& settings;
  Reactor& reactor;
  std::vector<std::unique_ptr<Device>> opened;
};

// Holds a port in rdma_cm, for all of this host's addresses of one IP version.
class Port {
 public:
  // Throws FI_EADDRINUSE if it is taken.
  explicit Port(const Name& name);
  ~Port();

  struct State;
  const std::unique_ptr<State> state;
};

struct LinkConfig {
  Name name;
  std::vector<LocalAddress> usable;  // the addresses whose devices may carry traffic
  std::optional<uint8_t> tos;
  Dumps& dumps;
};

// Starts to listen on `port`, which outlives the link.
std::unique_ptr<Link> make_link(Port& port, const LinkConfig& config, Devices& devices, LinkEvents& events,
                                fi_xfer_counts& counts);

}  // namespace xfer::verbs
