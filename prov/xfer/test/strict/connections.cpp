// rdma_cm: what connections are given, in which order, and failures of resolution.
#include <utility>

#include "strict/layer.hpp"
#include "strict/real.hpp"

using namespace strict;

namespace {

int refuse(int error) {
  errno = error;
  return -1;
}

std::shared_ptr<Connection>& connection_of(State& state, rdma_cm_id* id) {
  auto& connection = state.connections[id];
  if (!connection) connection = std::make_shared<Connection>();
  return connection;
}

bool private_data_fits(State& state, unsigned length, unsigned limit, const char* call) {
  if (length > limit) violate(state, rule::private_data, "%u bytes in %s, which carries %u", length, call, limit);
  return length <= limit;
}

bool depth_fits(State& state, int depth, int limit, const char* what) {
  if (depth == RDMA_MAX_INIT_DEPTH || depth <= limit) return true;
  violate(state, rule::read_depth, "%d is more than the %d of %s", depth, limit, what);
  return false;
}

// A program may keep its queue pair from librdmacm, and only give its number.
QueuePair* claim_by_number(State& state, rdma_cm_id* id, uint32_t number) {
  for (auto& [qp, pair] : state.queue_pairs) {
    if (pair.own.born != generation() || qp->qp_num != number || qp->context->device != id->verbs->device) continue;
    if (pair.connection) return &pair;
    pair.connection = connection_of(state, id);
    strict_verbs_connection& settings = pair.connection->settings;
    settings.applied_tos = pair.unclaimed.settings.applied_tos;
    settings.applied_ack_timeout = pair.unclaimed.settings.applied_ack_timeout;
    settings.rnr_timer = pair.unclaimed.settings.rnr_timer;
    return &pair;
  }
  return nullptr;
}

// Checks and records a connect or an accept. False if it must be refused.
bool begin(State& state, rdma_cm_id* id, const rdma_conn_param* param, strict_verbs_side side) {
  const bool accepting = side == STRICT_VERBS_ACCEPTING;
  const char* call = accepting ? "rdma_accept" : "rdma_connect";
  const auto& connection = connection_of(state, id);
  if (param != nullptr) {
    if (!private_data_fits(state, param->private_data_len, accepting ? 196 : 56, call) ||
        !depth_fits(state, param->initiator_depth, state.model->read_depth, "the NIC's initiator depth") ||
        !depth_fits(state, param->responder_resources, state.model->read_depth, "the NIC's responder resources") ||
        (accepting &&
         !depth_fits(state, param->initiator_depth, connection->peer_read_depth, "the peer's responder resources")))
      return false;
    if (!accepting) connection->settings.retry_count = param->retry_count;
    connection->settings.rnr_retry_count = param->rnr_retry_count;
    connection->read_depth = param->initiator_depth;
  }
  QueuePair* pair = id->qp == nullptr && param != nullptr ? claim_by_number(state, id, param->qp_num)
                                                          : find(state.queue_pairs, id->qp);
  if (pair != nullptr && pair->receives().posted.empty())
    violate(state, rule::receives_first, "%s with no receive posted", call);
  connection->qp = pair != nullptr ? pair->qp : nullptr;
  connection->accepting = accepting;
  state.newest[side] = connection;
  return true;
}

void note_request(State& state, const rdma_cm_event& event) {
  auto connection = std::make_shared<Connection>();
  connection->settings = connection_of(state, event.listen_id)->settings;
  connection->settings.retry_count = event.param.conn.retry_count;
  // The event has the peer's two depths swapped, to be read as ours.
  connection->peer_read_depth = event.param.conn.initiator_depth;
  state.connections[event.id] = std::move(connection);
}

// On iWARP the kernel makes the queue pair ready, with no call that the layer sees.
void note_ready_on_iwarp(State& state, rdma_cm_id* id) {
  const auto& connection = connection_of(state, id);
  QueuePair* pair = find(state.queue_pairs, connection->qp);
  if (pair == nullptr || pair->connection != connection || !is_iwarp(pair->qp->context)) return;
  pair->receiving = pair->sending = true;
  pair->read_depth = connection->read_depth;
}

void spoil_if_doomed(State& state, rdma_cm_event& event, strict_verbs_resolution step) {
  if (!std::exchange(connection_of(state, event.id)->doomed[step], false)) return;
  event.event = step == STRICT_VERBS_ADDRESS ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ROUTE_ERROR;
  event.status = -ETIMEDOUT;
}

void begin_resolution(State& state, rdma_cm_id* id, strict_verbs_resolution step) {
  Connection& connection = *connection_of(state, id);
  connection.doomed[step] = strikes(state, state.faults.resolutions[step]);
  connection.routed = step == STRICT_VERBS_ROUTE;
}

}  // namespace

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  const int result = REAL(rdma_set_option)(id, level, optname, optval, optlen);
  const bool tos = optname == RDMA_OPTION_ID_TOS;
  if (result != 0 || level != RDMA_OPTION_ID || (!tos && optname != RDMA_OPTION_ID_ACK_TIMEOUT)) return result;
  const Locked state;
  Connection& connection = *connection_of(*state, id);
  if (connection.routed)
    violate(*state, rule::late_option, "the %s was set after rdma_resolve_route", tos ? "TOS" : "ACK timeout");
  (tos ? connection.settings.tos : connection.settings.ack_timeout) = *static_cast<const uint8_t*>(optval);
  return 0;
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  begin_resolution(*Locked(), id, STRICT_VERBS_ADDRESS);
  return REAL(rdma_resolve_addr)(id, src_addr, dst_addr, timeout_ms);
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  begin_resolution(*Locked(), id, STRICT_VERBS_ROUTE);
  return REAL(rdma_resolve_route)(id, timeout_ms);
}

