// The calls on an endpoint that move no data.
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

#include "api/endpoint/endpoint.hpp"

namespace xfer {
namespace {

int bind(fid* handle, fid* other, uint64_t flags) {
  if (other == nullptr) return -FI_EINVAL;
  return with_object<Endpoint>(handle, [&](Endpoint& endpoint) { endpoint.bind(*other, flags); });
}

int control(fid* handle, int command, void* argument) {
  if (command == FI_ENABLE) return with_object<Endpoint>(handle, [](Endpoint& endpoint) { endpoint.enable(); });
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  return with_object<Endpoint>(handle, [&](Endpoint& endpoint) {
    auto* flags = static_cast<uint64_t*>(argument);
    const uint64_t direction = flags != nullptr ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
    require(direction == FI_TRANSMIT || direction == FI_RECV, FI_EINVAL,
            "fi_control: the flags need one of FI_TRANSMIT and FI_RECV");
    if (command == FI_SETOPSFLAG) return endpoint.set_default_flags(*flags);
    *flags = (direction == FI_TRANSMIT ? endpoint.transmit : endpoint.receive).flags;
  });
}

// Losing the race with a completion is no error.
ssize_t cancel(fid* handle, void* context) {
  return with_object<Endpoint>(handle, [&](Endpoint& endpoint) {
    const Locked locked(endpoint.worker);
    require(endpoint.engine.has_value(), FI_EOPBADSTATE, "fi_cancel: the endpoint is not enabled");
    endpoint.engine->cancel(context);
  });
}

int set_name(fid* handle, void* address, size_t length) {
  return with_object<Endpoint>(handle, [&](Endpoint& endpoint) { endpoint.set_name(check_name(address, length)); });
}

int get_peer(fid_ep* handle, void* address, size_t* length) {
  return guarded([&] {
    Endpoint& endpoint = endpoint_of(handle);
    require(endpoint.connector.has_value(), FI_ENOSYS, "only an FI_EP_MSG endpoint has a connection");
    const Locked locked(endpoint.worker);
    return copy_name_out(endpoint.connector->peer_name(), address, length) ? 0 : -FI_ETOOSMALL;
  });
}

int connect(fid_ep* handle, const void* address, const void* data, size_t length) {
  return with_object<Endpoint>(&handle->fid, [&](Endpoint& endpoint) {
    const Name listener = check_name(address);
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
  return guarded(
      [&] { return copy_name_out(object_of<Endpoint>(handle).name(), address, length) ? 0 : -FI_ETOOSMALL; });
}

constexpr auto kNo = kUnsupported;
fi_ops base_ops = object_ops<Endpoint>(bind, control, open_extension);
fi_ops_ep endpoint_ops = {sizeof(fi_ops_ep), cancel, get_endpoint_option, set_endpoint_option, kNo, kNo, kNo, kNo};
fi_ops_cm connection_ops = {sizeof(fi_ops_cm), set_name, get_name, get_peer, connect, kNo, accept, kNo, shut_down, kNo};
fi_ops_collective collective_ops = {sizeof(fi_ops_collective), kNo, kNo, kNo, kNo, kNo, kNo, kNo, kNo, kNo, kNo, kNo};

}  // namespace

void install_control_ops(fid_ep& endpoint, void* context) {
  endpoint.fid = {FI_CLASS_EP, context, &base_ops};
  endpoint.ops = &endpoint_ops;
  endpoint.cm = &connection_ops;
  endpoint.collective = &collective_ops;
}

}  // namespace xfer
