#include "link/verbs/bound_port.hpp"

#include <rdma/rdma_user_cm.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/bytes.hpp"

namespace xfer::verbs {
namespace {

template <typename Body>
bool command(int channel, uint32_t number, const Body& body, uint16_t response_size) {
  std::array<std::byte, sizeof(rdma_ucm_cmd_hdr) + sizeof body> message{};
  store(store(message.data(), rdma_ucm_cmd_hdr{number, sizeof body, response_size}), body);
  return write(channel, message.data(), message.size()) == static_cast<ssize_t>(message.size());
}

}  // namespace

std::optional<BoundPort> bind_to_port(int channel, const Name& address) {
  rdma_ucm_create_id_resp created{};
  rdma_ucm_create_id create{};
  create.response = reinterpret_cast<uintptr_t>(&created);
  create.ps = RDMA_PS_TCP;
  if (!command(channel, RDMA_USER_CM_CMD_CREATE_ID, create, sizeof created)) return std::nullopt;

  const SocketAddress local = address.with_port(0).to_sockaddr();
  rdma_ucm_bind_ip bind{};
  std::memcpy(&bind.addr, &local, address.sockaddr_size());
  bind.id = created.id;
  if (!command(channel, RDMA_USER_CM_CMD_BIND_IP, bind, 0)) return std::nullopt;

  rdma_ucm_query_route_resp route{};
  route.ibdev_index = UINT32_MAX;
  const rdma_ucm_query query{reinterpret_cast<uintptr_t>(&route), created.id, 0};
  if (!command(channel, RDMA_USER_CM_CMD_QUERY_ROUTE, query, sizeof route) || route.node_guid == 0) return std::nullopt;
  return BoundPort{route.node_guid, static_cast<int>(route.ibdev_index), route.port_num};
}

}  // namespace xfer::verbs