// librdmacm reaches ibv_create_qp, ibv_modify_qp and ibv_destroy_qp through the layer.
int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (const int result = REAL(rdma_create_qp)(id, pd, qp_init_attr)) return result;
  const Locked state;
  if (QueuePair* pair = find(state->queue_pairs, id->qp)) pair->connection = connection_of(*state, id);
  return 0;
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  if (!begin(*Locked(), id, conn_param, STRICT_VERBS_DIALLING)) return refuse(EINVAL);
  return REAL(rdma_connect)(id, conn_param);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  if (!begin(*Locked(), id, conn_param, STRICT_VERBS_ACCEPTING)) return refuse(EINVAL);
  if (const int result = REAL(rdma_accept)(id, conn_param)) return result;
  note_ready_on_iwarp(*Locked(), id);
  return 0;
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  if (!private_data_fits(*Locked(), private_data_len, 148, "rdma_reject")) return refuse(EINVAL);
  return REAL(rdma_reject)(id, private_data, private_data_len);
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  if (event == IBV_EVENT_COMM_EST) {
    const Locked state;
    connection_of(*state, id)->owes_notify = false;
    ++state->stats.notifies;
  }
  return REAL(rdma_notify)(id, event);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  if (const int result = REAL(rdma_get_cm_event)(channel, event)) return result;
  rdma_cm_event& taken = **event;
  const Locked state;
  switch (taken.event) {
    case RDMA_CM_EVENT_CONNECT_REQUEST: note_request(*state, taken); break;
    case RDMA_CM_EVENT_ADDR_RESOLVED: spoil_if_doomed(*state, taken, STRICT_VERBS_ADDRESS); break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED: spoil_if_doomed(*state, taken, STRICT_VERBS_ROUTE); break;
    case RDMA_CM_EVENT_ESTABLISHED:
      connection_of(*state, taken.id)->established = true;
      note_ready_on_iwarp(*state, taken.id);
      break;
    default: break;
  }
  // A request counts against its listener.
  const rdma_cm_id* owner = taken.event == RDMA_CM_EVENT_CONNECT_REQUEST ? taken.listen_id : taken.id;
  state->taken.push_back({.object = owner, .source = Source::connection, .cm_event = &taken});
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  Locked()->taken.remove_if(
      [&](const TakenEvent& each) { return each.source == Source::connection && each.cm_event == event; });
  return REAL(rdma_ack_cm_event)(event);
}

int rdma_destroy_id(rdma_cm_id* id) {
  Locked state;
  const auto* connection = find(state->connections, id);
  if (connection != nullptr && inherited(*state, (*connection)->born, "rdma_destroy_id")) return refuse(EPERM);
  // A synchronous id keeps its last event, and librdmacm acknowledges that.
  if (id->event == nullptr && !acknowledged(state, id, "rdma_destroy_id")) return refuse(EBUSY);
  const QueuePair* pair = find(state->queue_pairs, id->qp);
  if (connection != nullptr && pair != nullptr && pair->connection == *connection)
    violate(*state, rule::id_before_qp, "an id was destroyed before its queue pair %u", id->qp->qp_num);
  state->connections.erase(id);
  state.unlock();
  return REAL(rdma_destroy_id)(id);
}
