#include "link/verbs/loopback.hpp"

#include <deque>

#include "base/mapping.hpp"
#include "link/verbs/handles.hpp"

namespace xfer::verbs {
namespace {

constexpr uint32_t kDepth = 64;
constexpr int kMostReads = 16;

// On Ethernet, a RoCE v2 GID of an IPv4 address is the one that is most surely routed.
std::optional<ibv_ah_attr> own_address(ibv_context* context, uint8_t number, const ibv_port_attr& port) {
  ibv_ah_attr address{};
  address.port_num = number;
  address.dlid = port.lid;
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET && (port.flags & IBV_QPF_GRH_REQUIRED) == 0) return address;
  int best = 0;
  for (int index = 0; index < std::min(port.gid_tbl_len, UINT8_MAX + 1); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, number, index, &entry, 0) != 0) continue;
    const int merit = 1 + (entry.gid.global.subnet_prefix == 0 ? 2 : 0) + (entry.gid_type == IBV_GID_TYPE_ROCE_V2);
    if (merit <= best) continue;
    best = merit;
    address.grh = {entry.gid, 0, static_cast<uint8_t>(index), 1, 0};
    address.is_global = 1;
  }
  return best != 0 ? std::optional(address) : std::nullopt;
}

// The GPU is always the remote side, since some NICs have the CPU place what a short read brings.
class Loopback final : public Stream {
 public:
  Loopback(Nic& nic, ibv_pd* domain, const ibv_device_attr& limits)
      : nic_(nic),
        sink_region_(check(ibv_reg_mr(domain, sink_.start(), 1, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING),
                           "ibv_reg_mr")),
        queue_(check(ibv_create_cq(domain->context, kDepth + 1, nullptr, nullptr, 0), "ibv_create_cq")) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = queue_.get();
    attributes.cap = {kDepth, 1, 1, 1, 0};
    attributes.qp_type = IBV_QPT_RC;
    pair_.reset(check(ibv_create_qp(domain, &attributes), "ibv_create_qp"));
    const auto reads = static_cast<uint8_t>(std::min({kMostReads, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom}));
    for (unsigned number = 1; number <= limits.phys_port_cnt; ++number) {
      ibv_port_attr port{};
      if (ibv_query_port(domain->context, number, &port) != 0 || port.state != IBV_PORT_ACTIVE) continue;
      if (const auto address = own_address(domain->context, number, port)) {
        connect(*address, port.active_mtu, reads);
        return;
      }
    }
    throw Error(FI_ENETDOWN, format("%s has no active port to copy GPU memory by", name()));
  }

  void copy(const Piece& to, const Piece& from, CopyEnd& end) override {
    const bool writes = is_on_gpu(to);
    Piece host = writes ? from : to;
    const RemoteMr* staging = nic_.range_of(host, kLocalWrite);
    if (staging == nullptr) throw Error(FI_ENOMEM, format("%s cannot pin staging memory; see ulimit -l", name()));
    std::vector<Request> parts;
    for (size_t done = 0; done != to.length; done += parts.back().local.length) {
      parts.push_back(request_for((writes ? to : from).from(done, to.length), writes));
      parts.back().local.addr = host.address() + done;
      parts.back().local.lkey = staging->registration.local_key();
    }
    if (writes) parts.push_back(flush_of(to));
    parts.back().ends = {&end};
    requests_.insert(requests_.end(), parts.begin(), parts.end());
    post();
  }

  void flush(const Piece& where, CopyEnd& end) override {
    if (!flush_) flush_ = flush_of(where);
    flush_->ends.push_back(&end);
  }

  bool poll() override {
    if (flush_) requests_.push_back(*std::exchange(flush_, std::nullopt));
    std::array<ibv_wc, 16> completions;
    const int count = posted_ != 0 ? ibv_poll_cq(queue_.get(), completions.size(), completions.data()) : 0;
    if (count < 0) fail("its completion queue has failed");
    for (int index = 0; index < count && !failure_; ++index) {
      if (completions[index].status != IBV_WC_SUCCESS) {
        fail(ibv_wc_status_str(completions[index].status));
        break;
      }
      for (CopyEnd* end : requests_.front().ends) end->has_come = true;
      requests_.pop_front();
      --posted_;
    }
    post();
    if (!failure_) return true;
    pair_.reset();  // so that nothing is still under way
    for (const Request& request : requests_) {
      for (CopyEnd* end : request.ends) *end = {true, failure_};
    }
    return false;
  }

 private:
  struct Request {
    bool writes;
    ibv_sge local;
    uint64_t address;
    uint32_t key;
    std::vector<CopyEnd*> ends;
  };

  [[nodiscard]] const char* name() const { return ibv_get_device_name(queue_->context->device); }

  void connect(const ibv_ah_attr& address, ibv_mtu mtu, uint8_t reads) {
    ibv_qp_attr attributes{};
    attributes.port_num = address.port_num;
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    attributes.path_mtu = mtu;
    attributes.dest_qp_num = pair_->qp_num;
    attributes.max_dest_rd_atomic = attributes.max_rd_atomic = reads;
    attributes.min_rnr_timer = 12;
    attributes.ah_attr = address;
    attributes.timeout = 17;  // half a second
    attributes.retry_cnt = attributes.rnr_retry = 7;
    const auto move_to = [&](ibv_qp_state state, int fields) {
      attributes.qp_state = state;
      check(ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE | fields), "ibv_modify_qp");
    };
    move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                             IBV_QP_MIN_RNR_TIMER);
    move_to(IBV_QPS_RTS,
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  // For as much of the piece as one key covers. The key for writes is a second one, since peers get the first.
  Request request_for(const Piece& piece, bool writes) {
    if (piece.mr->holds(piece)) {
      for (const RemoteMr& range : piece.mr->pinned_on(nic_, writes ? kRemoteWrite : kLocalGpuAccess).ranges) {
        const uint64_t offset = piece.address() - range.address;
        if (offset >= range.length) continue;
        const auto length = static_cast<uint32_t>(std::min(piece.length, range.length - offset));
        return {writes, {0, length, 0}, piece.address(), static_cast<uint32_t>(range.key), {}};
      }
    }
    throw Error(FI_EOPNOTSUPP, format("%s cannot reach that GPU memory, and this endpoint may not stage it", name()),
                "register memory from cudaMalloc or cuMemCreate, or allow the CUDA API and staging");
  }

  // A read from a GPU cannot pass earlier writes to it.
  Request flush_of(const Piece& where) {
    Request request = request_for(where.from(0, 1), false);
    request.local = {reinterpret_cast<uintptr_t>(sink_.start()), 1, sink_region_->lkey};
    return request;
  }

  void post() {
    for (; !failure_ && posted_ < std::min<size_t>(requests_.size(), kDepth); ++posted_) {
      Request& next = requests_[posted_];
      ibv_send_wr request{};
      request.sg_list = &next.local;
      request.num_sge = 1;
      request.opcode = next.writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
      request.send_flags = IBV_SEND_SIGNALED | (next.writes ? IBV_SEND_FENCE : 0);
      request.wr.rdma = {next.address, next.key};
      ibv_send_wr* rejected = nullptr;
      if (const int code = ibv_post_send(pair_.get(), &request, &rejected)) fail(error_text(std::abs(code)).c_str());
    }
  }

  void fail(const char* cause) {
    failure_ = Error(FI_EIO, format("%s has failed to copy GPU memory: %s", name(), cause),
                     "look in dmesg for a fault of the card or the GPU");
  }

  Nic& nic_;
  Mapping sink_{1};
  MemoryRegion sink_region_;
  CompletionQueue queue_;
  QueuePair pair_;
  std::deque<Request> requests_;
  size_t posted_ = 0;  // the first so many
  std::optional<Request> flush_;
  std::optional<Error> failure_;
};

}  // namespace

std::unique_ptr<Stream> open_loopback(Nic& nic, ibv_pd* domain, const ibv_device_attr& limits) {
  return std::make_unique<Loopback>(nic, domain, limits);
}

}  // namespace xfer::verbs
