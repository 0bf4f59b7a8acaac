// The limits of the NICs, and the rules of posting and of memory.
#include <sys/resource.h>

#include <utility>

#include "strict/rig.hpp"

namespace strict::test {
namespace {

constexpr unsigned inlined = IBV_SEND_INLINE | IBV_SEND_SIGNALED;

void nics_report_and_impose_their_limits(void** /*unused*/) {
  assert_int_equal(layer->set_model("no such NIC"), -1);
  Rig rig;
  rig.prepare();
  struct Expected {
    const char* name;
    uint32_t max_inline;
    int read_sges;
    bool shared_and_atomic;
  };
  for (auto model : {Expected{"mlx5", 512, 30, true}, {"irdma", 48, 1, false}, {"bnxt_re", 96, 6, true}}) {
    assert_int_equal(layer->set_model(model.name), 0);
    ibv_device_attr device{};
    ibv_device_attr_ex extended{};
    assert_int_equal(ibv_query_device(rig.dialler.id->verbs, &device), 0);
    assert_int_equal(ibv_query_device_ex(rig.dialler.id->verbs, nullptr, &extended), 0);
    assert_int_equal(device.max_sge_rd, model.read_sges);
    assert_int_equal(extended.orig_attr.max_sge_rd, model.read_sges);
    assert_int_equal(device.max_srq > 0, model.shared_and_atomic);
    assert_int_equal(device.atomic_cap != IBV_ATOMIC_NONE, model.shared_and_atomic);

    ibv_srq_init_attr shared{nullptr, {slots, 1, 0}};
    ibv_srq* srq = ibv_create_srq(rig.dialler.pd, &shared);
    assert_int_equal(srq != nullptr, model.shared_and_atomic);
    if (srq != nullptr) ibv_destroy_srq(srq);

    ibv_qp_init_attr attr = rig.dialler.queue_pair_attr(model.max_inline + 1);
    assert_null(ibv_create_qp(rig.dialler.pd, &attr));
    attr = rig.dialler.queue_pair_attr(model.max_inline);
    ibv_qp* qp = ibv_create_qp(rig.dialler.pd, &attr);
    assert_non_null(qp);
    assert_int_equal(attr.cap.max_inline_data, model.max_inline);
    assert_int_equal(attr.cap.max_send_wr, slots);
    ibv_destroy_qp(qp);
  }
}

void inline_data_fits_what_was_granted(void** /*unused*/) {
  layer->clamp_inline(20);
  Connected rig;
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  assert_int_equal(ibv_query_qp(rig.dialler.id->qp, &attr, IBV_QP_CAP, &init), 0);
  assert_int_equal(attr.cap.max_inline_data, 20);
  assert_int_equal(rig.dialler.send(20, inlined), 0);
  assert_int_equal(rig.acceptor.completion().byte_len, 20);
  assert_quiet();
  assert_int_equal(rig.dialler.send(21, inlined), ENOMEM);
  assert_fired(rule::inline_size);
  assert_int_equal(rig.dialler.rdma(IBV_WR_RDMA_READ, {rig.dialler.sge(8)}, rig.acceptor.mr->rkey, inlined), EINVAL);
  assert_fired(rule::inline_opcode);
}

void requests_are_counted(void** /*unused*/) {
  const strict_verbs_stats before = stats();
  {
    Connected rig;
    const End& end = rig.dialler;
    assert_int_equal(end.send(30, IBV_SEND_INLINE), 0);
    assert_int_equal(end.send(48, 0), 0);
    assert_int_equal(end.send(49, signalled), 0);
    end.completion();
    assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {}, 0, 0), 0);
    assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(8)}, rig.acceptor.mr->rkey, 0), 0);
    assert_int_equal(end.rdma(IBV_WR_RDMA_READ, {end.sge(8, 64)}, rig.acceptor.mr->rkey), 0);
    end.completion();
    const strict_verbs_stats now = stats();
    const strict_verbs_stats expected{.sends = 3,
                                      .inline_sends = 1,
                                      .missed_inline = 1,
                                      .largest_inline = 30,
                                      .reads = 1,
                                      .writes = 2,
                                      .empty_writes = 1,
                                      .signalled = 2,
                                      .doorbells = 6,
                                      .receives = 2 * slots,
                                      .registrations = 2,
                                      .queue_pairs = 2,
                                      .notifies = 0,
                                      .injected = 0,
                                      .relaxed_registrations = 0,
                                      .largest_registration = end.memory.size(),
                                      .polls = now.polls,  // as many as the waits took
                                      .most_queue_pairs_live = before.queue_pairs_live + 2,
                                      .registrations_live = before.registrations_live + 2,
                                      .queue_pairs_live = before.queue_pairs_live + 2,
                                      .shared_queues_live = before.shared_queues_live,
                                      .completion_queues_live = before.completion_queues_live + 2,
                                      .shared_receives_live = before.shared_receives_live,
                                      .pinned_bytes = before.pinned_bytes + 2 * end.memory.size(),
                                      .granted_inline = 48};
    assert_memory_equal(&now, &expected, sizeof now);
  }
  assert_int_equal(stats().registrations_live, before.registrations_live);
  assert_int_equal(stats().queue_pairs_live, before.queue_pairs_live);
}

