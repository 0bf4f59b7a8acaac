// What fi_getinfo grants with FI_HMEM, descs, dmabufs, and the options that limit how GPU memory is reached.
#include <unistd.h>

#include <utility>

#include "gpu_cases.hpp"

namespace scenarios {
namespace {

constexpr int kBasicBits = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

// The caps and mr_mode of the first entry, or zeros.
std::pair<uint64_t, int> granted(uint64_t caps, int offered) {
  fi_info* hints = fi_allocinfo();
  fi_info* info = nullptr;
  hints->caps = caps;
  hints->domain_attr->mr_mode = offered;
  std::pair<uint64_t, int> answer;
  if (fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, &info) == 0)
    answer = {info->caps, info->domain_attr->mr_mode};
  fi_freeinfo(hints);
  fi_freeinfo(info);
  return answer;
}

bool is_driver_loaded() { return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

SCENARIO(gpu_driver_is_loaded_only_for_hints_that_ask, kGpuOnly | kNoTraffic) {
  CHECK_EQ(granted(0, ~0).first & (FI_HMEM | FI_MSG), FI_MSG);
  CHECK_EQ(granted(FI_RMA, kDescribedMode).second, FI_MR_ALLOCATED);
  { const Node plain({.hmem = false}); }
  const Warnings warnings;
  set("GPU", " Never");
  CHECK_EQ(granted(FI_MSG | FI_HMEM, 0).first, 0);
  check_says(warnings.text(), "while FI_XFER_GPU is never");
  set("GPU", "always");
  CHECK_EQ(granted(FI_MSG, 0).first & FI_HMEM, 0);
  CHECK(!is_driver_loaded());
  CHECK(granted(0, 0).first & FI_HMEM);
  CHECK(is_driver_loaded());
}

SCENARIO(gpu_mode_bits_suit_each_kind_of_program, kGpuOnly | kNoTraffic) {
  CHECK_EQ(granted(FI_RMA | FI_HMEM, kDescribedMode | FI_MR_LOCAL | FI_MR_ENDPOINT).second, kDescribedMode);
  CHECK_EQ(granted(FI_RMA | FI_HMEM, kBasicBits).second, kBasicBits);  // NVSHMEM
  CHECK_EQ(granted(FI_TAGGED | FI_HMEM, FI_MR_HMEM | FI_MR_ALLOCATED).second,
           FI_MR_HMEM | FI_MR_ALLOCATED);                                 // Open MPI
  CHECK_EQ(granted(FI_TAGGED | FI_RMA | FI_HMEM, FI_MR_HMEM).second, 0);  // MPICH
  CHECK(granted(FI_TAGGED | FI_RMA | FI_HMEM, FI_MR_HMEM).first & FI_HMEM);
}

SCENARIO(gpu_driver_that_nobody_has_started_leaves_host_memory_alone, kGpuOnly) {
  Pair pair;
  Buffer source(kLarge, 1, Memory::kHost);
  Buffer target(kLarge, Memory::kHost);
  pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  pair.a.done(source);
  pair.b.done(target);
  target.check_holds(1);
}

SCENARIO(gpu_host_memory_under_mr_hmem_costs_no_driver_call, kGpuOnly) {
  const stand_in::Control& driver = stand_in_driver();
  const Buffer started(1);
  Pair pair(kDescribed);
  driver.forbid_calls(true);
  for (const size_t size : kTierSizes) {
    Buffer source(size, 1, Memory::kHost);
    Buffer target(size, Memory::kHost);
    pair.b.post(target, 1);
    pair.a.send(source, pair.to_b, 1);
    pair.a.done(source);
    pair.b.done(target);
    target.check_holds(1);
  }
  CHECK_EQ(driver.violations(nullptr), 0);
}

// Messages, RMA and atomics with descs, in which a's and b's memory are both a GPU's.
class Described {
 public:
  explicit Described(Pair& pair) : pair_(pair) {}

  void use_all() {
    for (const size_t size : {size_t{1}, size_t{64}, size_t{65}, size_t{3000}, size_t{20000}, kSize}) use(size);
    set_word(near_.data(), 3);
    set_word(far_.data(), 4);
    CHECK_OK(fi_fetch_atomic(pair_.a.ep, near_.data(), 1, desc_, near_.data() + 8, desc_, to_.peer, to_.address,
                             to_.key, FI_UINT64, FI_SUM, context(0)));
    pair_.a.done(context(0));
    CHECK_EQ(word_at(near_.data() + 8), 4);
    CHECK_EQ(word_at(far_.data()), 7);
  }

 private:
  static constexpr size_t kSize = kMiB + 100;

  void use(size_t size) {
    const Note note("size", size);
    fid_ep* const ep = pair_.a.ep;
    near_.refill(size);
    far_.blank();
    CHECK_OK(fi_recv(pair_.b.ep, far_.data(), size, fi_mr_desc(theirs_.mr), FI_ADDR_UNSPEC, context(1)));
    CHECK_OK(fi_send(ep, near_.data(), size, desc_, to_.peer, context(2)));
    pair_.a.done(context(2));
    far_.check_prefix(size, size);
    pair_.b.done(context(1));
    near_.refill(size + 1);
    CHECK_OK(fi_writedata(ep, near_.data(), size, desc_, 9, to_.peer, to_.address, to_.key, context(3)));
    CHECK_EQ(pair_.b.next().data, 9);
    far_.check_prefix(size, size + 1);
    pair_.a.done(context(3));
    near_.blank();
    CHECK_OK(fi_read(ep, near_.data(), size, desc_, to_.peer, to_.address, to_.key, context(4)));
    pair_.a.done(context(4));
    near_.check_prefix(size, size + 1);
  }

  Pair& pair_;
  Buffer near_{kSize};
  Buffer far_{kSize};
  const Region ours_{pair_.a, near_, 0};  // with no local rights, as NIXL registers
  const Region theirs_{pair_.b, far_, 0};
  void* const desc_ = fi_mr_desc(ours_.mr);
  const Remote to_ = theirs_.at(pair_.to_b);
};

SCENARIO(gpu_descs_save_asking_the_driver, kGpuOnly) {
  Pair pair(kDescribed);
  Described memory(pair);
  const stand_in::Control* driver = stand_in::find();
  const uint64_t asked = driver != nullptr ? driver->calls("cuPointerGetAttributes") : 0;
  memory.use_all();
  if (driver != nullptr) CHECK_EQ(driver->calls("cuPointerGetAttributes"), asked);
}

int set_peer_to_peer(fid_ep* ep, int choice) {
  return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &choice, sizeof choice);
}

Options described_with(void (*before_enable)(fid_ep* ep)) {
  Options options = kDescribed;
  options.before_enable = before_enable;
  return options;
}

void forbid_cuda(fid_ep* ep) { CHECK_OK(set_switch(ep, kCudaPermitted, false)); }

void use_with_no_driver_call() {
  const stand_in::Control& driver = stand_in_driver();
  strict().reach_gpus(STRICT_VERBS_DMABUF);
  Pair pair(described_with(forbid_cuda));
  Described memory(pair);
  driver.forbid_calls(true);
  memory.use_all();
  driver.forbid_calls(false);
  CHECK_EQ(driver.violations(nullptr), 0);

  Buffer managed(kSmall, Memory::kManaged);
  const Region region(pair.a, managed, 0);
  CHECK_EQ(fi_send(pair.a.ep, managed.data(), kSmall, fi_mr_desc(region.mr), pair.to_b, nullptr), -FI_EINVAL);
}

SCENARIO(gpu_transfers_call_no_driver_once_that_is_forbidden, kGpuOnly | kVerbsOnly | kNotOnIwarp) {
  use_with_no_driver_call();
}

SCENARIO(gpu_transfers_within_a_host_call_no_driver_either,
         kGpuOnly | kVerbsOnly | kNotOnIwarp | kUncounted | kBothLinks) {
  set("LINKS", "both");
  use_with_no_driver_call();
}

SCENARIO(gpu_options_are_refused_where_they_cannot_be_kept, kGpuOnly | kNoTraffic) {
  if (on_verbs()) strict().reach_gpus(STRICT_VERBS_NO_GPU);
  Options idle = kDescribed;
  idle.enable = false;
  const Node node(idle);
  CHECK_EQ(set_switch(node.ep, kCudaPermitted, false), -FI_EOPNOTSUPP);
  CHECK_EQ(set_peer_to_peer(node.ep, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
  CHECK_EQ(set_peer_to_peer(node.ep, 4), -FI_EINVAL);
  CHECK_OK(set_switch(node.ep, kCudaPermitted, true));
  CHECK_OK(set_peer_to_peer(node.ep, FI_HMEM_P2P_PREFERRED));
  int choice = 0;
  bool permitted = false;
  size_t size = sizeof choice;
  CHECK_OK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &choice, &size));
  CHECK_OK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, kCudaPermitted, &permitted, &size));
  CHECK(choice == FI_HMEM_P2P_PREFERRED && permitted);

  if (on_verbs()) strict().reach_gpus(STRICT_VERBS_DMABUF);
  CHECK_EQ(set_switch(Node({.enable = false}).ep, kCudaPermitted, false), -FI_EOPNOTSUPP);
  CHECK_EQ(set_peer_to_peer(Node(kDescribed).ep, FI_HMEM_P2P_DISABLED), -FI_EOPBADSTATE);
  CHECK_EQ(set_switch(Node({.hmem = false, .enable = false}).ep, kCudaPermitted, false), -FI_ENOPROTOOPT);
}

