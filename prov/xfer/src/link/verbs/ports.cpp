#include "link/verbs/ports.hpp"

#include <net/if.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/files.hpp"
#include "base/numa.hpp"
#include "base/parse.hpp"
#include "link/verbs/forks.hpp"
#include "link/verbs/handles.hpp"

namespace xfer {

namespace {

// XDR does not fit in active_speed, and older headers have no other field.
unsigned lane_speed_of(const auto& port) {
  if constexpr (requires { port.active_speed_ex; }) {
    if (port.active_speed_ex != 0) return port.active_speed_ex;
  }
  return port.active_speed;
}

PortDetails details_of(ibv_context* context, const ibv_port_attr& port) {
  ibv_device_attr device{};
  if (ibv_query_device(context, &device) != 0) device = {};
  const bool known_mtu = port.active_mtu >= IBV_MTU_256 && port.active_mtu <= IBV_MTU_4096;
  return {.vendor_id = device.vendor_id,
          .part_id = device.vendor_part_id,
          .hardware_version = device.hw_ver,
          .firmware = std::string(device.fw_ver, strnlen(device.fw_ver, sizeof device.fw_ver)),
          .mtu = known_mtu ? 256U << (port.active_mtu - IBV_MTU_256) : 0,
          .ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET,
          .numa_node = numa_node_of_device(context->device->ibdev_path),
          .speed = speed_of(port.active_width, lane_speed_of(port)),
          .place = PciPlace::of(std::string(context->device->ibdev_path) + "/device")};
}

const char* state_text(ibv_port_state state) {
  switch (state) {
    case IBV_PORT_ACTIVE: return "active";
    case IBV_PORT_INIT: return "initialising";
    case IBV_PORT_ARMED: return "armed, not active";
    default: return "down";
  }
}

// For a port whose GIDs name no interface: one of InfiniBand or iWARP, or one that is down.
std::string interface_in_sysfs(const std::string& directory, uint8_t port) {
  for (const std::string& name : list_directory(directory + "/device/net")) {
    const std::string number = read_start_of(format("%s/device/net/%s/dev_port", directory.c_str(), name.c_str()));
    if (parse_number(trimmed(number)) == uint64_t{port} - 1) return name;
  }
  std::string parent(trimmed(read_start_of(directory + "/parent")));  // of Soft-RoCE
  if (if_nametoindex(parent.c_str()) != 0) return parent;
  // An iWARP port's one GID begins with its interface's hardware address.
  std::string gid = read_start_of(format("%s/ports/%u/gids/0", directory.c_str(), port));
  std::erase(gid, ':');
  for (const std::string& name : list_directory("/sys/class/net")) {
    std::string address(trimmed(read_start_of("/sys/class/net/" + name + "/address")));
    std::erase(address, ':');
    if (address.find_first_not_of('0') != std::string::npos && gid.starts_with(address)) return name;
  }
  return "";
}

SurveyedPort survey(ibv_context* context, uint8_t number) {
  ibv_port_attr port{};
  if (ibv_query_port(context, number, &port) != 0) port = {};
  SurveyedPort result{
      {ibv_get_device_name(context->device), number, port.state == IBV_PORT_ACTIVE, details_of(context, port)},
      state_text(port.state),
      "",
      {}};
  for (int index = 0; index < port.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, number, index, &entry, 0) != 0) continue;
    Name gid{.ip_version = 6};
    std::copy(std::begin(entry.gid.raw), std::end(entry.gid.raw), gid.ip.begin());
    const char* type = entry.gid_type == IBV_GID_TYPE_ROCE_V2   ? "RoCE v2"
                       : entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? "RoCE v1"
                                                                : "InfiniBand";
    result.gids.push_back(format("GID %d: %s, %s", index, gid.ip_text().c_str(), type));
    std::array<char, IF_NAMESIZE> name{};
    if (result.interface.empty() && if_indextoname(entry.ndev_ifindex, name.data()) != nullptr)
      result.interface = name.data();
  }
  if (result.interface.empty()) result.interface = interface_in_sysfs(context->device->ibdev_path, number);
  return result;
}

}  // namespace

uint64_t speed_of(unsigned width, unsigned lane_speed) {
  // Each code is one bit. The speeds are SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR and XDR.
  constexpr std::array<uint64_t, 5> kLanes{1, 4, 8, 12, 2};
  constexpr std::array<uint64_t, 9> kMegabits{2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000, 200000};
  const auto decode = [](const auto& table, unsigned code) {
    return std::has_single_bit(code) && code < 1U << table.size() ? table[std::countr_zero(code)] : 0;
  };
  return decode(kLanes, width) * decode(kMegabits, lane_speed) * 1'000'000;
}

std::vector<std::string> rdma_device_names() {
  std::vector<std::string> names;
  verbs::for_each_device([&](ibv_device* device) { names.emplace_back(ibv_get_device_name(device)); });
  return names;
}

std::vector<SurveyedPort> survey_ports() {
  std::vector<SurveyedPort> ports;
  verbs::for_each_device([&](ibv_device* device) {
    const verbs::Handle<ibv_context, ibv_close_device> context(ibv_open_device(device));
    ibv_device_attr attributes{};
    if (const int code = context ? ibv_query_device(context.get(), &attributes) : errno; !context || code != 0)
      ports.push_back({{ibv_get_device_name(device), 0, false, {}}, error_text(code), "", {}});
    for (unsigned port = 1; port <= attributes.phys_port_cnt; ++port) ports.push_back(survey(context.get(), port));
  });
  return ports;
}

std::optional<RdmaPort> rdma_port_behind(const Interface& interface) {
  const Name& address = interface.address;
  if (address.is_loopback()) return std::nullopt;
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0) {
    const int code = errno;
    XFER_WARN(FI_LOG_FABRIC, "this host has an RDMA device, but rdma_cm does not work (is rdma_ucm loaded?): %s",
              error_text(code).c_str());
    return std::nullopt;
  }
  const verbs::CmId owner(id);

  SocketAddress local = address.to_sockaddr(address.is_link_local() ? interface.index() : 0);
  if (rdma_bind_addr(id, &local.any) != 0 || id->verbs == nullptr) return std::nullopt;
  ibv_context* context = nullptr;
  try {
    context = verbs::own_context(id->verbs->device);
  } catch (const Error&) {
    // The device's trial meets the same failure, and explains it.
    return RdmaPort{ibv_get_device_name(id->verbs->device), id->port_num, false, {}};
  }
  ibv_port_attr port{};
  const bool active = ibv_query_port(context, id->port_num, &port) == 0 && port.state == IBV_PORT_ACTIVE;
  return RdmaPort{ibv_get_device_name(id->verbs->device), id->port_num, active, details_of(context, port)};
}

std::optional<RdmaPort> rdma_port_in_sysfs(const std::string& interface) {
  const std::string classes = "/sys/class/infiniband/";
  for (const std::string& device : list_directory(classes)) {
    for (const std::string& port : list_directory(classes + device + "/ports")) {
      const auto number = static_cast<uint8_t>(parse_number(port).value_or(0));
      if (interface_in_sysfs(classes + device, number) == interface) return RdmaPort{device, number, false, {}};
    }
  }
  return std::nullopt;
}

}  // namespace xfer
