// Keys are resolved through a cached directory: a miss is refreshed once, and only a second miss fails and dumps.
#include <arpa/inet.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <optional>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

// What an endpoint's directory counts have gained since this was made.
class Gains {
 public:
  explicit Gains(const Node& node) : node_(node), before_(node.counts()) {}

  void check(int64_t refreshes, int64_t dumps, Here here = Here()) const {
    const fi_xfer_counts now = node_.counts();
    check_equal(static_cast<int64_t>(now.refreshes - before_.refreshes), refreshes, "the number of refreshes", here);
    check_equal(static_cast<int64_t>(now.dumps - before_.dumps), dumps, "the number of dumps", here);
  }
  [[nodiscard]] uint64_t lookups() const { return node_.counts().lookups - before_.lookups; }

 private:
  const Node& node_;
  fi_xfer_counts before_;
};

// Whether `number` is there, in either base.
bool mentions(const std::string& text, uint64_t number) {
  std::array<char, 24> hex{};
  std::snprintf(hex.data(), hex.size(), "0x%llx", static_cast<unsigned long long>(number));
  return contains(text, hex.data()) || contains(text, std::to_string(number));
}

SCENARIO(directory_hits_cost_no_round_trip, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  Buffer window(kSmall);
  const Region region(pair.b, window, 1);
  const Gains cold(pair.a);
  write_and_wait(pair.a, kSmall, region.at(pair.to_b), 0);
  cold.check(1, 0);

  const Gains warm(pair.a);
  for (uint64_t i = 0; i < 500; ++i) {
    write_and_wait(pair.a, kSmall, region.at(pair.to_b), i);
    read_and_check(pair.a, kSmall, region.at(pair.to_b), i);
  }
  warm.check(0, 0);
  CHECK_EQ(warm.lookups(), 0);
}

SCENARIO(directory_misses_share_one_fetch_and_keep_their_order, kOneSided) {
  set("PROGRESS_THREAD", "0");
  Pair pair(kOneSidedOptions);
  pair.round_trip();
  uint64_t counter = 0;
  const Region region(pair.b, {reinterpret_cast<uint8_t*>(&counter), sizeof counter}, 1);
  const Gains gains(pair.a);
  std::array<uint64_t, 50> found{};
  for (uint64_t& result : found) start_fetch_add(pair.a, &result, region.at(pair.to_b));
  Buffer last(sizeof counter);
  CHECK_OK(readmsg(pair.a, last, region.at(pair.to_b), FI_FENCE));
  pair.a.drain(found.size() + 1);
  for (size_t i = 0; i < found.size(); ++i) CHECK_EQ(found[i], i);
  CHECK_EQ(last.data()[0], found.size());
  gains.check(1, 0);
  CHECK_EQ(gains.lookups(), 1);
}

SCENARIO(directory_learns_a_new_region_in_silence, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  std::array<Buffer, 2> windows = {Buffer(kSmall), Buffer(kSmall)};
  const Region first(pair.b, windows[0], 1);
  write_and_wait(pair.a, kSmall, first.at(pair.to_b), 1);
  const Region second(pair.b, windows[1], 2);
  const CapturedLog log;
  const Gains gains(pair.a);
  write_and_wait(pair.a, kSmall, second.at(pair.to_b), 2);
  gains.check(1, 0);
  CHECK(log.text().empty());
  windows[0].check_holds(1);
  windows[1].check_holds(2);
}

