// What a forked child can do with verbs, and with its parent's memory.
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <optional>

#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

SCENARIO(a_child_can_use_verbs_if_its_parent_has_had_no_connection, kVerbsOnly) {
  fi_freeinfo(find_info({}));
  Node idle;
  idle.polled = false;
  Process child([](const Wire& /*wire*/) { Pair().transfer(kLarge); });
  child.join();
}

// Sends to the parent's node with nothing but the link's own refusal to end the wait.
void check_names_the_fork(const Address& name) {
  set("PEER_DEADLINE", "0");
  Node node;
  CHECK_OK(node.sendmsg({.peer = node.insert(name), .context = context(1)}, 0));
  const Completion entry = node.outcome(context(1));
  CHECK_GE(entry.err, 1);
  check_says(cause_of(node, entry), "a fork of one that had used RDMA");
}

SCENARIO(a_child_that_cannot_use_verbs_names_the_fork, kVerbsOnly) {
  Pair pair;
  pair.round_trip();
  Address far = pair.b.name();
  far.v4.sin_addr.s_addr ^= htonl(0x40);  // no packet is sent there
  Process child([&](const Wire& /*wire*/) {
    pair.a.polled = pair.b.polled = false;
    const Warnings warnings;
    fi_info* info = nullptr;
    CHECK_EQ(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &info), -FI_ENODATA);
    check_says(warnings.text(), "a fork of one that had used RDMA");
    set("LINKS", "both");
    check_names_the_fork(far);
  });
  child.join();
  pair.transfer(kLarge);
}

SCENARIO(a_child_names_the_fork_where_another_library_has_opened_the_device, kVerbsOnly | kNoTraffic) {
  Node node;
  const Address name = node.name();
  rdma_free_devices(rdma_get_devices(nullptr));
  Process child([&](const Wire& /*wire*/) {
    node.polled = false;
    check_names_the_fork(name);
  });
  child.join();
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
    pair.a.close_endpoint();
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
