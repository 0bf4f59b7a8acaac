#include "link/verbs/ports.hpp"

#include <algorithm>
#include <cstring>

#include "base/numa.hpp"
#include "link/verbs/handles.hpp"

namespace xfer {

namespace {

template <typename Visit>
void for_each_device(Visit visit) {
  int count = 0;
  const verbs::Handle<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(&count));
  for (int index = 0; devices && index < count; ++index) visit(devices.get()[index]);
}

void describe_port(ibv_context* context, uint8_t number, std::vector<std::string>& lines) {
  ibv_port_attr port{};
  const bool known = ibv_query_port(context, number, &port) == 0;
  lines.push_back(format("%s port %u: %s", ibv_get_device_name(context->device), number,
                         known ? ibv_port_state_str(port.state) : "unknown"));
  for (int index = 0; index < port.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, number, index, &entry, 0) != 0) continue;
    Name gid{.ip_version = 6};
    std::copy(std::begin(entry.gid.raw), std::end(entry.gid.raw), gid.ip.begin());
    const char* type = entry.gid_type == IBV_GID_TYPE_ROCE_V2   ? "RoCE v2"
                       : entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? "RoCE v1"
                                                                : "InfiniBand";
    lines.push_back(format("  GID %d: %s, %s", index, gid.ip_text().c_str(), type));
  }
}

PortDetails details_of(ibv_context* context, const ibv_port_attr& port) {
  ibv_device_attr card{};
  if (ibv_query_device(context, &card) != 0) card = {};
  const bool known_mtu = port.active_mtu >= IBV_MTU_256 && port.active_mtu <= IBV_MTU_4096;
  return {.vendor_id = card.vendor_id,
          .part_id = card.vendor_part_id,
          .hardware_version = card.hw_ver,
          .firmware = std::string(card.fw_ver, strnlen(card.fw_ver, sizeof card.fw_ver)),
          .mtu = known_mtu ? 256U << (port.active_mtu - IBV_MTU_256) : 0,
          .ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET,
          .numa_node = numa_node_of_device(context->device->ibdev_path)};
}

}  // namespace

std::vector<std::string> rdma_device_names() {
  std::vector<std::string> names;
  for_each_device([&](ibv_device* device) { names.emplace_back(ibv_get_device_name(device)); });
  return names;
}

std::vector<std::string> describe_ports() {
  std::vector<std::string> lines;
  for_each_device([&](ibv_device* device) {
    const verbs::Handle<ibv_context, ibv_close_device> context(ibv_open_device(device));
    ibv_device_attr attributes{};
    if (!context || ibv_query_device(context.get(), &attributes) != 0)
      lines.push_back(format("%s cannot be opened", ibv_get_device_name(device)));
    for (unsigned port = 1; port <= attributes.phys_port_cnt; ++port) describe_port(context.get(), port, lines);
  });
  return lines;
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
  const verbs::CmId owner(id);

  SocketAddress local = address.with_port(0).to_sockaddr();
  if (rdma_bind_addr(id, &local.any) != 0 || id->verbs == nullptr) return std::nullopt;
  ibv_port_attr port{};
  const bool active = ibv_query_port(id->verbs, id->port_num, &port) == 0 && port.state == IBV_PORT_ACTIVE;
  return RdmaPort{ibv_get_device_name(id->verbs->device), id->port_num, active, details_of(id->verbs, port)};
}

}  // namespace xfer
