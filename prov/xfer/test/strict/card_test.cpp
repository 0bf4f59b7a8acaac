// What particular cards and their firmware do: region addresses, relaxed ordering, speeds, slow and failing calls.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <string>
#include <thread>

#include "strict/rig.hpp"

namespace strict::test {
namespace {

using namespace std::chrono_literals;

const char* name_of(const End& end) { return ibv_get_device_name(end.id->verbs->device); }

// 0, or the errno.
int try_to_register(const End& end, size_t length, unsigned access, uint64_t address = iova) {
  ibv_mr* mr = ibv_reg_mr_iova2(end.pd, end.memory.data(), length, address, access);
  return mr != nullptr ? ibv_dereg_mr(mr) : errno;
}

void a_region_keeps_the_low_bits_of_its_address(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  assert_int_equal(try_to_register(rig.dialler, 64, 0, iova + (1ULL << 31)), 0);
  assert_quiet();
  for (const unsigned bit : {12, 21, 30}) {
    assert_int_equal(try_to_register(rig.dialler, 64, 0, iova + (1ULL << bit)), 0);
    assert_fired(rule::region_address);
  }
}

void gpu_memory_is_kept_from_the_cpu(void** /*unused*/) {
  const Connected rig;
  const End& end = rig.dialler;
  const int dmabuf = memfd_create("dmabuf", 0);
  constexpr uint64_t kAddress = 1ULL << 50;
  assert_int_equal(ftruncate(dmabuf, 8192), 0);
  assert_null(ibv_reg_dmabuf_mr(end.pd, 0, 4096, kAddress, dmabuf, all_access));
  layer->reach_gpus(STRICT_VERBS_DMABUF);
  assert_null(ibv_reg_dmabuf_mr(end.pd, 8, 4096, kAddress, dmabuf, all_access));
  assert_fired(rule::dmabuf_address);
  ibv_mr* mr = ibv_reg_dmabuf_mr(end.pd, 0, 4096, kAddress, dmabuf, all_access);
  assert_non_null(mr);
  const auto request = [&](ibv_wr_opcode opcode, uint32_t length) {
    assert_int_equal(end.rdma(opcode, {{kAddress, length, mr->lkey}}, rig.acceptor.mr->rkey), 0);
    end.completion();
  };
  request(IBV_WR_RDMA_WRITE, 8);
  request(IBV_WR_RDMA_READ, 65);
  assert_quiet();
  // The rig moves the address of inline data from its own iova to its memory.
  const uint64_t unmoved = kAddress + iova - reinterpret_cast<uintptr_t>(end.memory.data());
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {{unmoved, 8, mr->lkey}}, 0, signalled | IBV_SEND_INLINE), EFAULT);
  assert_fired(rule::gpu_inline);
  request(IBV_WR_RDMA_READ, 64);
  assert_fired(rule::gpu_scatter);
  layer->reach_gpus(STRICT_VERBS_NO_GPU);
  ibv_dereg_mr(mr);
  close(dmabuf);
}

void firmware_may_require_relaxed_ordering(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  const End& end = rig.dialler;
  assert_int_equal(try_to_register(end, 64, IBV_ACCESS_RELAXED_ORDERING), 0);
  layer->require_relaxed_ordering();
  layer->clear_faults();
  assert_int_equal(try_to_register(end, 64, all_access), EOPNOTSUPP);
  assert_null(ibv_reg_mr(end.pd, end.memory.data(), 64, IBV_ACCESS_LOCAL_WRITE));
  assert_int_equal(errno, EOPNOTSUPP);
  ibv_mr* mr = ibv_reg_mr(end.pd, end.memory.data(), 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
  assert_non_null(mr);
  ibv_dereg_mr(mr);
  assert_int_equal(stats().registrations, 3);
  assert_int_equal(stats().relaxed_registrations, 2);
}

void a_write_is_held_back_until_a_send_or_a_read(void** /*unused*/) {
  for (const bool reads : {false, true}) {
    Connected rig;
    const End& end = rig.dialler;
    const auto& target = rig.acceptor.memory;
    const uint32_t rkey = rig.acceptor.mr->rkey;
    const auto write = [&](char value, size_t offset) {
      end.memory[0] = value;
      assert_int_equal(
          end.rdma(IBV_WR_RDMA_WRITE, {end.sge(1)}, rkey, signalled | (reads ? IBV_SEND_INLINE : 0), offset), 0);
      assert_int_equal(end.completion().opcode, IBV_WC_RDMA_WRITE);
    };
    layer->reset_stats();
    layer->hold_back_write();
    assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {}, 0, 0), 0);
    assert_int_equal(stats().injected, 0);
    write('a', 10);
    write('b', 10);
    write('c', 11);
    assert_int_equal(target[10], 'b');
    assert_int_equal(target[11], 'c');

    assert_int_equal(reads ? end.rdma(IBV_WR_RDMA_READ, {end.sge(1, 64)}, rkey, signalled, 10) : end.send(8, signalled),
                     0);
    end.completion();
    assert_int_equal(target[10], 'a');
    if (reads) assert_int_equal(end.memory[64], 'a');
    assert_true(end.idle());
    assert_int_equal(stats().injected, 1);
    assert_int_equal(stats().writes, 4);
    assert_int_equal(stats().registrations, 0);
  }
}

