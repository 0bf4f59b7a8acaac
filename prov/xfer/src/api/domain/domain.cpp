#include "api/domain/domain.hpp"

#include "api/completion/cntr.hpp"
#include "api/completion/cq.hpp"
#include "api/domain/address_vector.hpp"
#include "api/domain/mr.hpp"
#include "api/endpoint/endpoint.hpp"
#include "api/endpoint/scalable_endpoint.hpp"
#include "api/endpoint/shared_contexts.hpp"
#include "api/info/hints.hpp"
#include "api/transfer/arguments.hpp"
#include "base/random.hpp"
#include "memory/gpu/cuda/driver.hpp"

namespace xfer {
namespace {

// An event queue would only report asynchronous registrations and inserts, which xfer does not make.
int bind_domain(fid* /*domain*/, fid* other, uint64_t flags) {
  if (other == nullptr || other->fclass != FI_CLASS_EQ) return -FI_EINVAL;
  return flags == 0 ? 0 : -FI_EBADFLAGS;
}

fi_ops base_ops = object_ops<Domain>(bind_domain);
fi_ops_domain domain_ops = {sizeof(fi_ops_domain),  open_address_vector, open_queue,   open_endpoint,
                            open_scalable_endpoint, open_counter,        kUnsupported, open_shared_transmit,
                            open_shared_receive,    query_atomic,        kUnsupported, nullptr};

}  // namespace

Domain::Domain(Fabric& parent, const fi_info& info)
    : fid_domain{},
      fabric(parent),
      address_format(info.addr_format),
      source(read_address(info.src_addr, info.src_addrlen)) {
  check_info(info, parent.api_version, settings);
  if (const fi_domain_attr* attributes = info.domain_attr) {
    auth_key.assign(attributes->auth_key, attributes->auth_key + attributes->auth_key_size);
    traffic_class = attributes->tclass;
    mr_mode = attributes->mr_mode;
  }
  if ((info.caps & FI_HMEM) != 0) gpus.emplace(cuda::driver(), [this] { return nics.usable(); });
}

EndpointConfig Domain::config_of(const fi_info& endpoint) const {
  EndpointConfig config{
      .name = {}, .seed = random_number(), .settings = settings, .auth_key = auth_key, .traffic_class = traffic_class};
  if (endpoint.tx_attr != nullptr && endpoint.tx_attr->tclass != FI_TC_UNSPEC)
    config.traffic_class = endpoint.tx_attr->tclass;
  if (const fi_ep_attr* attributes = endpoint.ep_attr; attributes != nullptr && attributes->auth_key_size != 0)
    config.auth_key.assign(attributes->auth_key, attributes->auth_key + attributes->auth_key_size);
  if (!settings.gpu_peer_to_peer) config.gpu_options.peer_to_peer = GpuOptions::PeerToPeer::kDisabled;
  if (config.auth_key.empty()) config.auth_key.assign(settings.auth_key.begin(), settings.auth_key.end());
  return config;
}

std::optional<Name> Domain::source_of(const fi_info& endpoint) const {
  const std::optional<Name> asked = read_address(endpoint.src_addr, endpoint.src_addrlen);
  return asked || !source ? asked : source->with_port(0);
}

void Domain::start(const WorkerRef& worker, std::optional<Engine>& engine, EndpointConfig config,
                   AddressTable& addresses, LinkSet* links, const std::function<void()>& prepare) {
  if (links != nullptr) {
    config.name = links->name();
    config.network = links->network();
  }
  config.gpus = gpus ? &*gpus : nullptr;
  config.host_has_endpoint = LinkSet::is_held;
  workers.start(worker, engine, [&](Reactor& reactor) {
    engine.emplace(std::move(config), addresses, regions, links, nics, reactor);
    prepare();
  });
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** result, void* context) {
  return guarded([&] {
    require(info != nullptr && result != nullptr, FI_EINVAL, "fi_domain: a null argument");
    auto* domain = new Domain(static_cast<Fabric&>(*fabric), *info);
    *(*result = domain) = {{FI_CLASS_DOMAIN, context, &base_ops}, &domain_ops, &registration_ops};
    return 0;
  });
}

}  // namespace xfer
