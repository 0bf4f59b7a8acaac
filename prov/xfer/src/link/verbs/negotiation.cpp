#include "link/verbs/negotiation.hpp"

#include <algorithm>
#include <cstring>

#include "base/process_limits.hpp"
#include "link/version.hpp"

namespace xfer::verbs {
namespace {

constexpr int kMostReads = 128;
constexpr uint8_t kRetryForever = 7;  // while a receiver is not ready: a stopped process is not dead
constexpr uint32_t kLargestTransfer = 256 << 20;
// On iWARP only completions show that a connection moves.
constexpr uint32_t kLargestIwarpTransfer = 1 << 20;

void set_option(rdma_cm_id* id, int option, uint8_t value, const char* what) {
  check(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value), what);
}

// The dialler's port sets the size of packets, and the kernel does not hold that against the acceptor's.
void warn_of_long_packets(const rdma_cm_id& id, const ibv_port_attr& port) {
  if (id.route.num_paths == 0 || id.route.path_rec->mtu <= port.active_mtu) return;
  XFER_FALLBACK(FI_LOG_EP_CTRL,
                "a peer has connected with packets of %u bytes, and %s port %u has an MTU of %u, so long messages will "
                "not get through: give both hosts the same MTU",
                128U << id.route.path_rec->mtu, ibv_get_device_name(id.verbs->device), id.port_num,
                128U << port.active_mtu);
}

// Drivers differ in their code for having none left, so the limit is always named, and blamed only where that is sure.
Error no_queue_pair(const VerbsNic& nic, int code) {
  const std::string what = format("%s, which allows %d queue pairs in all, %s", nic.name(), nic.limits().max_qp,
                                  code == ENOMEM || code == ENOSPC ? "cannot make one more" : "refused to make one");
  errno = code;
  return Error::from_errno(what.c_str());
}

PrivateData rejection(uint8_t lacks) {
  PrivateData ours{};
  ours.magic = kWireMagic;
  ours.version = kWireVersion;
  ours.lacks = lacks;
  return ours;
}

}  // namespace

uint32_t digest_of(const Name& name) {
  uint32_t digest = 0x811c9dc5;  // FNV-1a
  for (const std::byte byte : bytes_of(name)) digest = (digest ^ static_cast<uint32_t>(byte)) * 0x01000193;
  return digest | 1;
}

std::optional<CmEvent> next_cm_event(rdma_event_channel* channel) {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel, &event) != 0) return std::nullopt;
  const rdma_conn_param& parameters = event->param.conn;
  CmEvent copy{event->id, event->event, event->status, {}, parameters.initiator_depth, parameters.responder_resources};
  if (parameters.private_data != nullptr) {
    std::memcpy(&copy.peer, parameters.private_data, std::min<size_t>(parameters.private_data_len, sizeof copy.peer));
  }
  rdma_ack_cm_event(event);
  return copy;
}

void set_path_options(rdma_cm_id* id, const PathOptions& options) {
  if (options.tos) set_option(id, RDMA_OPTION_ID_TOS, *options.tos, "setting the type of service");
  // Kernels before 5.1 lack this option, and keep their own time-out.
  uint8_t timeout = options.settings.ack_timeout;
  rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
}

Negotiation::Negotiation(rdma_cm_id* id, SharedQueues& queues, const PathOptions& options, const Purpose& purpose)
    : id_(id), queues_(queues), options_(options), send_depth_(queues.send_depth(purpose.depth)) {
  VerbsNic& nic = queues.nic;
  ibv_port_attr port{};
  check(ibv_query_port(nic.context(), id->port_num, &port), "ibv_query_port");
  warn_of_long_packets(*id, port);
  const bool shared = queues.shared_queue() != nullptr;
  ours_ = {kWireMagic,
           kWireVersion,
           static_cast<uint16_t>(shared ? kFirstWindow : kOwnWindow),
           reinterpret_cast<uintptr_t>(nic.flush_word().addr),
           nic.flush_word().rkey,
           std::min(port.max_msg_sz, nic.is_iwarp() ? kLargestIwarpTransfer : kLargestTransfer),
           static_cast<uint8_t>(nic.number),
           options.settings.rails,
           static_cast<uint8_t>(purpose.is_lane),
           0,
           purpose.expects,
           purpose.token,
           PrivateData::kCanWait | PrivateData::kHasFlushWord};
  if (purpose.depth == Depth::kDeep) ours_.flags |= PrivateData::kWantsDepth;
  make_queue_pair(purpose.is_lane ? 1 : shared ? 0 : kOwnReceives);
  move_to(IBV_QPS_INIT, parameters());
}