// A key is closed and used again for other memory. Unless `told`, the initiator writes before it hears of that.
void reuse_key(bool told, size_t size) {
  const Note note("size", size);
  set("PROGRESS_THREAD", "0");
  Pair pair(kOneSidedOptions);
  Buffer old_window(size);
  Buffer new_window(size);
  Buffer bystander(size);
  const Region other(pair.b, bystander, 2);
  std::optional<Region> region(std::in_place, pair.b, old_window, 1);
  write_and_wait(pair.a, size, region->at(pair.to_b), 1);
  write_and_wait(pair.a, size, other.at(pair.to_b), 1);
  region.reset();
  region.emplace(pair.b, new_window, 1);
  if (told) pair.round_trip();

  const CapturedLog log;
  const Gains gains(pair.a);
  Buffer source(size, 2);
  Buffer behind(size, 3);
  start_write(pair.a, source, region->at(pair.to_b));
  start_write(pair.a, behind, other.at(pair.to_b));
  pair.a.inject({}, pair.to_b, 4);
  pair.a.drain(2);
  pair.b.receive_and_check(0, 4);
  // Where the target's CPU resolves the key itself, a stale entry of the same shape need never be noticed.
  // iWARP does not say which key was stale, so both are looked up.
  if (told || on_verbs()) gains.check(!told && on_iwarp() ? 2 : 1, 0);
  CHECK_EQ(pair.a.counts().dumps + pair.a.counts().peer_failures, 0);
  CHECK(log.text().empty());
  old_window.check_holds(1);
  new_window.check_holds(2);
  bystander.check_holds(3);
}

SCENARIO(directory_stale_then_valid_is_one_refresh_and_no_dump, kOneSided | kAlsoOnGpu) {
  for (const size_t size : {kSmall, kLarge}) reuse_key(true, size);
}

SCENARIO(nic_directory_invalidation_loses_the_race, kOneSided | kAlsoOnGpu) {
  for (const size_t size : {kSmall, kLarge}) reuse_key(false, size);
}

SCENARIO(directory_entry_too_small_for_the_keys_new_region, kOneSided | kAlsoOnGpu) {
  set("PROGRESS_THREAD", "0");
  Pair pair(kOneSidedOptions);
  Buffer window(kLarge);
  std::optional<Region> region(std::in_place, pair.b, Bytes{window.data(), kSmall}, 1);
  write_and_wait(pair.a, kSmall, region->at(pair.to_b), 1);
  region.reset();
  region.emplace(pair.b, window, 1);
  const Gains gains(pair.a);
  write_and_wait(pair.a, kLarge, region->at(pair.to_b), 2);
  gains.check(1, 0);
  window.check_holds(2);
}

constexpr uint64_t kFirstKey = 7770000;
constexpr uint64_t kBadKey = 123456789;

// Fails one write at a target that has `region_count` regions, and returns the log.
std::string log_of_a_bad_key(size_t region_count, bool dumped) {
  Pair pair(kOneSidedOptions);
  Buffer window(4321);
  std::deque<Region> regions;
  for (size_t i = 0; i < region_count; ++i) regions.emplace_back(pair.b, window, kFirstKey + i);
  pair.round_trip();

  const CapturedLog log;
  const Gains gains(pair.a);
  Buffer source(789, 1);
  start_write(pair.a, source, {pair.to_b, 0, kBadKey});
  CHECK_EQ(pair.a.failed(source.data(), FI_EKEYREJECTED).flags, FI_RMA | FI_WRITE);
  CHECK_EQ(fi_cntr_readerr(pair.a.writes), 1);
  window.check_untouched();
  write_and_wait(pair.a, kSmall, regions.front().at(pair.to_b), 1);
  std::string text = log.text();
  if (dumped) {
    gains.check(2, 1);  // one for the bad key, and one for the first use of the good one
    const Address peer = pair.b.name();
    CHECK(contains(text, inet_ntoa(peer.v4.sin_addr) + (":" + std::to_string(ntohs(peer.v4.sin_port)))));
  }
  return text;
}

SCENARIO(directory_bad_key_is_one_refresh_and_one_dump, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  Node& initiator = pair.a;
  Buffer window(kSmall);
  const Region region(pair.b, window, 1);
  const fi_addr_t target = pair.to_b;
  write_and_wait(initiator, kSmall, region.at(target), 1);
  const CapturedLog log;
  const Gains gains(initiator);
  start_read(initiator, window, {target, 0, kBadKey});
  initiator.failed(window.data(), FI_EKEYREJECTED);
  gains.check(1, 1);
  CHECK(!log.text().empty());
}

