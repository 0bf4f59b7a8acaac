#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>

#include <chrono>
#include <cstring>

#include "strict/rig.hpp"

namespace strict::test {
namespace {

constexpr int patience_ms = 20000;
constexpr size_t alignment = size_t{1} << 31;
constexpr size_t reserved_size = alignment + sizeof(AlignedMemory::Bytes);
sockaddr_in device_address{};

}  // namespace

const strict_verbs* layer = nullptr;

int before_case(void** /*unused*/) {
  layer->mute(1);
  layer->clamp_inline(-1);
  layer->clear_faults();
  layer->reset_violations();
  layer->reset_stats();
  return layer->set_model("mlx5") + layer->recycle_keys(nullptr);
}

int after_case(void** /*unused*/) {
  if (layer->violations(nullptr) == 0) return 0;
  std::array<char, 400> line{};
  layer->last_violation(line.data(), line.size());
  print_error("unexpected: %s\n", line.data());
  return -1;
}

bool find_device() {
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return false;
  bool found = false;
  for (const ifaddrs* each = all; each != nullptr && !found; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET || (each->ifa_flags & IFF_LOOPBACK) != 0)
      continue;
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0) break;
    found = rdma_bind_addr(id, each->ifa_addr) == 0 && id->verbs != nullptr;
    if (found) {
      std::memcpy(&device_address, each->ifa_addr, sizeof device_address);
      fcntl(id->verbs->async_fd, F_SETFL, O_NONBLOCK);
    }
    rdma_destroy_id(id);
  }
  freeifaddrs(all);
  return found;
}

void wait_readable(int fd) {
  pollfd wanted{fd, POLLIN, 0};
  assert_int_equal(poll(&wanted, 1, patience_ms), 1);
}

strict_verbs_stats stats() {
  strict_verbs_stats now{};
  layer->stats(&now);
  return now;
}