SCENARIO(gpu_memory_is_only_staged_without_peer_to_peer, kGpuOnly) {
  for (const bool by_option : {true, false}) {
    if (!by_option) CHECK_OK(setenv("FI_HMEM_DISABLE_P2P", "1", 1));
    Pair pair(described_with([](fid_ep* ep) {
      CHECK_OK(set_peer_to_peer(ep, std::getenv("FI_HMEM_DISABLE_P2P") ? FI_HMEM_P2P_PREFERRED : FI_HMEM_P2P_DISABLED));
    }));
    Described(pair).use_all();
    const fi_xfer_counts a = pair.a.counts();
    const fi_xfer_counts b = pair.b.counts();
    CHECK_EQ(a.gpu_direct_bytes + b.gpu_direct_bytes + a.gpu_ipc_bytes + b.gpu_ipc_bytes + a.rma_direct, 0);
    CHECK_EQ(a.gpu_staged_bytes, b.gpu_staged_bytes);
  }
}

SCENARIO(gpu_memory_is_reached_only_by_the_nic_where_peer_to_peer_is_required, kGpuOnly | kVerbsOnly | kNotOnIwarp) {
  const stand_in::Control& driver = stand_in_driver();
  strict().reach_gpus(STRICT_VERBS_DMABUF);
  Pair pair(described_with([](fid_ep* ep) { CHECK_OK(set_peer_to_peer(ep, FI_HMEM_P2P_REQUIRED)); }));
  Described(pair).use_all();
  Buffer managed(kSmall, Memory::kManaged);
  const Region region(pair.a, managed, 0);
  CHECK_OK(fi_send(pair.a.ep, managed.data(), kSmall, fi_mr_desc(region.mr), pair.to_b, context(0)));
  check_says(cause_of(pair.a, pair.a.failed(context(0), FI_EOPNOTSUPP)), "may not stage it");
  CHECK_EQ(driver.calls("cuMemcpyAsync"), 0);
}

