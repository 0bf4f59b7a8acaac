// The rules of completions, events and connections.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#include <utility>

#include "strict/rig.hpp"

namespace strict::test {
namespace {

int set_option(rdma_cm_id* id, int name, uint8_t value) {
  return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

void set_rnr_timer(const End& end, uint8_t timer) {
  ibv_qp_attr attr{};
  attr.min_rnr_timer = timer;
  assert_int_equal(ibv_modify_qp(end.id->qp, &attr, IBV_QP_MIN_RNR_TIMER), 0);
}

void a_completion_queue_has_room_for_every_request(void** /*unused*/) {
  for (const bool shared : {false, true}) {
    Connected rig({.cq_size = slots + 2, .shared = shared});
    assert_int_equal(rig.dialler.cq->cqe, slots + 2);
    assert_int_equal(rig.dialler.send(8, 0), 0);
    assert_int_equal(rig.dialler.send(8, signalled), 0);
    rig.dialler.completion();
    assert_int_equal(rig.dialler.send(8, 0), 0);
    assert_int_equal(rig.dialler.send(8, 0), 0);
    assert_quiet();
    assert_int_equal(rig.dialler.rdma(IBV_WR_RDMA_WRITE, {}, 0, 0), 0);
    assert_fired(rule::cq_overrun);
  }
}

void undefined_fields_are_poisoned(void** /*unused*/) {
  Connected rig;
  assert_int_equal(rig.dialler.send(8, signalled), 0);
  assert_int_not_equal(rig.dialler.completion().byte_len, 8);
  assert_int_equal(rig.acceptor.completion().wc_flags & IBV_WC_GRH, 0);
  rig.dialler.break_queue_pair();
  for (uint32_t i = 0; i < slots; ++i) {
    const ibv_wc wc = rig.dialler.completion(IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(wc.wr_id, 100 + i);
    assert_int_equal(wc.qp_num, rig.dialler.id->qp->qp_num);
    assert_true(wc.opcode != IBV_WC_SEND && (wc.opcode & IBV_WC_RECV) == 0 && wc.byte_len > 4096);
  }
  assert_int_equal(rig.dialler.rdma(IBV_WR_RDMA_WRITE, {}, 0), 0);
  assert_true((rig.dialler.completion(IBV_WC_WR_FLUSH_ERR).opcode & IBV_WC_RECV) != 0);
}

void a_queue_pair_on_a_shared_queue_is_drained(void** /*unused*/) {
  enum class Care : uint8_t { none, marker_alone, event_alone, event_and_poll, event_and_marker };
  for (const Care care :
       {Care::none, Care::marker_alone, Care::event_alone, Care::event_and_poll, Care::event_and_marker}) {
    Connected rig({.receives = 1, .shared = true});
    const End& end = rig.acceptor;
    if (care != Care::none) end.break_queue_pair();
    if (care >= Care::event_alone) end.skip_event(IBV_EVENT_QP_LAST_WQE_REACHED);
    if (care == Care::event_and_poll) assert_true(end.idle());
    if (care == Care::marker_alone || care == Care::event_and_marker) {
      assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {}, 0), 0);
      end.completion(IBV_WC_WR_FLUSH_ERR);
    }
    rdma_destroy_qp(end.id);
    assert_quiet();
    assert_int_equal(end.receive(), 0);
    if (care < Care::event_and_poll) assert_fired(rule::srq_drain);
    assert_quiet();
  }
}

void completions_vanish_with_their_queue_pair(void** /*unused*/) {
  Connected rig({.shared = true});
  assert_int_equal(ibv_req_notify_cq(rig.acceptor.cq, 0), 0);
  assert_int_equal(rig.dialler.send(8, signalled), 0);
  wait_readable(rig.acceptor.channel->fd);
  rdma_destroy_qp(rig.acceptor.id);
  assert_true(rig.acceptor.idle());
}

void arm_poll_wait_and_acknowledge(void** /*unused*/) {
  Connected rig;
  End& end = rig.acceptor;
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  for (const bool polls : {true, false}) {
    assert_int_equal(ibv_req_notify_cq(end.cq, 0), 0);
    if (polls) assert_true(end.idle());
    assert_int_equal(rig.dialler.send(8, signalled), 0);
    assert_int_equal(ibv_get_cq_event(end.channel, &cq, &context), 0);
    end.completion();
    if (polls) assert_quiet();
  }
  assert_fired(rule::poll_after_arm);

  rdma_destroy_qp(end.id);
  ibv_ack_cq_events(cq, 1);
  assert_int_equal(ibv_destroy_cq(cq), EBUSY);
  assert_fired(rule::event_ack);
  ibv_ack_cq_events(cq, 2);
  assert_fired(rule::event_ack);
  assert_int_equal(ibv_destroy_cq(std::exchange(end.cq, nullptr)), 0);
}

void asynchronous_events_are_acknowledged(void** /*unused*/) {
  Connected rig({.shared = true});
  rig.dialler.break_queue_pair();
  ibv_async_event event = rig.dialler.take_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  assert_int_equal(ibv_destroy_qp(rig.dialler.id->qp), EBUSY);
  assert_fired(rule::event_ack);
  ibv_ack_async_event(&event);
  assert_quiet();
  ibv_ack_async_event(&event);
  assert_fired(rule::event_ack);
}

void destroying_may_wait_for_another_thread(void** /*unused*/) {
  Connected rig({.shared = true});
  rig.dialler.break_queue_pair();
  ibv_async_event event = rig.dialler.take_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  std::thread destroyer([&] { rdma_destroy_qp(rig.dialler.id); });
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  ibv_ack_async_event(&event);
  destroyer.join();
}

void an_id_goes_after_its_events_and_its_queue_pair(void** /*unused*/) {
  Rig rig;
  rig.resolve_address();
  assert_int_equal(rdma_resolve_route(rig.dialler.id, 2000), 0);
  rdma_cm_event* event = rig.take(RDMA_CM_EVENT_ROUTE_RESOLVED);
  assert_int_equal(rdma_destroy_id(rig.dialler.id), -1);
  assert_fired(rule::event_ack);
  rdma_ack_cm_event(event);

  rig.dialler.build(rig.options);
  ibv_qp* qp = rig.dialler.id->qp;
  assert_int_equal(rdma_destroy_id(std::exchange(rig.dialler.id, nullptr)), 0);
  assert_fired(rule::id_before_qp);
  ibv_destroy_qp(qp);
}

void private_data_has_limits(void** /*unused*/) {
  const std::array<char, 255> data{};
  Rig rig;
  rig.prepare();
  rig.param.private_data = data.data();
  rig.param.private_data_len = 57;
  assert_int_equal(rdma_connect(rig.dialler.id, &rig.param), -1);
  assert_fired(rule::private_data);
  rig.param.private_data_len = 56;
  rig.dial();
  rig.answer();
  assert_int_equal(rdma_reject(rig.acceptor.id, data.data(), 149), -1);
  assert_fired(rule::private_data);
  rig.param.private_data_len = 197;
  assert_int_equal(rdma_accept(rig.acceptor.id, &rig.param), -1);
  assert_fired(rule::private_data);
  rig.param.private_data_len = 196;
  rig.accept();
}

void read_depths_agree(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  rig.param.initiator_depth = 17;
  assert_int_equal(rdma_connect(rig.dialler.id, &rig.param), -1);
  assert_fired(rule::read_depth);
  rig.param.initiator_depth = 16;
  rig.param.responder_resources = 2;
  rig.dial();
  rig.answer();
  rig.param.initiator_depth = 3;
  assert_int_equal(rdma_accept(rig.acceptor.id, &rig.param), -1);
  assert_fired(rule::read_depth);
  rig.param.initiator_depth = 2;
  rig.accept();

  Connected shallow({.read_depth = 0});
  assert_int_equal(shallow.dialler.rdma(IBV_WR_RDMA_READ, {shallow.dialler.sge(8)}, shallow.acceptor.mr->rkey), EINVAL);
  assert_fired(rule::read_depth);
}

void receives_come_first(void** /*unused*/) {
  Rig rig({.receives = 0, .rnr_retries = 0});
  rig.prepare();
  rig.dial();
  assert_fired(rule::receives_first);
  rig.answer();
  rig.accept();
  assert_fired(rule::receives_first);
  set_rnr_timer(rig.acceptor, 1);
  assert_int_equal(rig.dialler.send(8, signalled), 0);
  rig.dialler.completion(IBV_WC_RNR_RETRY_EXC_ERR);
  assert_fired(rule::receiver_not_ready);
}

void a_busy_connection_sets_its_rnr_timer(void** /*unused*/) {
  for (const bool sets : {true, false}) {
    Connected rig;
    if (sets) set_rnr_timer(rig.acceptor, 12);
    for (int i = 0; i < 64; ++i) {
      assert_int_equal(rig.dialler.send(8, signalled), 0);
      rig.dialler.completion();
      assert_int_equal(rig.acceptor.receive(rig.acceptor.completion().wr_id), 0);
    }
    assert_quiet();
  }
  assert_fired(rule::rnr_timer);
}

void options_are_recorded_and_come_before_the_route(void** /*unused*/) {
  Rig rig;
  assert_int_equal(set_option(rig.listener, RDMA_OPTION_ID_TOS, 32), 0);
  assert_int_equal(set_option(rig.dialler.id, RDMA_OPTION_ID_TOS, 104), 0);
  assert_int_equal(set_option(rig.dialler.id, RDMA_OPTION_ID_ACK_TIMEOUT, 14), 0);
  rig.prepare();
  rig.dial();
  rig.answer();
  assert_int_equal(set_option(rig.acceptor.id, RDMA_OPTION_ID_ACK_TIMEOUT, 19), 0);
  rig.accept();
  set_rnr_timer(rig.dialler, 12);
  assert_quiet();

  auto seen = [](strict_verbs_side side) {
    strict_verbs_connection is{};
    assert_int_equal(layer->connection(side, &is), 0);
    return std::array{is.tos,       is.ack_timeout, is.retry_count,        is.rnr_retry_count,
                      is.rnr_timer, is.applied_tos, is.applied_ack_timeout};
  };
  assert_true((seen(STRICT_VERBS_DIALLING) == std::array{104, 14, 6, 7, 12, 104, 14}));
  assert_true((seen(STRICT_VERBS_ACCEPTING) == std::array{32, 19, 6, 7, -1, 104, 19}));

  assert_int_equal(set_option(rig.dialler.id, RDMA_OPTION_ID_ACK_TIMEOUT, 14), 0);
  assert_fired(rule::late_option);
}

void an_early_message_is_passed_on(void** /*unused*/) {
  for (const bool notifies : {true, false}) {
    Rig rig;
    rig.prepare();
    rig.dial();
    rig.answer();
    assert_int_equal(rdma_accept(rig.acceptor.id, &rig.param), 0);
    assert_int_equal(layer->raise_event(STRICT_VERBS_COMM_EST), 1);
    rig.acceptor.skip_event(IBV_EVENT_COMM_EST);
    if (notifies) assert_int_equal(rdma_notify(rig.acceptor.id, IBV_EVENT_COMM_EST), 0);
    assert_quiet();
  }
  assert_fired(rule::notify);
  assert_int_equal(stats().notifies, 1);
}

void a_child_leaves_its_parent_alone(void** /*unused*/) {
  Connected rig;
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = rig.dialler.send(8, signalled) == EPERM && ibv_destroy_qp(rig.dialler.id->qp) == EPERM;
    _exit(refused && layer->violations(rule::forked_child) == 2 ? 0 : 1);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_int_equal(rig.dialler.send(8, signalled), 0);
  rig.dialler.completion();
}

}  // namespace

std::span<const CMUnitTest> lifetime_cases() {
  static const CMUnitTest cases[] = {
      STRICT_CASE(a_completion_queue_has_room_for_every_request),
      STRICT_CASE(undefined_fields_are_poisoned),
      STRICT_CASE(a_queue_pair_on_a_shared_queue_is_drained),
      STRICT_CASE(completions_vanish_with_their_queue_pair),
      STRICT_CASE(arm_poll_wait_and_acknowledge),
      STRICT_CASE(asynchronous_events_are_acknowledged),
      STRICT_CASE(destroying_may_wait_for_another_thread),
      STRICT_CASE(an_id_goes_after_its_events_and_its_queue_pair),
      STRICT_CASE(private_data_has_limits),
      STRICT_CASE(read_depths_agree),
      STRICT_CASE(receives_come_first),
      STRICT_CASE(a_busy_connection_sets_its_rnr_timer),
      STRICT_CASE(options_are_recorded_and_come_before_the_route),
      STRICT_CASE(an_early_message_is_passed_on),
      STRICT_CASE(a_child_leaves_its_parent_alone),
  };
  return cases;
}

}  // namespace strict::test
