// fid_domain.
#pragma once

#include <rdma/fi_domain.h>

#include "api/domain/fabric.hpp"
#include "runtime/workers.hpp"

namespace xfer {

struct Domain : fid_domain, Used {
  using Fid = fid_domain;

  Domain(Fabric& parent, const fi_info& info);
  ~Domain() { workers.stop_service(); }

  // What an endpoint has from its own attributes, or else from the domain's. It has no name or links yet.
  [[nodiscard]] EndpointConfig config_of(const fi_info& endpoint) const;
  // The name that it asks for, or else the domain's address.
  [[nodiscard]] std::optional<Name> source_of(const fi_info& endpoint) const;
  // Starts an engine, whose links listen if it has any. `prepare` runs before anything is polled. It is without the
  // lock.
  void start(const WorkerRef& worker, std::optional<Engine>& engine, EndpointConfig config, AddressTable& addresses,
             LinkSet* links, const std::function<void()>& prepare);

  Use<Fabric> fabric;
  const Settings settings = read_settings();
  const uint32_t address_format;
  std::optional<Name> source;
  std::vector<uint8_t> auth_key;
  uint32_t traffic_class = FI_TC_UNSPEC;
  int mr_mode = 0;
  Workers workers{settings};
  DomainNics nics{settings, workers.reactor()};
  MrTable mrs;
  std::optional<GpuMemory> gpus;  // with FI_HMEM, and then for every endpoint: NVSHMEM opens its own without it
  rma::RegionTable regions{settings};
};

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** result, void* context);

}  // namespace xfer