SCENARIO(gpu_region_comes_from_the_applications_dmabuf, kGpuOnly | kOneSided) {
  constexpr size_t kOffset = 64 * kKiB + 24;
  Pair pair(kDescribed);
  Buffer behind(2 * kMiB);
  const Dmabuf dmabuf{export_dmabuf(behind.data(), behind.size()), kOffset, kLarge, behind.data()};
  const iovec unused{};
  fi_mr_attr attributes = attributes_of(unused, kRemoteAccess);
  attributes.mr_iov = reinterpret_cast<const iovec*>(&dmabuf);
  fid_mr* mr = nullptr;
  CHECK_OK(fi_mr_regattr(pair.b.domain, &attributes, kByDmabuf | FI_HMEM_DEVICE_ONLY, &mr));
  close(dmabuf.fd);
  Buffer source(kLarge, 1, Memory::kHost);
  start_write(pair.a, source, {pair.to_b, reinterpret_cast<uintptr_t>(behind.data()) + kOffset, fi_mr_key(mr)});
  pair.a.done(source);
  check_blank(behind.data(), kOffset);
  check_pattern(behind.data() + kOffset, kLarge, 1);
  CHECK_EQ(pair.a.counts().rma_direct, nic_reaches_gpu() ? 1 : 0);
  if (const stand_in::Control* driver = stand_in::find()) CHECK_EQ(driver->calls("cuMemGetHandleForAddressRange"), 0);
  CHECK_OK(fi_close(&mr->fid));
}

SCENARIO(gpu_region_without_mr_allocated_follows_its_address, kGpuOnly | kOneSided) {
  stand_in_driver();
  Pair pair({.caps = kOneSidedCaps, .tx_flags = FI_DELIVERY_COMPLETE, .mr_mode = 0});
  uint8_t* const first = allocate_on_gpu(Memory::kGpu, kLarge);
  const Region region(pair.b, {first, kLarge}, 1);
  Buffer source(kLarge, 2, Memory::kHost);
  write_and_wait(pair.a, kLarge, region.at(pair.to_b), 1);
  free_on_gpu(first);
  start_write(pair.a, source, region.at(pair.to_b));
  pair.a.failed(source.data(), FI_EIO);
  CHECK(allocate_on_gpu(Memory::kGpu, kLarge) == first);
  const Region ordered(pair.b, {first, kLarge}, 2);  // only so that the new allocation has SYNC_MEMOPS
  start_write(pair.a, source, region.at(pair.to_b));
  pair.a.done(source);
  check_pattern(first, kLarge, 2);
}

}  // namespace
}  // namespace scenarios