// Soft-RoCE rounds a queue of 7 to no more, and nothing completes behind a send that finds no receive.
void a_held_write_takes_no_slot_of_the_program(void** /*unused*/) {
  constexpr uint32_t depth = 7;
  Connected rig({.receives = 1, .sends = depth});
  const End& end = rig.dialler;
  assert_int_equal(end.send(8, signalled), 0);
  end.completion();
  assert_int_equal(end.send(8, 0), 0);
  end.memory[100] = 'a';
  layer->hold_back_write();
  assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {end.sge(1, 100)}, rig.acceptor.mr->rkey, 0), 0);
  for (uint32_t i = 3; i < depth; ++i) assert_int_equal(end.rdma(IBV_WR_RDMA_WRITE, {}, 0, 0), 0);
  assert_int_equal(end.rdma(IBV_WR_RDMA_READ, {end.sge(1, 64)}, rig.acceptor.mr->rkey), 0);
  assert_int_equal(rig.acceptor.receive(), 0);
  end.completion();
  assert_int_equal(end.memory[64], 'a');
}

void large_registrations_are_slow_and_stop_nothing_else(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  layer->slow_registrations(100, 200);
  const auto began = std::chrono::steady_clock::now();
  assert_int_equal(try_to_register(rig.dialler, 101, 0), 0);
  assert_true(std::chrono::steady_clock::now() - began >= 200ms);

  layer->slow_registrations(100, 3'600'000);
  std::atomic<int> result{-1};
  std::thread slow([&] { result = try_to_register(rig.dialler, 101, 0); });
  while (stats().injected < 2 && result == -1) std::this_thread::sleep_for(1ms);
  const int small = try_to_register(rig.dialler, 100, 0);
  const int meanwhile = result;
  layer->clear_faults();
  slow.join();
  assert_int_equal(small, 0);
  assert_int_equal(meanwhile, -1);
  assert_int_equal(result, 0);
  assert_int_equal(stats().injected, 2);
}

void holdings_and_their_peaks_are_counted(void** /*unused*/) {
  const strict_verbs_stats before = stats();
  {
    Connected rig({.shared = true});
    assert_int_equal(try_to_register(rig.dialler, 64, 0), 0);
    assert_int_equal(stats().largest_registration, rig.dialler.memory.size());
    assert_int_equal(stats().pinned_bytes, before.pinned_bytes + 2 * rig.dialler.memory.size());
    assert_int_equal(stats().completion_queues_live, before.completion_queues_live + 2);
    assert_int_equal(stats().shared_receives_live, before.shared_receives_live + 2 * slots);
    assert_true(rig.dialler.idle() && rig.acceptor.idle());
    assert_int_equal(stats().polls, 2);
    assert_int_equal(rig.dialler.send(8, signalled), 0);
    rig.acceptor.completion();
    assert_int_equal(stats().shared_receives_live, before.shared_receives_live + 2 * slots - 1);
    layer->reset_stats();
    assert_int_equal(stats().largest_registration, 0);
  }
  assert_int_equal(stats().most_queue_pairs_live, before.queue_pairs_live + 2);
  assert_int_equal(stats().pinned_bytes, before.pinned_bytes);
  assert_int_equal(stats().completion_queues_live, before.completion_queues_live);
  assert_int_equal(stats().shared_receives_live, before.shared_receives_live);
  layer->reset_stats();
  assert_int_equal(stats().most_queue_pairs_live, before.queue_pairs_live);
}

std::pair<int, int> width_and_speed(ibv_context* context) {
  ibv_port_attr port{};
  assert_int_equal(ibv_query_port(context, 1, &port), 0);
  return {port.active_width, port.active_speed};
}

