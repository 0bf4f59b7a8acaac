// Injected faults, recycled keys and the report.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <utility>

#include "strict/rig.hpp"

namespace strict::test {
namespace {

// A file with a name, which nothing has to remove.
struct Scratch {
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { close(fd); }

  [[nodiscard]] std::string text() const {
    std::array<char, 1024> bytes{};
    assert_true(pread(fd, bytes.data(), bytes.size() - 1, 0) >= 0);
    return bytes.data();
  }

  int fd = memfd_create("scratch", MFD_CLOEXEC);
  std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(fd);
};

// Posts four sends, of which the third is to fail, and returns how many arrived.
int arrivals_around_a_fault(const Rig& rig) {
  const End& end = rig.dialler;
  for (uint32_t i = 1; i <= slots; ++i) assert_int_equal(end.send(i, i == 2 ? signalled : 0, i), 0);
  assert_int_equal(end.completion().wr_id, 2);
  assert_int_equal(end.completion(IBV_WC_RETRY_EXC_ERR).wr_id, 3);
  uint64_t flushed = 0;
  for (uint32_t i = 0; i < slots + 1; ++i) flushed += end.completion(IBV_WC_WR_FLUSH_ERR).wr_id;
  assert_int_equal(flushed, 4 + 100 + 101 + 102 + 103);
  assert_int_equal(stats().injected, 1);

  int arrived = 0;
  for (ibv_wc wc{}; ibv_poll_cq(rig.acceptor.cq, 1, &wc) == 1;) assert_int_equal(wc.byte_len, ++arrived);
  return arrived;
}

void a_queue_pair_fails_after_so_many_sends(void** /*unused*/) {
  layer->fail_queue_pair_after(2);
  assert_int_equal(arrivals_around_a_fault(Connected()), 2);
  Connected next;
  assert_int_equal(next.dialler.send(8, signalled), 0);
  next.dialler.completion();
}

void a_send_arrives_and_its_acknowledgement_is_lost(void** /*unused*/) {
  layer->lose_ack_after(2);
  assert_int_equal(arrivals_around_a_fault(Connected()), 3);
}

void resolutions_fail(void** /*unused*/) {
  layer->fail_resolutions(STRICT_VERBS_ADDRESS, 2);
  layer->fail_resolutions(STRICT_VERBS_ROUTE, 1);
  Rig().resolve_address(RDMA_CM_EVENT_ADDR_ERROR);
  Rig().resolve_address(RDMA_CM_EVENT_ADDR_ERROR);
  Rig rig;
  rig.resolve_address();
  rig.resolve_route(RDMA_CM_EVENT_ROUTE_ERROR);
  Rig().prepare();
  assert_int_equal(stats().injected, 3);
}

void registrations_fail(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  auto registers = [&](size_t length) {
    ibv_mr* mr = ibv_reg_mr(rig.dialler.pd, rig.dialler.memory.data(), length, 0);
    if (mr == nullptr) assert_int_equal(errno, ENOMEM);
    return mr != nullptr && ibv_dereg_mr(mr) == 0;
  };
  layer->fail_registrations(100, 1);
  assert_true(registers(100));
  assert_false(registers(101));
  assert_true(registers(101));
  layer->fail_registrations(0, STRICT_VERBS_FOREVER);
  assert_false(registers(1));
  assert_false(registers(1));
  layer->clear_faults();
  assert_true(registers(1));
}

void fatal_events_fail_their_queue_pairs(void** /*unused*/) {
  for (auto [injected, type] : {std::pair{STRICT_VERBS_QP_FATAL, IBV_EVENT_QP_FATAL},
                                {STRICT_VERBS_QP_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
                                {STRICT_VERBS_QP_REQ_ERR, IBV_EVENT_QP_REQ_ERR}}) {
    Connected rig;
    rig.acceptor.break_queue_pair();
    assert_int_equal(layer->raise_event(injected), 1);
    ibv_async_event event = rig.dialler.take_event(type);
    assert_ptr_equal(event.element.qp, rig.dialler.id->qp);
    ibv_ack_async_event(&event);
    rig.dialler.completion(IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(ibv_get_async_event(rig.dialler.id->verbs, &event), -1);
    assert_int_equal(errno, EAGAIN);
  }
}

void events_reach_queues_and_go_with_them(void** /*unused*/) {
  Rig rig({.shared = true});
  rig.prepare();
  assert_int_equal(layer->raise_event(STRICT_VERBS_CQ_ERR), 1);
  ibv_async_event event = rig.dialler.take_event(IBV_EVENT_CQ_ERR);
  assert_ptr_equal(event.element.cq, rig.dialler.cq);
  ibv_ack_async_event(&event);
  assert_int_equal(layer->raise_event(STRICT_VERBS_SRQ_ERR), 1);
  rig.dialler.skip_event(IBV_EVENT_SRQ_ERR);

  assert_int_equal(layer->raise_event(STRICT_VERBS_SRQ_ERR), 1);
  wait_readable(rig.dialler.id->verbs->async_fd);
  rdma_destroy_qp(rig.dialler.id);
  assert_int_equal(ibv_destroy_srq(std::exchange(rig.dialler.srq, nullptr)), 0);
  assert_int_equal(ibv_get_async_event(rig.dialler.id->verbs, &event), -1);
}

void events_reach_devices(void** /*unused*/) {
  Connected rig;
  for (auto [injected, type] : {std::pair{STRICT_VERBS_PORT_ERR, IBV_EVENT_PORT_ERR},
                                {STRICT_VERBS_PORT_ACTIVE, IBV_EVENT_PORT_ACTIVE},
                                {STRICT_VERBS_GID_CHANGE, IBV_EVENT_GID_CHANGE},
                                {STRICT_VERBS_DEVICE_FATAL, IBV_EVENT_DEVICE_FATAL}}) {
    assert_true(rig.dialler.idle());
    assert_true(layer->raise_event(injected) >= 1);
    rig.dialler.skip_event(type);
  }
  rig.dialler.completion(IBV_WC_WR_FLUSH_ERR);
}

void a_freed_key_is_the_next_one_given_out(void** /*unused*/) {
  const Scratch keys;
  assert_int_equal(layer->recycle_keys(keys.path.c_str()), 0);
  Connected rig;
  End& target = rig.acceptor;
  const End& end = rig.dialler;
  ibv_mr* first = ibv_reg_mr_iova2(target.pd, target.memory.data(), 64, iova, all_access);
  const uint32_t stale = first->rkey;
  assert_int_equal(ibv_dereg_mr(first), 0);
  const AlignedMemory other;
  ibv_mr* second = ibv_reg_mr_iova2(target.pd, other.bytes, 64, iova, all_access);
  assert_int_equal(second->rkey, stale);

  rig.dialler.memory[0] = 'x';
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(1)}, stale), 0);
  end.completion();
  assert_int_equal(target.memory[0], 0);
  assert_int_equal(other.bytes->front(), 'x');
  assert_int_equal(ibv_dereg_mr(second), 0);
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(1)}, stale), 0);
  end.completion(IBV_WC_REM_ACCESS_ERR);
}