void Negotiation::make_queue_pair(uint32_t own_receives) {
  VerbsNic& nic = queues_.nic;
  // No attribute gives a NIC's inline limit, and some NICs refuse to be asked for more.
  for (uint32_t request = nic.inline_request;; request = (request - 1) / 16 * 16) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = queues_.queue();
    attributes.srq = own_receives == 0 ? queues_.shared_queue() : nullptr;
    attributes.cap = {send_depth_, own_receives, 1, std::min(own_receives, 1U), request};
    attributes.qp_type = IBV_QPT_RC;
    queue_pair_.reset(ibv_create_qp(nic.domain(), &attributes));
    if (queue_pair_) {
      nic.inline_request = request;
      inline_limit_ = std::min(attributes.cap.max_inline_data, options_.settings.max_inline);
      return;
    }
    if (request == 0) throw no_queue_pair(nic, errno);
  }
}

rdma_conn_param Negotiation::parameters() const {
  rdma_conn_param result{};
  result.private_data = &ours_;
  result.private_data_len = sizeof ours_;
  result.responder_resources = static_cast<uint8_t>(std::min(queues_.nic.limits().max_qp_rd_atom, kMostReads));
  result.initiator_depth = static_cast<uint8_t>(std::min(queues_.nic.limits().max_qp_init_rd_atom, kMostReads));
  result.retry_count = options_.settings.retry_count;
  result.rnr_retry_count = kRetryForever;
  result.qp_num = queue_pair_->qp_num;
  result.srq = queue_pair_->srq != nullptr ? 1 : 0;
  return result;
}

rdma_conn_param Negotiation::parameters_within(const CmEvent& theirs) const {
  rdma_conn_param result = parameters();
  result.responder_resources = std::min(result.responder_resources, theirs.responder_resources);
  result.initiator_depth = std::min(result.initiator_depth, theirs.initiator_depth);
  return result;
}

void Negotiation::connect() {
  rdma_conn_param request = parameters();
  check(rdma_connect(id_, &request), "rdma_connect");
}

// rdma_cm would take an acceptor's traffic class and retry count from the dialler, and leave the RNR timer at 655 ms.
void Negotiation::move_to(ibv_qp_state state, const rdma_conn_param& parameters) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = 0;
  const int result = rdma_init_qp_attr(id_, &attributes, &mask);
  if (result != 0 && errno == EINVAL) throw Error(FI_ENOENT, "the other side has withdrawn from the connection");
  check(result, "rdma_init_qp_attr");
  if (options_.tos) attributes.ah_attr.grh.traffic_class = *options_.tos;
  attributes.max_dest_rd_atomic = parameters.responder_resources;
  attributes.max_rd_atomic = parameters.initiator_depth;
  attributes.min_rnr_timer = options_.settings.rnr_timer;
  attributes.retry_cnt = options_.settings.retry_count;
  attributes.timeout = options_.settings.ack_timeout;
  check(ibv_modify_qp(queue_pair(), &attributes, mask), "ibv_modify_qp");
}

void Negotiation::make_ready(const rdma_conn_param& parameters) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_to(state, parameters);
}

void Negotiation::accept(const CmEvent& request) {
  theirs_ = request.peer;
  rdma_conn_param reply = parameters_within(request);
  make_ready(reply);
  check(rdma_accept(id_, &reply), "rdma_accept");
}

Established Negotiation::establish(const CmEvent& answer) {
  check_wire_version(answer.peer.magic, answer.peer.version);
  theirs_ = answer.peer;
  // On iWARP the kernel has done this, and reports an established connection instead.
  if (answer.type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
    make_ready(parameters_within(answer));
    check(rdma_establish(id_), "rdma_establish");
  }
  return establish();
}

std::optional<Error> lack_of(const PrivateData& rejection) {
  if (rejection.lacks == EMFILE)
    return Error(FI_EMFILE, "it has no descriptor left: its " + describe_descriptor_limit(rejection.token));
  if (rejection.lacks != ENOMEM) return std::nullopt;
  const std::string limit =
      rejection.token == UINT64_MAX ? "unlimited" : std::to_string(rejection.token >> 10) + " KiB";
  return Error(FI_ENOMEM, "it has no queue pair or lockable memory left: its RLIMIT_MEMLOCK (ulimit -l) is " + limit +
                              ", and its log says what it needs");
}

void turn_away(rdma_cm_id* id) {
  const PrivateData ours = rejection(EAGAIN);
  rdma_reject(id, &ours, sizeof ours);
}

void reject(rdma_cm_id* id, const Error& cause) {
  PrivateData ours = rejection(0);
  if (cause.code() == FI_ENOMEM || cause.code() == FI_EMFILE) {
    ours.lacks = static_cast<uint8_t>(cause.code());
    ours.token = cause.code() == FI_EMFILE ? descriptor_limit() : lock_limit().value_or(UINT64_MAX);
  }
  rdma_reject(id, &ours, sizeof ours);
}

}  // namespace xfer::verbs