void a_device_has_the_speed_that_it_is_given(void** /*unused*/) {
  Rig rig;
  rig.resolve_address();
  const End& end = rig.dialler;
  const auto own = width_and_speed(end.id->verbs);
  assert_int_equal(layer->set_speed("another", 400), 0);
  assert_int_equal(layer->set_speed(name_of(end), 7), -1);
  assert_true(width_and_speed(end.id->verbs) == own);
  assert_int_equal(layer->set_speed(name_of(end), 200), 0);
  assert_true(width_and_speed(end.id->verbs) == std::pair(2, 64));
  assert_int_equal(layer->set_speed(name_of(end), 0), 0);
  assert_true(width_and_speed(end.id->verbs) == own);
}

void a_call_fails_on_one_device(void** /*unused*/) {
  Rig rig;
  rig.prepare();
  const End& end = rig.dialler;
  ibv_context* context = end.id->verbs;
  const auto check = [&](const char* call, auto make, auto destroy) {
    assert_int_equal(layer->fail_call("another", call, EPERM, STRICT_VERBS_FOREVER), 0);
    assert_int_equal(layer->fail_call(name_of(end), call, EIO, 1), 0);
    assert_null(make());
    assert_int_equal(errno, EIO);
    auto* made = make();
    assert_non_null(made);
    assert_int_equal(destroy(made), 0);
  };
  ibv_qp_init_attr attr = end.queue_pair_attr(0);
  check(
      "ibv_open_device", [&] { return ibv_open_device(context->device); }, ibv_close_device);
  check(
      "ibv_alloc_pd", [&] { return ibv_alloc_pd(context); }, ibv_dealloc_pd);
  check(
      "ibv_reg_mr", [&] { return ibv_reg_mr(end.pd, end.memory.data(), 64, 0); }, ibv_dereg_mr);
  check(
      "ibv_create_comp_channel", [&] { return ibv_create_comp_channel(context); }, ibv_destroy_comp_channel);
  check(
      "ibv_create_cq", [&] { return ibv_create_cq(context, 1, nullptr, nullptr, 0); }, ibv_destroy_cq);
  check(
      "ibv_create_qp", [&] { return ibv_create_qp(end.pd, &attr); }, ibv_destroy_qp);
  assert_int_equal(stats().injected, 6);
  assert_int_equal(layer->fail_call(name_of(end), "ibv_fork_init", EIO, 1), -1);
}

void cards_are_described_by_the_environment(void** /*unused*/) {
  Rig rig;
  rig.resolve_address();
  const std::string device = name_of(rig.dialler);
  const pid_t child = fork();
  if (child == 0) {
    setenv("STRICT_VERBS_SPEEDS", ("another:10," + device + ":400").c_str(), 1);
    setenv("STRICT_VERBS_FAIL", ("another:ibv_alloc_pd:EIO," + device + ":ibv_create_cq:EACCES").c_str(), 1);
    setenv("STRICT_VERBS_RELAXED", "1", 1);
    execl("/proc/self/exe", "strict.test", "card", nullptr);
    _exit(127);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

}  // namespace

int run_on_described_card() {
  Rig rig;
  rig.resolve_address();
  End& end = rig.dialler;
  assert_true(width_and_speed(end.id->verbs) == std::pair(2, 128));
  assert_null(ibv_create_cq(end.id->verbs, 1, nullptr, nullptr, 0));
  assert_int_equal(errno, EACCES);
  assert_non_null(end.pd = ibv_alloc_pd(end.id->verbs));
  assert_int_equal(try_to_register(end, 64, 0), EOPNOTSUPP);
  return layer->violations(nullptr) == 0 ? 0 : 1;
}

std::span<const CMUnitTest> card_cases() {
  static const CMUnitTest cases[] = {
      STRICT_CASE(a_region_keeps_the_low_bits_of_its_address),
      STRICT_CASE(firmware_may_require_relaxed_ordering),
      STRICT_CASE(gpu_memory_is_kept_from_the_cpu),
      STRICT_CASE(a_write_is_held_back_until_a_send_or_a_read),
      STRICT_CASE(a_held_write_takes_no_slot_of_the_program),
      STRICT_CASE(large_registrations_are_slow_and_stop_nothing_else),
      STRICT_CASE(holdings_and_their_peaks_are_counted),
      STRICT_CASE(a_device_has_the_speed_that_it_is_given),
      STRICT_CASE(a_call_fails_on_one_device),
      STRICT_CASE(cards_are_described_by_the_environment),
  };
  return cases;
}

}  // namespace strict::test
