// What real NICs and hosts make of a registration: its ordering, its slowness and its failure.
#include <sys/syscall.h>

#include "fixture/host.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

void use_until_direct(Node& node, Remote remote) {
  for (Deadline deadline("a write by the NIC"); node.counts().rma_direct == 0; deadline.pause())
    write_and_wait(node, kSmall, remote, 1);
}

SCENARIO(pins_suit_firmware_that_demands_relaxed_ordering, kVerbsOnly) {
  strict().require_relaxed_ordering();
  Pair pair(kOneSidedOptions);
  for (const size_t size : kTierSizes) pair.transfer(size);
  Buffer window(kLarge);
  const Region region(pair.b, window, 1);
  write_and_wait(pair.a, kLarge, region.at(pair.to_b), 1);
  read_and_check(pair.a, kLarge, region.at(pair.to_b), 1);
  CHECK_EQ(pair.a.counts().rma_direct, 2);
  CHECK_EQ(pair.a.counts().pin_failures + pair.b.counts().pin_failures, 0);
}

SCENARIO(pins_of_regions_keep_their_order_if_the_setting_asks, kVerbsOnly | kOneSided) {
  set("RELAXED_ORDERING", "no");
  Pair pair(kOneSidedOptions);
  pair.round_trip();
  Buffer window(kSmall);
  const Region region(pair.b, window, 1);
  strict().reset_stats();
  use_until_direct(pair.a, region.at(pair.to_b));
  CHECK_EQ(strict_stats().registrations - strict_stats().relaxed_registrations, 1);
}

SCENARIO(pins_with_relaxed_ordering_keep_fences_and_cq_data_exact, kVerbsOnly | kOneSided) {
  set("RAILS", "1");
  Pair pair({.caps = kOneSidedCaps});
  Buffer window(2 * kLarge);
  const Region region(pair.b, window, 1);
  const Remote remote = region.at(pair.to_b);
  // The first fence has the lookup behind it, and the later ones only the write.
  for (uint64_t round = 1; round <= 3; ++round) {
    Buffer data(kLarge, round);
    Buffer flag(8, round);
    strict().hold_back_write();
    start_write(pair.a, data, remote);
    CHECK_OK(writemsg(pair.a, flag, remote + kLarge, FI_FENCE));
    POLL_UNTIL(std::equal(flag.data(), flag.data() + 8, window.data() + kLarge));
    check_pattern(window.data(), kLarge, round);
    pair.a.drain(2);
  }
  Buffer data(kLarge, 4);
  strict().hold_back_write();
  CHECK_OK(writemsg(pair.a, data, remote, FI_REMOTE_CQ_DATA, 7));
  CHECK_EQ(pair.b.next().data, 7);
  check_pattern(window.data(), kLarge, 4);
  pair.a.done(data);
  CHECK_EQ(strict_stats().injected, 4);
}

SCENARIO(pins_of_a_large_region_stop_nobody, kVerbsOnly) {
  constexpr size_t kSize = 80 * kMiB;
  Pair pair(kOneSidedOptions);
  const Pages window(kSize);
  const Region region(pair.b, window, 1);
  strict().slow_registrations(kSize / 2, 3 * patience_ms());
  write_and_wait(pair.a, kLarge, region.at(pair.to_b), 1);
  check_pattern(window.data(), kLarge, 1);
  POLL_UNTIL(strict_stats().injected == 1);
  Node third;
  transfer(third, third.insert(pair.b.name()), pair.b, kLarge, 1);
  CHECK_EQ(pair.a.counts().rma_direct, 0);
  strict().clear_faults();
  use_until_direct(pair.a, region.at(pair.to_b));
  CHECK_EQ(pair.a.counts().lookups, 1);
}

SCENARIO(pins_under_way_end_with_their_region, kVerbsOnly | kOneSided) {
  constexpr size_t kSize = 80 * kMiB;
  Pair pair(kOneSidedOptions);
  const Pages window(kSize);
  strict().slow_registrations(kSize / 2, 500);
  {
    const Region region(pair.b, window, 1);
    write_and_wait(pair.a, kSmall, region.at(pair.to_b), 1);
    POLL_UNTIL(strict_stats().injected == 1);
  }
  CHECK_LE(strict_stats().pinned_bytes, kSize / 2);
}

SCENARIO(pins_that_have_failed_are_tried_again, kVerbsOnly | kOneSided) {
  Pair pair(kOneSidedOptions);
  const Pages window(4 * kMiB);
  const Region region(pair.b, window, 1);
  strict().fail_registrations(3 * kMiB, STRICT_VERBS_FOREVER);
  write_and_wait(pair.a, kSmall, region.at(pair.to_b), 1);
  CHECK_EQ(pair.a.counts().rma_served, 1);
  strict().clear_faults();
  use_until_direct(pair.a, region.at(pair.to_b));
}

// Each step has a doorbell of its own, so the NIC moves it while the next is pinned.
SCENARIO(pins_without_a_cache_go_in_steps, kVerbsOnly | kOneSided) {
  forbid_system_call(SYS_userfaultfd);
  set("RAILS", "1");
  constexpr size_t kSize = 4 * kMiB;
  Pair pair(kOneSidedOptions);
  Buffer window(kSize);
  const Region region(pair.b, window, 1);
  write_and_wait(pair.a, kLarge, region.at(pair.to_b), 1);
  strict().reset_stats();
  write_and_wait(pair.a, kSize, region.at(pair.to_b), 2);
  window.check_holds(2);
  read_and_check(pair.a, kSize, region.at(pair.to_b), 2);
  CHECK_LE(strict_stats().largest_registration, kSize / 8);
  CHECK_GE(strict_stats().doorbells, 16);
}

}  // namespace
}  // namespace scenarios
