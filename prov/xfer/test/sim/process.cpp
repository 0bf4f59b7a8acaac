#include "sim/process.hpp"

#include <rdma/providers/fi_prov.h>

#include "sim/system.hpp"

extern "C" fi_provider* fi_prov_ini();

namespace xfer::sim {
namespace {

constexpr uint64_t kMessageCaps = FI_MSG | FI_TAGGED;
constexpr uint64_t kAllCaps =
    kMessageCaps | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_FENCE;

Owned<fid_fabric> open_fabric() {
  static const fi_provider* const xfer = fi_prov_ini();
  fi_fabric_attr attributes{};
  attributes.api_version = FI_VERSION(1, 17);
  fid_fabric* fabric = nullptr;
  SIM_CHECK(xfer->fabric(&attributes, &fabric, nullptr) == 0);
  return Owned<fid_fabric>(fabric);
}

const fi_xfer_ops& extension_of(fid_ep* endpoint) {
  void* ops = nullptr;
  SIM_CHECK(endpoint != nullptr && fi_open_ops(&endpoint->fid, FI_XFER_OPS, 0, &ops, nullptr) == 0);
  return *static_cast<fi_xfer_ops*>(ops);
}

}  // namespace

Process::Process(Network& network, int node, fi_ep_type type)
    : fabric(open_fabric()), network_(network), node_(node), address_(name_of(node).to_sockaddr()) {
  transmit_attributes_.op_flags = FI_COMPLETION;
  endpoint_attributes_.type = type;
  domain_attributes_.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;
  info.caps = type == FI_EP_RDM ? kAllCaps : kMessageCaps;
  info.addr_format = FI_SOCKADDR_IN;
  info.src_addr = &address_;
  info.src_addrlen = sizeof address_.v4;
  info.tx_attr = &transmit_attributes_;
  info.ep_attr = &endpoint_attributes_;
  info.domain_attr = &domain_attributes_;
  fid_domain* opened_domain = nullptr;
  SIM_CHECK(fi_domain(fabric.get(), &info, &opened_domain, nullptr) == 0);
  domain.reset(opened_domain);

  fi_cq_attr attributes{};
  attributes.format = FI_CQ_FORMAT_TAGGED;
  fid_cq* queue = nullptr;
  SIM_CHECK(fi_cq_open(domain.get(), &attributes, &queue, nullptr) == 0);
  queue_.reset(queue);
  idle_counter_ = open_counter();
}

Owned<fid_cntr> Process::open_counter() const {
  fi_cntr_attr attributes{};
  attributes.wait_obj = FI_WAIT_FD;
  fid_cntr* counter = nullptr;
  SIM_CHECK(fi_cntr_open(domain.get(), &attributes, &counter, nullptr) == 0);
  return Owned<fid_cntr>(counter);
}

fid_ep* Process::open_endpoint(fi_info& wanted, void* context) const {
  fid_ep* endpoint = nullptr;
  SIM_CHECK(fi_endpoint(domain.get(), &wanted, &endpoint, context) == 0);
  SIM_CHECK(fi_ep_bind(endpoint, &queue_->fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION) == 0);
  SIM_CHECK(fi_ep_bind(endpoint, &queue_->fid, FI_RECV) == 0);
  return endpoint;
}

void Process::poll() {
  fid* idle = &idle_counter_->fid;
  const int result = fi_trywait(fabric.get(), &idle, 1);
  SIM_CHECK(result == 0 || result == -FI_EAGAIN);
}

std::optional<Ended> Process::read_queue() {
  Ended ended;
  const ssize_t result = fi_cq_readfrom(queue_.get(), &ended.entry, 1, &ended.source);
  if (result == -FI_EAGAIN) return std::nullopt;
  ++network_.activity;  // which is all that shows of the self link
  ++network_.entries;
  if (result == 1) return ended;
  fi_cq_err_entry error{};
  SIM_CHECK(result == -FI_EAVAIL && fi_cq_readerr(queue_.get(), &error, 0) == 1 && error.err > 0);
  const fi_cq_tagged_entry entry{error.op_context, error.flags, error.len, error.buf, error.data, error.tag};
  return Ended{entry, FI_ADDR_NOTAVAIL, error.olen, error.err};
}

void Process::die(const std::function<void()>& body) {
  const Time before = present;
  network_.sever(node_);
  body();
  present = before;
}

void Process::wait_for(BlockingCall& call) {
  for (int tries = 0; !call.has_returned(); ++tries) {
    SIM_CHECK(tries < 1000);
    present += std::chrono::milliseconds(100);
    call.resume();
  }
}

fi_xfer_counts counts_of(fid_ep* endpoint) {
  fi_xfer_counts counts;
  SIM_CHECK(extension_of(endpoint).counts(endpoint, &counts, sizeof counts) == 0);
  return counts;
}

std::string pending_at(fid_ep* endpoint) {
  const fi_xfer_ops& ops = extension_of(endpoint);
  std::string text;
  for (size_t room = 0; text.size() >= room;) {
    room = text.size() + 4096;
    text.resize(room);
    const ssize_t length = ops.pending(endpoint, text.data(), room);
    SIM_CHECK(length >= 0);
    text.resize(length);
  }
  return text;
}

uint64_t total_of(const Owned<fid_cntr>& counter) {
  return fi_cntr_read(counter.get()) + fi_cntr_readerr(counter.get());
}

}  // namespace xfer::sim