SCENARIO(directory_dump_shows_the_request_and_the_regions, kOneSided | kAlsoOnGpu) {
  const std::string text = log_of_a_bad_key(3, true);
  for (const uint64_t number : {kBadKey, uint64_t{789}, kFirstKey, kFirstKey + 1, kFirstKey + 2, uint64_t{4321}}) {
    const Note note("number", number);
    CHECK(mentions(text, number));
  }
  CHECK(!contains(text, "rkey"));
}

SCENARIO(directory_dump_shows_the_64_nearest_regions_a_line_at_a_time, kOneSided | kAlsoOnGpu) {
  constexpr size_t kRegions = 151;
  const std::string text = log_of_a_bad_key(kRegions, true);
  CHECK(mentions(text, kRegions));
  for (size_t i = 0; i < kRegions; ++i) {
    const Note note("region", i);
    CHECK_EQ(mentions(text, kFirstKey + i), i >= kRegions - 64);
  }
  CHECK_GE(std::count(text.begin(), text.end(), '\n'), 64);
}

SCENARIO(directory_dump_can_be_silenced, kOneSided | kAlsoOnGpu) {
  set("DUMP", "0");
  CHECK(log_of_a_bad_key(3, false).empty());
}

SCENARIO(directory_dumps_are_rate_limited_and_counted, kOneSided | kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  Buffer window(kSmall);
  const Region region(pair.b, window, 1);
  write_and_wait(pair.a, kSmall, region.at(pair.to_b), 1);
  const CapturedLog log;
  constexpr uint64_t kCount = 100;
  for (uint64_t i = 0; i < kCount; ++i) start_write(pair.a, window, {pair.to_b, 0, kBadKey + i});
  for (uint64_t i = 0; i < kCount; ++i) pair.a.failed(window.data(), FI_EKEYREJECTED);
  const fi_xfer_counts counts = pair.a.counts();
  CHECK_EQ(counts.dumps + counts.dumps_suppressed, kCount);
  CHECK_GE(counts.dumps, 1);
  CHECK_LE(counts.dumps, kCount / 2);
}

