#include "link/verbs/ports.hpp"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <memory>

#include "base/log.hpp"

namespace xfer {

std::vector<std::string> rdma_device_names() {
  int count = 0;
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(ibv_get_device_list(&count),
                                                                              ibv_free_device_list);
  std::vector<std::string> names;
  for (int index = 0; devices && index < count; ++index) names.emplace_back(ibv_get_device_name(devices.get()[index]));
  return names;
}

std::optional<RdmaPort> rdma_port_behind(const Name& address) {
  if (address.is_loopback()) return std::nullopt;
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0) {
    const int code = errno;
    XFER_WARN(FI_LOG_FABRIC, "this host has an RDMA device, but rdma_cm does not work (is rdma_ucm loaded?): %s",
              error_text(code).c_str());
    return std::nullopt;
  }
  const std::unique_ptr<rdma_cm_id, decltype(&rdma_destroy_id)> owner(id, rdma_destroy_id);

  SocketAddress local = address.with_port(0).to_sockaddr();
  if (rdma_bind_addr(id, &local.any) != 0 || id->verbs == nullptr) return std::nullopt;
  ibv_port_attr port{};
  const bool active = ibv_query_port(id->verbs, id->port_num, &port) == 0 && port.state == IBV_PORT_ACTIVE;
  return RdmaPort{ibv_get_device_name(id->verbs->device), id->port_num, active};
}

}  // namespace xfer