void another_process_shares_keys_and_reads_its_environment(void** /*unused*/) {
  const Scratch keys;
  Rig rig;
  rig.listen();
  assert_int_equal(layer->recycle_keys(keys.path.c_str()), 0);

  const std::string port = std::to_string(rdma_get_src_port(rig.listener));
  const pid_t child = fork();
  if (child == 0) {
    setenv("STRICT_VERBS_KEYS", keys.path.c_str(), 1);
    setenv("STRICT_VERBS_MODEL", "irdma", 1);
    setenv("STRICT_VERBS_INLINE", "10", 1);
    execl("/proc/self/exe", "strict.test", port.c_str(), nullptr);
    _exit(127);
  }
  rig.answer();
  assert_int_not_equal(rig.acceptor.mr->rkey, rig.acceptor.mr->lkey);
  rig.param.private_data = &rig.acceptor.mr->rkey;
  rig.param.private_data_len = sizeof(uint32_t);
  assert_int_equal(rdma_accept(rig.acceptor.id, &rig.param), 0);
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_int_equal(rig.acceptor.memory[0], 'y');
}

void a_violation_is_one_line_in_two_places(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  const Scratch report;
  const Scratch errors;
  // From here on this process never writes to the caller's report.
  setenv("STRICT_VERBS_REPORT", report.path.c_str(), 1);
  const int saved = dup(STDERR_FILENO);
  dup2(errors.fd, STDERR_FILENO);
  for (const int muted : {0, 0, 1}) {
    layer->mute(muted);
    rig.dialler.send(8, signalled);
  }
  dup2(saved, STDERR_FILENO);
  close(saved);
  unsetenv("STRICT_VERBS_REPORT");

  std::array<char, 400> last{};
  layer->last_violation(last.data(), last.size());
  const std::string line = std::string(last.data()) + '\n';
  assert_true(line.starts_with("strict-verbs: post-state: "));
  assert_true(report.text() == line + line);
  assert_true(errors.text() == line + line);
  assert_int_equal(layer->violations(rule::post_state), 3);
  layer->reset_violations();
}

}  // namespace

int run_peer(uint16_t port) {
  layer->mute(1);
  Rig rig;
  rig.resolve_address(RDMA_CM_EVENT_ADDR_RESOLVED, port);
  rig.resolve_route();
  End& end = rig.dialler;
  end.build(rig.options);
  ibv_device_attr device{};
  assert_int_equal(ibv_query_device(end.id->verbs, &device), 0);
  assert_int_equal(device.max_srq, 0);
  assert_int_equal(stats().granted_inline, 10);

  rig.dial();
  rdma_cm_event* accepted = rig.take(RDMA_CM_EVENT_ESTABLISHED);
  const uint32_t rkey = *static_cast<const uint32_t*>(accepted->param.conn.private_data);
  rdma_ack_cm_event(accepted);
  end.memory[0] = 'y';
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(1)}, rkey), 0);
  end.completion();
  return layer->violations(nullptr) == 0 ? 0 : 1;
}

std::span<const CMUnitTest> fault_cases() {
  static const CMUnitTest cases[] = {
      STRICT_CASE(a_queue_pair_fails_after_so_many_sends),
      STRICT_CASE(a_send_arrives_and_its_acknowledgement_is_lost),
      STRICT_CASE(resolutions_fail),
      STRICT_CASE(registrations_fail),
      STRICT_CASE(fatal_events_fail_their_queue_pairs),
      STRICT_CASE(events_reach_queues_and_go_with_them),
      STRICT_CASE(events_reach_devices),
      STRICT_CASE(a_freed_key_is_the_next_one_given_out),
      STRICT_CASE(another_process_shares_keys_and_reads_its_environment),
      STRICT_CASE(a_violation_is_one_line_in_two_places),
  };
  return cases;
}

}  // namespace strict::test