void only_polling_frees_send_slots(void** /*unused*/) {
  Connected rig;
  for (uint32_t i = 1; i <= slots; ++i) assert_int_equal(rig.dialler.send(8, i == slots ? signalled : 0, i), 0);
  for (uint32_t i = 0; i < slots; ++i) assert_int_equal(rig.acceptor.completion().wr_id, 100 + i);
  assert_quiet();
  assert_int_equal(rig.dialler.send(8, signalled), ENOMEM);
  assert_fired(rule::send_queue_full);
  assert_int_equal(rig.dialler.completion().wr_id, slots);
  for (uint32_t i = 1; i < slots; ++i) assert_int_equal(rig.dialler.rdma(IBV_WR_RDMA_WRITE, {}, 0, 0), 0);
  assert_quiet();
  assert_int_equal(rig.dialler.rdma(IBV_WR_RDMA_WRITE, {}, 0, 0), 0);
  assert_fired(rule::unsignalled_full);
}

void a_chain_stops_at_its_first_bad_request(void** /*unused*/) {
  Connected rig;
  std::array<ibv_send_wr, slots + 2> chain{};
  for (size_t i = 0; i < chain.size(); ++i) {
    chain[i].wr_id = i;
    chain[i].opcode = IBV_WR_RDMA_WRITE;
    chain[i].send_flags = signalled;
    if (i > 0) chain[i - 1].next = &chain[i];
  }
  ibv_send_wr* bad = nullptr;
  assert_int_equal(ibv_post_send(rig.dialler.id->qp, chain.data(), &bad), ENOMEM);
  assert_ptr_equal(bad, &chain[slots]);
  assert_fired(rule::send_queue_full);
  for (uint32_t i = 0; i < slots; ++i) assert_int_equal(rig.dialler.completion().wr_id, i);
}

void receive_queues_are_exact(void** /*unused*/) {
  for (const bool shared : {false, true}) {
    Connected rig({.shared = shared});
    assert_int_equal(rig.acceptor.receive(), ENOMEM);
    assert_fired(rule::recv_queue_full);
    assert_int_equal(rig.dialler.send(8, signalled), 0);
    assert_int_equal(rig.acceptor.completion().wr_id, 100);
    assert_int_equal(rig.acceptor.receive(), 0);
    assert_quiet();
  }
}

void no_send_before_the_connection(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  assert_int_equal(rig.dialler.send(8, signalled), EINVAL);
  assert_fired(rule::post_state);
}

void lists_have_limits(void** /*unused*/) {
  layer->set_model("irdma");
  Connected rig;
  const End& end = rig.dialler;
  const uint32_t rkey = rig.acceptor.mr->rkey;
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(8), end.sge(8)}, rkey), 0);
  end.completion();
  assert_int_equal(end.rdma(IBV_WR_RDMA_READ, {end.sge(8)}, rkey), 0);
  end.completion();
  assert_quiet();
  assert_int_equal(end.rdma(IBV_WR_RDMA_READ, {end.sge(8), end.sge(8, 8)}, rkey), EINVAL);
  assert_fired(rule::read_sge_count);
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(8), end.sge(8), end.sge(8)}, rkey), EINVAL);
  assert_fired(rule::sge_count);
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(8), end.sge(0)}, rkey), 0);
  assert_fired(rule::empty_sge);

  ibv_port_attr port{};
  assert_int_equal(ibv_query_port(end.id->verbs, 1, &port), 0);
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(port.max_msg_sz), end.sge(1)}, rkey), EINVAL);
  assert_fired(rule::message_size);
}

int fetch_add(const Rig& rig, uint32_t length, size_t offset) {
  ibv_send_wr wr{};
  wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
  wr.send_flags = signalled;
  wr.wr.atomic = {iova + offset, 1, 0, rig.acceptor.mr->rkey};
  return rig.dialler.post(wr, {rig.dialler.sge(length)});
}

void atomics_are_aligned_words_on_nics_that_have_them(void** /*unused*/) {
  Connected rig;
  assert_int_equal(fetch_add(rig, 8, 0), 0);
  rig.dialler.completion();
  assert_quiet();
  assert_int_equal(fetch_add(rig, 16, 0), EINVAL);
  assert_fired(rule::atomic);
  assert_int_equal(fetch_add(rig, 8, 4), EINVAL);
  assert_fired(rule::atomic);
  layer->set_model("irdma");
  assert_int_equal(fetch_add(Connected(), 8, 0), EINVAL);
  assert_fired(rule::atomic);
}

