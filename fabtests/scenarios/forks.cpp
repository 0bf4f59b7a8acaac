// What a forked child can do with verbs, and with its parent's memory.
#include <rdma/rdma_cma.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <unistd.h>

#include <optional>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

// libfabric 1.17 does this in the first fi_getinfo, for its own verbs provider. The runner keeps it from that.
void open_devices_in_librdmacm() { rdma_free_devices(rdma_get_devices(nullptr)); }

SCENARIO(a_child_can_use_verbs_after_its_parents_fi_getinfo, kVerbsOnly) {
  open_devices_in_librdmacm();
  fi_freeinfo(find_info({}));
  Process([](const Wire& /*wire*/) { Pair().transfer(kLarge); }).join();
}

SCENARIO(a_child_that_cannot_use_verbs_names_the_fork, kVerbsOnly | kNoTraffic) {
  forbid_ioctl(RDMA_VERBS_IOCTL);  // as on a kernel that takes verbs commands only by write()
  open_devices_in_librdmacm();
  fi_freeinfo(find_info({}));
  Process([](const Wire& /*wire*/) {
    const Warnings warnings;
    fi_info* info = nullptr;
    CHECK_EQ(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &info), -FI_ENODATA);
    check_says(warnings.text(), "this process is a fork");
  }).join();
}

// With libibverbs' protection on, as RDMAV_FORK_SAFE=1 turns it on.
void fork_after_a_transfer(bool with_region) {
  CHECK_OK(ibv_fork_init());
  Pair pair(kOneSidedOptions);
  Buffer source(kLarge, 1);
  Buffer target(kLarge);
  pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  pair.b.done(target);
  pair.a.done(source);
  CHECK_EQ(pair.b.counts().direct_bytes, kLarge);
  Buffer window(kLarge);
  std::optional<Region> region;
  if (with_region) write_and_wait(pair.a, kLarge, region.emplace(pair.b, window, 1).at(pair.to_b), 1);
  Process child([&](const Wire& /*wire*/) {
    source.check_holds(1);
    target.check_holds(1);
    if (with_region) window.check_holds(1);
    // It needs the heap pages of the parent's objects.
    region.reset();
    CHECK_OK(fi_close(&pair.a.ep->fid));
    _exit(0);
  });
  child.join();
  pair.transfer(kLarge);
}

SCENARIO(a_child_has_its_heap_under_fork_protection, kVerbsOnly) { fork_after_a_transfer(true); }

SCENARIO(a_child_has_its_heap_where_the_kernel_needs_fork_protection, kVerbsOnly) {
  strict().deny_copy_on_fork();
  fork_after_a_transfer(false);
}

}  // namespace
}  // namespace scenarios