SCENARIO(nic_directory_a_wrong_range_or_right_fails_that_operation_alone, kOneSided | kAlsoOnGpu) {
  set("DUMP", "0");
  Pair pair(kOneSidedOptions);
  Buffer window(kLarge);
  Buffer good_window(kSmall);
  const Region both(pair.b, {window.data() + 8, kLarge - 16}, 1);
  const Region readable(pair.b, window, 2, FI_REMOTE_READ);
  const Region writable(pair.b, window, 3, FI_REMOTE_WRITE);
  const Region local(pair.b, window, 4, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
  const Region good(pair.b, good_window, 5);
  struct Mistake {
    bool write;
    uint64_t key;
    uint64_t offset;
    size_t size;
  };
  uint64_t round = 0;
  for (const Mistake& mistake :
       {Mistake{true, 1, kLarge - 16, 1}, Mistake{true, 1, 0, kLarge - 15}, Mistake{true, 1, ~uint64_t{7}, 16},
        Mistake{false, 1, kLarge - 17, 2}, Mistake{true, 2, 0, kSmall}, Mistake{true, 2, 0, kLarge},
        Mistake{false, 3, 0, kSmall}, Mistake{true, 4, 0, kSmall}, Mistake{false, 4, 0, kSmall}}) {
    const Note note("mistake", round);
    Buffer bytes(mistake.size, 99);
    Buffer ahead(kSmall / 2, ++round);
    Buffer behind(kSmall / 2, round);
    start_write(pair.a, ahead, good.at(pair.to_b));
    (mistake.write ? start_write : start_read)(pair.a, bytes, {pair.to_b, mistake.offset, mistake.key}, Here());
    start_write(pair.a, behind, good.at(pair.to_b) + kSmall / 2);
    const int error = pair.a.outcome(bytes.data()).err;
    CHECK(error == FI_EACCES || (mistake.key == 4 && error == FI_EKEYREJECTED));
    pair.a.drain(2);
    bytes.check_holds(99);
    window.check_untouched();
    for (const size_t offset : {size_t{0}, kSmall / 2}) check_pattern(good_window.data() + offset, kSmall / 2, round);
  }
  CHECK_EQ(pair.a.counts().reconnects, 0);  // none of them reached the NIC
}

SCENARIO(directory_a_vector_with_one_bad_piece_changes_nothing, kOneSided | kAlsoOnGpu) {
  set("DUMP", "0");
  Pair pair(kOneSidedOptions);
  Buffer window(kLarge);
  const Region region(pair.b, window, 1);
  Buffer source(kLarge + 8, 1);
  const iovec local = {source.data(), source.size()};
  const std::array<fi_rma_iov, 2> remote = {{{0, kLarge, 1}, {0, 8, kBadKey}}};
  const fi_msg_rma message = {&local, nullptr, 1, pair.to_b, remote.data(), remote.size(), context(0), 1};
  CHECK_OK(fi_writemsg(pair.a.ep, &message, FI_REMOTE_CQ_DATA));
  pair.a.failed(context(0), FI_EKEYREJECTED);
  CHECK_OK(fi_inject_write(pair.a.ep, source.data(), 8, pair.to_b, 0, kBadKey));
  pair.a.failed(nullptr, FI_EKEYREJECTED);
  Buffer seen(kLarge, 2);
  start_read(pair.a, seen, region.at(pair.to_b));
  pair.a.done(seen);
  seen.check_untouched();
  pair.b.check_quiet();
}

SCENARIO(nic_directory_a_closed_region_cannot_be_touched, kOneSided | kAlsoOnGpu) {
  set("DUMP", "0");
  set("PROGRESS_THREAD", "0");
  Pair pair(kOneSidedOptions);
  for (const size_t size : {kSmall, kLarge, 2 * kMiB}) {
    const Note note("size", size);
    Buffer window(size);
    std::optional<Region> region(std::in_place, pair.b, window, 1);
    const Remote remote = region->at(pair.to_b);
    write_and_wait(pair.a, size, remote, 1);
    Buffer racing(size, 2);
    start_write(pair.a, racing, remote);
    poll_all();
    region.reset();
    window.blank();

    Buffer late(size, 3);
    Buffer peeking(size, 4);
    uint64_t result = 0;
    start_write(pair.a, late, remote);
    start_read(pair.a, peeking, remote);
    start_fetch_add(pair.a, &result, remote);
    pair.a.outcome(racing.data());  // it may have ended in time
    for (const void* failing :
         {static_cast<void*>(late.data()), static_cast<void*>(peeking.data()), static_cast<void*>(&result)}) {
      pair.a.failed(failing, FI_EKEYREJECTED);
    }
    pair.round_trip();
    window.check_untouched();
    peeking.check_holds(4);
  }
}

// Register, use once and close, at one address and key. A second region takes turns at the same rkeys.
// Once in `race_period` rounds the write races the invalidation, which on verbs costs a new connection.
void churn(uint64_t rounds, uint64_t race_period) {
  const std::unique_ptr<FILE, int (*)(FILE*)> keys(fdopen(memfd_create("keys", 0), "w"), fclose);
  if (on_verbs()) CHECK_EQ(strict().recycle_keys(("/proc/self/fd/" + std::to_string(fileno(keys.get()))).c_str()), 0);
  Pair pair(kOneSidedOptions);
  Buffer window(kSmall);
  Buffer decoy(kSmall);
  Buffer steady_window(kSmall);
  const Region steady(pair.b, steady_window, 3);
  const auto heap_in_use = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  size_t heap_when_warm = 0;
  for (uint64_t round = 0; round < rounds; ++round) {
    const Note note("round", round);
    if (round == rounds / 5) heap_when_warm = heap_in_use();
    if (round % race_period != 0) pair.round_trip();
    Buffer traffic(kSmall, ~round);
    start_write(pair.a, traffic, steady.at(pair.to_b));
    std::optional<Region> other;
    if (round % 2 == 0) other.emplace(pair.b, decoy, 2);
    const Region region(pair.b, window, 1);
    write_and_wait(pair.a, kSmall, region.at(pair.to_b), round);
    pair.a.done(traffic);
    window.check_holds(round);
    steady_window.check_holds(~round);
    decoy.check_untouched();
  }
  CHECK_LE(heap_in_use(), heap_when_warm + 256 * kKiB);
  CHECK_EQ(pair.a.counts().dumps + pair.a.counts().peer_failures, 0);
  CHECK_LE(pair.a.counts().reconnects, rounds / race_period + 1);
}

SCENARIO(directory_survives_churn, kOneSided | kAlsoOnGpu) { churn(100, 3); }

SCENARIO(directory_stays_flat_over_100000_registrations, kOneSided | kFullOnly) { churn(100000, 101); }

SCENARIO(addresses_dump_only_at_the_second_failed_resolution, kVerbsOnly) {
  for (const auto step : {STRICT_VERBS_ADDRESS, STRICT_VERBS_ROUTE}) {
    set("PEER_DEADLINE", "2s");
    Pair once;
    Pair always;
    const CapturedLog log;
    strict().fail_resolutions(step, 1);
    once.transfer(kSmall);
    CHECK(log.text().empty());

    strict().fail_resolutions(step, STRICT_VERBS_FOREVER);
    CHECK_OK(always.a.sendmsg({.peer = always.to_b, .context = context(0)}, 0));
    CHECK_GE(always.a.outcome(context(0)).err, 1);
    strict().clear_faults();
    CHECK(contains(log.text(), inet_ntoa(always.b.name().v4.sin_addr)));
    CHECK(contains(log.text(), "GID"));
  }
}

SCENARIO(directory_lookups_of_many_keys_are_out_at_once, kOneSided) {
  set("PROGRESS_THREAD", "0");
  Pair pair(kOneSidedOptions);
  constexpr size_t kRegions = 100;
  std::deque<Buffer> windows;
  std::deque<Buffer> sources;
  std::deque<Region> regions;
  pair.round_trip();
  const Gains gains(pair.a);
  for (size_t key = 0; key < kRegions; ++key) {
    regions.emplace_back(pair.b, windows.emplace_back(kSmall), key);
    start_write(pair.a, sources.emplace_back(kSmall, key), regions.back().at(pair.to_b));
  }
  // A verbs connection may have no credit for so many.
  CHECK_GE(pair.a.counts().lookups, on_verbs() ? 4 : 64);
  pair.a.drain(kRegions);
  gains.check(kRegions, 0);
  for (size_t key = 0; key < kRegions; ++key) windows[key].check_holds(key);
}

SCENARIO(directory_a_lookup_delays_only_what_must_follow_it, kOneSided) {
  set("PROGRESS_THREAD", "0");
  Pair pair(kOneSidedOptions);
  Buffer known(kSmall);
  Buffer unknown(kSmall);
  const Region first(pair.b, known, 1);
  const Region second(pair.b, unknown, 2);
  write_and_wait(pair.a, kSmall, first.at(pair.to_b), 1);
  pair.round_trip();

  Buffer waits(kSmall, 2);
  Buffer passes(kSmall, 3);
  pair.a.polled = false;  // so the answer is not read
  start_write(pair.a, waits, second.at(pair.to_b));
  CHECK_OK(writemsg(pair.a, {passes.data(), 0}, first.at(pair.to_b), FI_REMOTE_CQ_DATA, 5));
  start_write(pair.a, passes, first.at(pair.to_b));
  pair.a.inject({}, pair.to_b, 4);
  pair.b.receive_and_check(0, 4);
  known.check_holds(3);
  unknown.check_untouched();
  pair.b.check_quiet();

  pair.a.polled = true;
  CHECK_EQ(pair.b.next().data, 5);
  unknown.check_holds(2);
  pair.a.drain(3);
}

}  // namespace
}  // namespace scenarios