AlignedMemory::AlignedMemory()
    : reserved(mmap(nullptr, reserved_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      bytes(reinterpret_cast<Bytes*>((reinterpret_cast<uintptr_t>(reserved) + alignment - 1) / alignment * alignment)) {
  assert_true(reserved != MAP_FAILED);
  assert_int_equal(mprotect(bytes, sizeof *bytes, PROT_READ | PROT_WRITE), 0);
}

AlignedMemory::~AlignedMemory() { munmap(reserved, reserved_size); }

End::~End() {
  if (id != nullptr && id->qp != nullptr) rdma_destroy_qp(id);
  if (srq != nullptr) ibv_destroy_srq(srq);
  if (cq != nullptr) ibv_destroy_cq(cq);
  if (channel != nullptr) ibv_destroy_comp_channel(channel);
  if (mr != nullptr) ibv_dereg_mr(mr);
  if (pd != nullptr) ibv_dealloc_pd(pd);
  if (id != nullptr) rdma_destroy_id(id);
}

ibv_qp_init_attr End::queue_pair_attr(uint32_t max_inline) const {
  ibv_qp_init_attr attr{};
  attr.send_cq = attr.recv_cq = cq;
  attr.srq = srq;
  attr.cap = {slots, slots, 2, 1, max_inline};
  attr.qp_type = IBV_QPT_RC;
  return attr;
}

void End::build(const Options& options) {
  assert_non_null(pd = ibv_alloc_pd(id->verbs));
  assert_non_null(channel = ibv_create_comp_channel(id->verbs));
  assert_non_null(cq = ibv_create_cq(id->verbs, options.cq_size, nullptr, channel, 0));
  assert_non_null(mr = ibv_reg_mr_iova2(pd, memory.data(), memory.size(), iova, all_access));
  if (options.shared) {
    ibv_srq_init_attr attr{nullptr, {slots, 1, 0}};
    assert_non_null(srq = ibv_create_srq(pd, &attr));
  }
  ibv_qp_init_attr attr = queue_pair_attr(options.max_inline);
  attr.cap.max_send_wr = options.sends;
  assert_int_equal(rdma_create_qp(id, pd, &attr), 0);
  for (uint32_t i = 0; i < options.receives; ++i) assert_int_equal(receive(100 + i), 0);
}

int End::post(ibv_send_wr wr, std::vector<ibv_sge> list) const {
  // Inline data is named by its address.
  if ((wr.send_flags & IBV_SEND_INLINE) != 0)
    for (ibv_sge& each : list) each.addr += reinterpret_cast<uintptr_t>(memory.data()) - iova;
  wr.sg_list = list.data();
  wr.num_sge = static_cast<int>(list.size());
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(id->qp, &wr, &bad);
}

int End::send(uint32_t length, unsigned flags, uint64_t wr_id) const {
  ibv_send_wr wr{};
  wr.wr_id = wr_id;
  wr.opcode = IBV_WR_SEND;
  wr.send_flags = flags;
  return post(wr, {sge(length)});
}

int End::rdma(ibv_wr_opcode opcode, std::vector<ibv_sge> list, uint32_t rkey, unsigned flags, size_t offset) const {
  ibv_send_wr wr{};
  wr.opcode = opcode;
  wr.send_flags = flags;
  wr.wr.rdma = {iova + offset, rkey};
  return post(wr, std::move(list));
}

int End::receive(uint64_t wr_id) const {
  ibv_sge buffer = sge(4096, 4096);
  ibv_recv_wr wr{wr_id, nullptr, &buffer, 1};
  ibv_recv_wr* bad = nullptr;
  return srq != nullptr ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(id->qp, &wr, &bad);
}

ibv_wc End::completion(ibv_wc_status status) const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(patience_ms);
  ibv_wc wc{};
  int polled = 0;
  while ((polled = ibv_poll_cq(cq, 1, &wc)) == 0 && std::chrono::steady_clock::now() < deadline) sched_yield();
  assert_int_equal(polled, 1);
  assert_int_equal(wc.status, status);
  return wc;
}

bool End::idle() const {
  ibv_wc wc{};
  return ibv_poll_cq(cq, 1, &wc) == 0;
}

void End::break_queue_pair() const {
  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_ERR;
  assert_int_equal(ibv_modify_qp(id->qp, &attr, IBV_QP_STATE), 0);
}

ibv_async_event End::take_event(ibv_event_type type) const {
  for (;;) {
    ibv_async_event event{};
    wait_readable(id->verbs->async_fd);
    assert_int_equal(ibv_get_async_event(id->verbs, &event), 0);
    if (event.event_type == type) return event;
    // Newer kernels repeat this one.
    assert_int_equal(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
    ibv_ack_async_event(&event);
  }
}

void End::skip_event(ibv_event_type type) const {
  ibv_async_event event = take_event(type);
  ibv_ack_async_event(&event);
}

Exchange::Exchange() : events(rdma_create_event_channel()) {
  assert_non_null(events);
  assert_int_equal(rdma_create_id(events, &listener, nullptr, RDMA_PS_TCP), 0);
}

Exchange::~Exchange() {
  rdma_destroy_id(listener);
  rdma_destroy_event_channel(events);
}

rdma_cm_event* Exchange::take(rdma_cm_event_type type) const {
  rdma_cm_event* event = nullptr;
  wait_readable(events->fd);
  assert_int_equal(rdma_get_cm_event(events, &event), 0);
  assert_string_equal(rdma_event_str(event->event), rdma_event_str(type));
  return event;
}

void Exchange::expect(rdma_cm_event_type type) const { rdma_ack_cm_event(take(type)); }

Rig::Rig(const Options& chosen) : options(chosen) {
  param.initiator_depth = param.responder_resources = options.read_depth;
  param.retry_count = 6;
  param.rnr_retry_count = options.rnr_retries;
  assert_int_equal(rdma_create_id(events, &dialler.id, nullptr, RDMA_PS_TCP), 0);
}

void Rig::listen() {
  sockaddr_in address = device_address;
  assert_int_equal(rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&address)), 0);
  assert_int_equal(rdma_listen(listener, 1), 0);
}

void Rig::resolve_address(rdma_cm_event_type outcome, uint16_t port) {
  if (port == 0) listen();
  sockaddr_in address = device_address;
  address.sin_port = port != 0 ? port : rdma_get_src_port(listener);
  assert_int_equal(rdma_resolve_addr(dialler.id, nullptr, reinterpret_cast<sockaddr*>(&address), patience_ms), 0);
  expect(outcome);
}

void Rig::resolve_route(rdma_cm_event_type outcome) {
  assert_int_equal(rdma_resolve_route(dialler.id, patience_ms), 0);
  expect(outcome);
}

void Rig::prepare() {
  resolve_address();
  resolve_route();
  dialler.build(options);
}

void Rig::dial() { assert_int_equal(rdma_connect(dialler.id, &param), 0); }

void Rig::answer() {
  rdma_cm_event* request = take(RDMA_CM_EVENT_CONNECT_REQUEST);
  acceptor.id = request->id;
  rdma_ack_cm_event(request);
  acceptor.build(options);
}

void Rig::accept() {
  assert_int_equal(rdma_accept(acceptor.id, &param), 0);
  expect(RDMA_CM_EVENT_ESTABLISHED);
  expect(RDMA_CM_EVENT_ESTABLISHED);
}

Connected::Connected(const Options& chosen) : Rig(chosen) {
  prepare();
  dial();
  answer();
  accept();
}

}  // namespace strict::test
