#include "api/endpoint/control.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

#include "api/endpoint/relay.hpp"

namespace xfer {
namespace {

int bind(fid* handle, fid* other, uint64_t flags) {
  if (other == nullptr) return -FI_EINVAL;
  return with_object<Endpoint>(handle, [&](Endpoint& endpoint) { endpoint.bind(*other, flags); });
}

int control(fid* handle, int command, void* argument) {
  if (command == FI_ENABLE) return with_object<Endpoint>(handle, [](Endpoint& endpoint) { endpoint.enable(); });
  if (command == FI_ALIAS)
    return with_object<Endpoint>(handle, [&](Endpoint& endpoint) { open_alias(endpoint, argument); });
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  return with_object<Endpoint>(handle, [&](Endpoint& endpoint) {
    if (command == FI_SETOPSFLAG) return endpoint.set_default_flags(flags_in(argument));
    give_default_flags(argument, endpoint.transmit.flags, endpoint.receive.flags);
  });
}

// Losing the race with a completion is no error.
ssize_t cancel(fid* handle, void* context) {
  return guarded([&] {
    Endpoint& endpoint = endpoint_behind(handle);
    const Locked locked(endpoint.worker);
    require(endpoint.engine.has_value(), FI_EOPBADSTATE, "fi_cancel: the endpoint is not enabled");
    endpoint.engine->cancel(context);
    return 0;
  });
}

int set_name(fid* handle, void* address, size_t length) {
  return with_object<Endpoint>(handle, [&](Endpoint& endpoint) { endpoint.set_name(check_address(address, length)); });
}

int get_peer(fid_ep* handle, void* address, size_t* length) {
  return guarded([&] {
    Endpoint& endpoint = endpoint_of(handle);
    require(endpoint.connector.has_value(), FI_ENOSYS, "only an FI_EP_MSG endpoint has a connection");
    const Locked locked(endpoint.worker);
    return GivenAddress(endpoint.connector->peer_name(), endpoint.domain->address_format).copy_to(address, length);
  });
}

int connect(fid_ep* handle, const void* address, const void* data, size_t length) {
  return with_object<Endpoint>(&handle->fid, [&](Endpoint& endpoint) {
    const Name listener = check_address(address);
    require(listener.is_complete(), FI_EINVAL, "fi_connect: the address lacks an IP address or a port");
    const Bytes checked = check_connection_data(data, length);
    endpoint.with_connector([&](Connector& connector) { connector.connect(listener, checked); });
  });
}

int accept(fid_ep* handle, const void* data, size_t length) {
  return with_object<Endpoint>(&handle->fid, [&](Endpoint& endpoint) {
    const Bytes checked = check_connection_data(data, length);
    endpoint.with_connector([&](Connector& connector) { connector.accept(checked); });
  });
}

int shut_down(fid_ep* handle, uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  return with_object<Endpoint>(&handle->fid, [](Endpoint& endpoint) { endpoint.shut_down(); });
}

int get_name(fid* handle, void* address, size_t* length) {
  return guarded([&] { return endpoint_behind(handle).name().copy_to(address, length); });
}

constexpr auto kNo = kUnsupported;
fi_ops base_ops = object_ops<Endpoint>(bind, control, open_extension);
fi_ops_ep endpoint_ops = {sizeof(fi_ops_ep), cancel, get_endpoint_option, set_endpoint_option, kNo, kNo, kNo, kNo};
fi_ops_cm connection_ops = {sizeof(fi_ops_cm), set_name, get_name, get_peer, connect, kNo, accept, kNo, shut_down, kNo};
fi_ops_cm naming_ops = {sizeof(fi_ops_cm), kNo, get_name, kNo, kNo, kNo, kNo, kNo, kNo, kNo};
fi_ops_collective collective_ops = {sizeof(fi_ops_collective), kNo, kNo, kNo, kNo, kNo, kNo, kNo, kNo, kNo, kNo, kNo};

}  // namespace

bool has_endpoint_behind(const fid_ep& handle) { return handle.ops == &endpoint_ops; }

void install_control_ops(Endpoint& endpoint, size_t kind, void* context) {
  endpoint.fid = {kind, context, &base_ops};
  endpoint.ops = &endpoint_ops;
  endpoint.cm = &connection_ops;
  endpoint.collective = &collective_ops;
}

void install_control_ops(Front& front, const fid& base) {
  front.fid = base;
  front.ops = &endpoint_ops;
  front.cm = &naming_ops;
  front.collective = &collective_ops;
}

uint64_t& flags_in(void* argument) {
  auto* flags = static_cast<uint64_t*>(argument);
  const uint64_t direction = flags != nullptr ? *flags & kBothDirections : 0;
  require(direction == FI_TRANSMIT || direction == FI_RECV, FI_EINVAL,
          "fi_control: the flags need one of FI_TRANSMIT and FI_RECV");
  return *flags;
}

void give_default_flags(void* argument, uint64_t transmit, uint64_t receive) {
  uint64_t& flags = flags_in(argument);
  flags = (flags & FI_TRANSMIT) != 0 ? transmit : receive;
}

}  // namespace xfer
