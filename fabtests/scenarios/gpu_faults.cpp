// A GPU that stalls or fails, connections that fail under it, and bad input.
#include <atomic>
#include <optional>
#include <thread>

#include "gpu_cases.hpp"

namespace scenarios {
namespace {

constexpr Options kThreaded = {.caps = kOneSidedCaps, .tx_flags = FI_DELIVERY_COMPLETE, .threading = FI_THREAD_SAFE};

void send_host_memory(Node& from, fi_addr_t address, Node& to) {
  Buffer source(kLarge, 9, Memory::kHost);
  Buffer target(kLarge, Memory::kHost);
  to.post(target, 9);
  from.send(source, address, 9);
  to.done(target);
  from.done(source);
  target.check_holds(9);
}

SCENARIO(gpu_that_stalls_completes_nothing_and_stops_nobody_else, kGpuOnly) {
  const stand_in::Control& driver = stand_in_driver();
  Pair pair(kThreaded);
  Node third(kThreaded);
  const fi_addr_t to_third = pair.a.insert(third.name());
  const fi_addr_t to_b = third.insert(pair.b.name());
  Buffer source(kSmall, 1, Memory::kHost);
  Buffer written(kSmall, 1, Memory::kHost);
  Buffer injected(kSmall, 2);
  Buffer target(kSmall);
  Buffer behind(kSmall, Memory::kManaged);
  const Region region(pair.b, behind, 1);
  pair.round_trip();

  driver.hold_copies(true);
  pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  CHECK_OK(writemsg(pair.a, written, region.at(pair.to_b), FI_COMPLETION | FI_REMOTE_CQ_DATA, 5));
  std::atomic<bool> has_injected{false};
  std::thread injector([&] {
    pair.a.inject(injected, pair.to_b, 2);
    has_injected = true;
  });
  send_host_memory(pair.a, to_third, third);
  send_host_memory(third, to_b, pair.b);
  pair.a.check_quiet();
  pair.b.check_quiet();
  CHECK(!has_injected);

  driver.hold_copies(false);
  pair.a.done(source);
  target.check_holds(1);
  pair.a.done(written);
  behind.check_holds(1);
  pair.b.done(target);
  CHECK_EQ(pair.b.next().data, 5);
  injector.join();
  pair.b.receive_and_check(kSmall, 2);
}

SCENARIO(gpu_copies_end_before_their_region_or_endpoint_closes, kGpuOnly) {
  const stand_in::Control& driver = stand_in_driver();
  for (const bool closes_region : {true, false}) {
    Pair pair(kThreaded);
    Buffer source(kSmall, 1, Memory::kHost);
    Buffer behind(kSmall, Memory::kManaged);
    std::optional<Region> region(std::in_place, pair.b, behind, 1);
    pair.round_trip();
    driver.hold_copies(true);
    const uint64_t copies = driver.calls("cuMemcpyAsync");
    start_write(pair.a, source, region->at(pair.to_b));
    POLL_UNTIL(driver.calls("cuMemcpyAsync") != copies);
    std::atomic<bool> has_closed{false};
    std::thread closer([&] {
      closes_region ? region.reset() : pair.b.close_endpoint();
      has_closed = true;
    });
    sleep_ms(100);
    CHECK(!has_closed);
    driver.hold_copies(false);
    closer.join();
    behind.check_holds(1);
    pair.a.outcome(source.data());
  }
}

SCENARIO(gpu_message_outlives_the_close_of_its_sender, kGpuOnly) {
  const stand_in::Control& driver = stand_in_driver();
  Pair pair;
  Buffer source(kSmall, 1, Memory::kHost);
  Buffer target(kSmall);
  pair.round_trip();
  driver.hold_copies(true);
  pair.b.post(target, 1, pair.to_a);
  pair.a.inject(source, pair.to_b, 1);
  pair.a.close_endpoint();
  poll_for(100);
  pair.b.check_quiet();
  driver.hold_copies(false);
  pair.b.done(target);
  target.check_holds(1);
}

SCENARIO(gpu_send_is_not_cancelled_while_its_buffer_is_being_read, kGpuOnly) {
  const stand_in::Control& driver = stand_in_driver();
  Pair pair;
  Buffer source(kSmall, 1);
  pair.round_trip();
  driver.hold_copies(true);
  pair.a.send(source, pair.to_b, 1);
  CHECK_OK(fi_cancel(&pair.a.ep->fid, source.data()));
  pair.a.check_quiet();
  driver.hold_copies(false);
  pair.b.receive_and_check(kSmall, 1);
  pair.a.done(source);
}

SCENARIO(gpu_that_is_reset_is_used_afresh_and_leaves_nothing_to_destroy, kGpuOnly) {
  const stand_in::Control& driver = stand_in_driver();
  Pair pair;
  for (int life = 0; life < 2; ++life) {
    pair.transfer(kSmall);
    driver.reset_contexts();
  }
}

SCENARIO(gpu_region_that_has_been_freed_fails_its_accesses, kGpuOnly | kOneSided) {
  stand_in_driver();
  Options options = kOneSidedOptions;
  options.mr_mode = 0;
  Pair pair(options);
  Buffer local(kSmall, 1, Memory::kHost);
  std::optional<Buffer> behind(std::in_place, kSmall);
  const Region region(pair.b, *behind, 1);
  behind.reset();
  start_write(pair.a, local, region.at(pair.to_b));
  check_says(cause_of(pair.a, pair.a.failed(local.data(), FI_EIO)), "cuMemcpyHtoDAsync");
  start_read(pair.a, local, region.at(pair.to_b));
  check_says(cause_of(pair.a, pair.a.failed(local.data(), FI_EIO)), "cuMemcpyDtoHAsync");
}

SCENARIO(gpu_writes_stay_ahead_of_cq_data_once_a_handle_has_been_refused, kGpuOnly | kShmOnly | kOneSided) {
  const stand_in::Control& driver = stand_in_driver();
  Pair pair(kOneSidedOptions);
  Buffer behind(kLarge);
  const Region region(pair.b, behind, 1);
  const Remote remote = region.at(pair.to_b);
  driver.fail_call("cuMemcpyAsync", 0, 1);
  write_and_wait(pair.a, kLarge, remote, 1);
  Buffer source(kLarge, 2);
  Buffer signal(1, 2, Memory::kHost);
  start_write(pair.a, source, remote);
  CHECK_OK(writemsg(pair.a, signal, remote, FI_COMPLETION | FI_REMOTE_CQ_DATA, 5));
  CHECK_EQ(pair.b.next().data, 5);
  behind.check_holds(2);
  pair.a.drain(2);
}

// A copy's name also says its direction.
void check_failed(Node& node, const void* operation, const std::string& call) {
  check_says(cause_of(node, node.failed(operation, FI_EIO)),
             (call == "cuMemcpyAsync" ? "Async" : call) + ": CUDA_ERROR_UNKNOWN");
}

// Managed memory is staged on every link.
SCENARIO(gpu_call_that_fails_fails_one_message, kGpuOnly) {
  const stand_in::Control& driver = stand_in_driver();
  Pair pair;
  Buffer on_gpu(kManyChunks, 1, Memory::kManaged);
  Buffer on_host(kManyChunks, 1, Memory::kHost);
  for (const char* call : {"cuMemHostRegister", "cuStreamCreate", "cuEventCreate", "cuMemcpyAsync", "cuEventQuery"}) {
    const Note note(call);
    driver.fail_call(call, 0, 1);
    pair.a.send({on_gpu.data(), kSmall}, pair.to_b, 1);
    check_failed(pair.a, on_gpu.data(), call);
  }
  driver.fail_call("cuMemcpyAsync", 0, 1);
  CHECK_EQ(fi_tinject(pair.a.ep, on_gpu.data(), kSmall, pair.to_b, 1), -FI_EIO);
  driver.fail_call("cuPointerGetAttributes", 0, 1);
  CHECK_EQ(fi_trecv(pair.a.ep, on_gpu.data(), kSmall, nullptr, pair.to_b, 1, 0, nullptr), -FI_EIO);
  CHECK_EQ(pair.b.counts().messages_received, 0);

  driver.fail_call("cuMemcpyAsync", 2, 1);
  pair.b.post(on_host, 1);
  pair.a.send(on_gpu, pair.to_b, 1);
  check_failed(pair.a, on_gpu.data(), "cuMemcpyAsync");
  check_says(cause_of(pair.b, pair.b.failed(on_host.data(), FI_EIO)), "has withdrawn its message");

  for (const size_t size : {kSmall, kManyChunks}) {
    driver.fail_call("cuMemcpyAsync", 0, 1);
    pair.a.post(on_gpu, 1);
    pair.b.send({on_host.data(), size}, pair.to_a, 1);
    check_failed(pair.a, on_gpu.data(), "cuMemcpyAsync");
    pair.b.done(on_host);
  }
  pair.transfer(kManyChunks);
  CHECK_EQ(pair.a.counts().peer_failures + pair.b.counts().peer_failures, 0);
}

SCENARIO(gpu_call_that_fails_fails_one_read_write_or_atomic, kGpuOnly | kOneSided) {
  const stand_in::Control& driver = stand_in_driver();
  Pair pair(kOneSidedOptions);
  for (const bool fails_here : {true, false}) {
    const Note note("fails here", fails_here ? 1 : 0);
    Buffer local(kManyChunks, 1, fails_here ? Memory::kManaged : Memory::kHost);
    Buffer behind(kManyChunks, 1, fails_here ? Memory::kHost : Memory::kManaged);
    const Region region(pair.b, behind, fails_here ? 1 : 2);
    const Remote remote = region.at(pair.to_b);
    driver.fail_call("cuMemcpyAsync", 2, 1);
    CHECK_OK(writemsg(pair.a, local, remote, FI_COMPLETION | FI_REMOTE_CQ_DATA));
    check_failed(pair.a, local.data(), "cuMemcpyAsync");
    driver.fail_call("cuMemcpyAsync", 2, 1);
    start_read(pair.a, local, remote);
    check_failed(pair.a, local.data(), "cuMemcpyAsync");
    driver.fail_call("cuMemcpyAsync", 0, 1);
    start_fetch_add(pair.a, reinterpret_cast<uint64_t*>(local.data()), remote);
    check_failed(pair.a, local.data(), "cuMemcpyAsync");
    write_and_wait(pair.a, kLarge, remote, 3);
    read_and_check(pair.a, kLarge, remote, 3);
  }
  CHECK_EQ(pair.a.counts().peer_failures + pair.b.counts().peer_failures, 0);
}

SCENARIO(gpu_memory_is_staged_where_a_handle_does_not_open, kGpuOnly | kShmOnly) {
  const stand_in::Control& driver = stand_in_driver();
  Process sender([](const Wire& wire) {
    Node node(kOneSidedOptions);
    const fi_addr_t peer = wire.meet(node);
    for (const uint64_t seed : {1, 2}) node.send_and_wait(kManyChunks, peer, seed);
    write_and_wait(node, kLarge, {peer, 0, 1}, 3);
    read_and_check(node, kLarge, {peer, 0, 1}, 3);
    wire.signal();
  });
  driver.fail_call("cuIpcOpenMemHandle", 0, UINT64_MAX);
  const Warnings warnings;
  Node node(kOneSidedOptions);
  Buffer behind(kLarge);
  const Region region(node, behind, 1);
  sender.meet(node);
  for (const uint64_t seed : {1, 2}) node.receive_and_check(kManyChunks, seed);
  sender.await();
  sender.join();
  CHECK_EQ(node.counts().gpu_ipc_bytes, 0);
  CHECK_EQ(driver.calls("cuIpcOpenMemHandle"), 1);
  CHECK_EQ(occurrences(warnings.text(), "no IPC"), 1);
}

SCENARIO(gpu_offer_of_a_sender_that_has_closed_is_not_received, kGpuOnly | kShmOnly) {
  const stand_in::Control& driver = stand_in_driver();
  Pair pair;
  Buffer source(kLarge, 1);
  Buffer target(kLarge);
  pair.round_trip();
  driver.hold_copies(true);
  const uint64_t copies = driver.calls("cuMemcpyAsync");
  pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  POLL_UNTIL(driver.calls("cuMemcpyAsync") != copies);
  pair.a.close_endpoint();
  source.refill(2);
  pair.b.check_quiet();
  driver.hold_copies(false);
  CHECK(pair.b.outcome(target.data()).err != 0);
}

SCENARIO(gpu_traffic_survives_failing_queue_pairs, kGpuOnly | kVerbsOnly) {
  constexpr size_t kSize = 2 * kMiB + 100;
  Pair pair(kOneSidedOptions);
  Buffer total(8);
  set_word(total.data(), 0);
  const Region counter(pair.b, total, 100);
  pair.round_trip();
  for (uint64_t round = 0; round < 10; ++round) {
    const Note note("round", round);
    const Memory kind = round % 2 == 0 ? Memory::kGpu : Memory::kManaged;
    Buffer source(kSize, round, kind);
    Buffer small(kSmall, round, kind);
    Buffer written(kSize, round, kind);
    Buffer target(kSize, kind);
    Buffer small_target(kSmall, kind);
    Buffer behind(kSize, kind);
    const Region region(pair.b, behind, round);
    const uint64_t struck = strict_stats().injected;
    (round % 3 == 0 ? strict().lose_ack_after : strict().fail_queue_pair_after)(round / 2);
    uint64_t fetched = 0;
    pair.b.post(target, 1);
    pair.b.post(small_target, 2);
    pair.a.send(source, pair.to_b, 1);
    start_write(pair.a, written, region.at(pair.to_b));
    pair.a.send(small, pair.to_b, 2);
    start_fetch_add(pair.a, &fetched, counter.at(pair.to_b));
    pair.a.drain(4);
    pair.b.drain(2);
    CHECK_EQ(fetched, round);
    for (const Buffer* buffer : {&target, &small_target, &behind}) buffer->check_holds(round);
    CHECK(strict_stats().injected != struck);
  }
  CHECK_GE(pair.a.counts().reconnects, 5);
}

SCENARIO(gpu_bad_input_is_refused_with_its_cause, kGpuOnly) {
  const Warnings warnings;
  Pair pair(kOneSidedOptions);
  const Node plain({.caps = kOneSidedCaps, .hmem = false});
  Buffer on_gpu(kLarge);
  Buffer on_host(kLarge, Memory::kHost);
  fid_mr* mr = nullptr;
  const auto refusal = [&](const Node& node, const iovec& piece, fi_hmem_iface iface, uint64_t flags = 0) {
    const fi_mr_attr attributes = attributes_of(piece, kRemoteAccess, iface);
    return -fi_mr_regattr(node.domain, &attributes, flags, &mr);
  };
  CHECK_EQ(refusal(pair.a, {on_gpu.data(), kLarge}, FI_HMEM_ROCR), FI_ENOSYS);
  check_says(warnings.text(), "no other vendor's memory");
  CHECK_EQ(refusal(plain, {on_gpu.data(), kLarge}, FI_HMEM_CUDA), FI_ENOSYS);
  check_says(warnings.text(), "the domain has no FI_HMEM");
  CHECK_EQ(refusal(pair.a, {on_host.data(), kLarge}, FI_HMEM_CUDA), FI_EINVAL);
  check_says(warnings.text(), "does not know the address as GPU memory");
  CHECK_EQ(refusal(pair.a, {on_gpu.data() + 1, kGiB}, FI_HMEM_CUDA), FI_EFAULT);
  check_says(warnings.text(), "go beyond their GPU allocation");
  CHECK_EQ(fi_tsend(pair.a.ep, on_gpu.data() + 1, kGiB, nullptr, pair.to_b, 1, nullptr), -FI_EFAULT);
  CHECK_EQ(fi_trecv(pair.a.ep, on_gpu.data() + 1, kGiB, nullptr, pair.to_b, 1, 0, nullptr), -FI_EFAULT);
  CHECK_EQ(fi_read(pair.a.ep, on_gpu.data(), kGiB, nullptr, pair.to_b, 0, 1, nullptr), -FI_EFAULT);

  const std::array<iovec, 2> mixed{{{on_gpu.data(), kLarge}, {on_host.data(), kLarge}}};
  CHECK_EQ(fi_mr_regv(pair.a.domain, mixed.data(), 2, kRemoteAccess, 0, 1, 0, &mr, nullptr), -FI_EINVAL);
  const Dmabuf closed{-1, 0, kLarge, on_gpu.data()};
  fi_mr_attr attributes = attributes_of(mixed[0], kRemoteAccess);
  attributes.mr_iov = reinterpret_cast<const iovec*>(&closed);
  CHECK_EQ(fi_mr_regattr(pair.a.domain, &attributes, kByDmabuf, &mr), -FI_EBADF);
  fid_ep* ep = nullptr;
  CHECK_EQ(fi_endpoint(plain.domain, pair.a.info, &ep, nullptr), -FI_EINVAL);
  pair.transfer(kLarge);
}

SCENARIO(gpu_desc_that_is_stale_or_wrong_does_no_harm, kGpuOnly) {
  Pair pair(kDescribed);
  Buffer other(kLarge);
  const Region open(pair.a, other, 0);
  void* const stale = fi_mr_desc(Region(pair.a, other, 0).mr);
  for (void* desc : {stale, fi_mr_desc(open.mr), context(uint64_t{1} << 50)}) {
    for (const Memory kind : {Memory::kHost, Memory::kGpu}) {
      Buffer source(kLarge, 1, kind);
      Buffer target(kLarge, Memory::kHost);
      pair.b.post(target, 1);
      CHECK_OK(fi_tsend(pair.a.ep, source.data(), kLarge, desc, pair.to_b, 1, source.data()));
      pair.a.done(source);
      pair.b.done(target);
      target.check_holds(1);
    }
  }
}

}  // namespace
}  // namespace scenarios