void what_depends_on_a_read_is_fenced(void** /*unused*/) {
  Connected rig;
  const End& end = rig.dialler;
  const uint32_t rkey = rig.acceptor.mr->rkey;
  auto read_then_write = [&](size_t source, size_t target, unsigned flags) {
    assert_int_equal(end.rdma(IBV_WR_RDMA_READ, {end.sge(64)}, rkey, 0), 0);
    assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(8, source)}, rkey, signalled | flags, target), 0);
    end.completion();
  };
  read_then_write(64, 64, 0);
  read_then_write(60, 60, IBV_SEND_FENCE);
  assert_quiet();
  read_then_write(64, 60, 0);
  assert_fired(rule::fence);
  read_then_write(60, 64, 0);
  assert_fired(rule::fence);
}

void a_source_is_constant_until_retired(void** /*unused*/) {
  Connected rig;
  End& end = rig.dialler;
  assert_int_equal(end.send(8, inlined), 0);
  ++end.memory[0];
  end.completion();
  assert_int_equal(end.send(2000, signalled), 0);
  ++end.memory[2000];
  end.completion();
  assert_quiet();
  assert_int_equal(end.send(2000, 0), 0);
  ++end.memory[1999];
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {}, 0), 0);
  end.completion();
  assert_fired(rule::buffer_changed);
}

void buffers_stay_registered_until_retired(void** /*unused*/) {
  Connected rig;
  End& end = rig.dialler;
  for (const bool retired : {true, false}) {
    ibv_mr* mr = ibv_reg_mr_iova2(end.pd, end.memory.data(), 64, iova, 0);
    assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {{iova, 64, mr->lkey}}, rig.acceptor.mr->rkey), 0);
    if (retired) end.completion();
    assert_quiet();
    assert_int_equal(ibv_dereg_mr(mr), 0);
  }
  assert_fired(rule::buffer_deregistered);
  assert_int_equal(ibv_dereg_mr(std::exchange(rig.acceptor.mr, nullptr)), 0);
  assert_fired(rule::buffer_deregistered);
}

void local_keys_cover_the_access(void** /*unused*/) {
  Connected rig;
  End& end = rig.dialler;
  ibv_mr* read_only = ibv_reg_mr_iova2(end.pd, end.memory.data(), 64, iova, 0);
  assert_int_equal(rig.acceptor.send(8, 0), 0);
  assert_int_equal(rig.acceptor.send(8, 0), 0);
  assert_int_equal(rig.acceptor.send(8, 0), 0);
  for (ibv_sge wrong : {rig.acceptor.sge(8), end.sge(8, end.memory.size() - 7), ibv_sge{iova, 8, read_only->lkey}}) {
    end.completion();
    ibv_recv_wr wr{0, nullptr, &wrong, 1};
    ibv_recv_wr* bad = nullptr;
    assert_int_equal(ibv_post_recv(end.id->qp, &wr, &bad), 0);
    assert_fired(rule::local_key);
  }
  ibv_dereg_mr(read_only);
  assert_null(ibv_reg_mr(end.pd, end.memory.data(), 64, IBV_ACCESS_REMOTE_WRITE));
  assert_fired(rule::access_flags);
}

void the_limit_on_locked_memory_binds_root(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  std::vector<char> memory(1 << 20);
  rlimit saved{};
  getrlimit(RLIMIT_MEMLOCK, &saved);
  const rlimit tight{memory.size() * 3 / 2, saved.rlim_max};
  assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &tight), 0);
  ibv_mr* first = ibv_reg_mr(rig.dialler.pd, memory.data(), memory.size(), 0);
  const ibv_mr* second = ibv_reg_mr(rig.dialler.pd, memory.data(), memory.size(), 0);
  setrlimit(RLIMIT_MEMLOCK, &saved);
  assert_non_null(first);
  assert_null(second);
  ibv_dereg_mr(first);
}

}  // namespace

std::span<const CMUnitTest> posting_cases() {
  static const CMUnitTest cases[] = {
      STRICT_CASE(nics_report_and_impose_their_limits),
      STRICT_CASE(inline_data_fits_what_was_granted),
      STRICT_CASE(requests_are_counted),
      STRICT_CASE(only_polling_frees_send_slots),
      STRICT_CASE(a_chain_stops_at_its_first_bad_request),
      STRICT_CASE(receive_queues_are_exact),
      STRICT_CASE(no_send_before_the_connection),
      STRICT_CASE(lists_have_limits),
      STRICT_CASE(atomics_are_aligned_words_on_nics_that_have_them),
      STRICT_CASE(what_depends_on_a_read_is_fenced),
      STRICT_CASE(a_source_is_constant_until_retired),
      STRICT_CASE(buffers_stay_registered_until_retired),
      STRICT_CASE(local_keys_cover_the_access),
      STRICT_CASE(the_limit_on_locked_memory_binds_root),
  };
  return cases;
}

}  // namespace strict::test
