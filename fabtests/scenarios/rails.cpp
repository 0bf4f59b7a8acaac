// Two hosts with two rails between them: striping, and losing a rail. Both hosts run each case.
#include <cinttypes>
#include <cstdio>
#include <optional>

#include "fixture/extension.hpp"
#include "fixture/host.hpp"
#include "fixture/process.hpp"
#include "fixture/stream.hpp"

namespace scenarios {
namespace {

// Only slices fill so many packets. A dial takes a few.
void stream_until_both_rails_carry(Station& station, Stream& stream) {
  constexpr uint64_t kPackets = 50;
  const uint64_t lane_bytes = station.counts().lane_bytes;
  const std::array before{packets_on(0), packets_on(1)};
  stream.run_until([&] {
    return station.counts().lane_bytes > lane_bytes && packets_on(0) > before[0] + kPackets &&
           packets_on(1) > before[1] + kPackets;
  });
}

SCENARIO(rails_open_only_for_large_transfers, kTwoHosts) {
  wait_for_late_peers();
  Station station("47111", kOneSidedOptions);
  const uint64_t packets = packets_on(1);
  for (const size_t size : {kSmall, kEagerLimit, 60 * kKiB}) {
    Buffer source(size, size);
    station.send(source, station.other, size);
    station.receive_and_check(size, size);
    station.done(source);
  }
  CHECK_EQ(packets_on(1), packets);
  station.barriers += 3;
  Stream stream(station);
  stream_until_both_rails_carry(station, stream);
  stream.check_whole();
  CHECK_EQ(station.counts().lanes_opened, 1);
  CHECK_EQ(station.counts().refreshes, 2);
}

SCENARIO(rails_share_a_batch_of_pages_whose_cq_data_comes_last, kTwoHosts) {
  wait_for_late_peers();
  Station station("47131", {.caps = kOneSidedCaps});
  constexpr size_t kPage = 8 * kKiB;
  constexpr size_t kPages = 32;
  Buffer source(kPages * kPage);
  Buffer window(kPages * kPage);
  const Region region(station, window, 1);
  Deadline deadline("pages on both rails");
  for (uint64_t round = 0; !station.both(station.counts().lane_bytes >= 4 * source.size()); ++round, deadline.pause()) {
    source.refill(round);
    const bool has_empty_last = round % 2 == 1;
    for (size_t at = 0; at < source.size(); at += kPage) {
      const uint64_t flags = at + kPage < source.size() || has_empty_last ? FI_MORE : FI_REMOTE_CQ_DATA;
      CHECK_OK(writemsg(station, {source.data() + at, kPage}, {station.other, at, 1}, flags, round));
    }
    if (has_empty_last) CHECK_OK(fi_inject_writedata(station.ep, nullptr, 0, round, station.other, 0, 1));
    CHECK_EQ(station.done(nullptr).data, round);
    window.check_holds(round);
    for (size_t at = 0; at < source.size(); at += kPage) station.done(source.data() + at);
  }
}

// The lane opens, and its keys come, while these are under way: the first rail alone would take seven seconds.
SCENARIO(rails_share_even_the_first_transfer, kTwoHosts | kNeedsRoot | kAlsoOnGpu) {
  wait_for_late_peers();
  const PoorCable narrow(0, "rate 20mbit");
  for (const bool message : {true, false}) {
    Station station(message ? "47112" : "47113", kOneSidedOptions);
    Buffer source(16 * kMiB, 1);
    Buffer target(source.size());
    const Region region(station, target, 1);
    station.barrier();
    if (this_host() == 0) {
      message ? station.send(source, station.other, 1) : start_write(station, source, region.at(station.other));
      station.done(source);
    } else if (message) {
      station.post(target, 1);
      station.done(target);
    }
    station.barrier();
    if (this_host() == 1) target.check_holds(1);
    if (this_host() == (message ? 1 : 0)) CHECK_GE(station.counts().lane_bytes, 1);
  }
}

// The cut outlasts the lane's first dial.
SCENARIO(rails_that_return_join_a_transfer_under_way, kTwoHosts | kNeedsRoot) {
  wait_for_late_peers();
  const PoorCable narrow(0, "rate 20mbit");
  Station station("47123", kOneSidedOptions);
  Buffer memory(32 * kMiB, this_host());
  const Region region(station, memory, 1);
  station.barrier();
  if (this_host() == 0) {
    {
      const PoorCable cut(1, "loss 100%");
      start_write(station, memory, region.at(station.other));
      poll_for(1500);
    }
    station.done(memory);
    CHECK_GE(station.counts().lane_bytes, 1);
    CHECK_EQ(station.counts().reconnects, 0);
  }
  station.barrier();
  memory.check_holds(0);
}

SCENARIO(rails_are_no_more_than_either_side_allows, kTwoHosts) {
  wait_for_late_peers();
  if (this_host() == 0) set("RAILS", "1");
  Station station("47114", kOneSidedOptions);
  Stream stream(station);
  stream.run_windows(3);
  stream.check_whole();
  CHECK_EQ(station.counts().lanes_opened, 0);
}

// Streams until the session has reconnected or `is_over`, and returns whether it has.
// Both hosts take the count before either causes the failure, since the reconnect may follow at once.
// The wait is printed for the record, and is no part of the test.
bool stream_through_failure(Station& station, Stream& stream, const char* what, const std::function<void()>& fail,
                            const std::function<bool()>& is_over = nullptr) {
  const uint64_t reconnects = station.counts().reconnects;
  const auto has_reconnected = [&] { return station.counts().reconnects > reconnects; };
  station.barrier();
  stream.start_window();
  fail();
  stream.take_longest_wait_ms();
  stream.finish_window();
  stream.run_until([&] { return has_reconnected() || (is_over && is_over()); });
  stream.run_windows(2);
  std::printf("%s: the longest wait was %" PRId64 " ms\n", what, stream.take_longest_wait_ms());
  return station.both(has_reconnected());
}

SCENARIO(rails_ride_out_silent_loss_and_are_used_again, kTwoHosts | kNeedsRoot) {
  wait_for_late_peers();
  Station station("47115", kOneSidedOptions);
  Stream stream(station);
  // The lane's rail, then the one with the messages, and then the one that they have moved to.
  for (const int rail : {1, 0, 1}) {
    stream_until_both_rails_carry(station, stream);
    std::optional<PoorCable> cut;
    stream_through_failure(station, stream, "silent loss", [&] {
      if (this_host() == rail) cut.emplace(rail, "loss 100%");
    });
  }
  stream_until_both_rails_carry(station, stream);
  stream.check_whole();
}

SCENARIO(rails_that_lead_nowhere_are_passed_over, kTwoHosts | kNeedsRoot) {
  wait_for_late_peers();
  std::optional<PoorCable> dead_end(std::in_place, 1, "loss 100%");
  Station station("47116", kOneSidedOptions);
  Stream stream(station);
  stream.run_windows(4);
  CHECK_EQ(station.counts().lanes_opened + station.counts().reconnects, 0);
  station.barrier();
  dead_end.reset();
  stream_until_both_rails_carry(station, stream);
  stream.check_whole();
}

SCENARIO(rails_all_silent_fail_everything_at_the_deadline, kTwoHosts | kAlsoOnTcp | kNeedsRoot) {
  wait_for_late_peers();
  Station witness("47117");
  witness.barrier();
  set("PEER_DEADLINE", nullptr);
  Station station("47118");
  const int64_t before_any_cut = now_ms();  // the other host may be the first by far
  station.barrier();
  witness.barrier();
  {
    const PoorCable first(0, "loss 100%");
    const PoorCable second(1, "loss 100%");
    const int64_t start = now_ms();
    // One host only waits, so that nothing but a probe can tell it.
    Buffer source(kLarge, 1);
    if (this_host() == 0) station.send(source, station.other, 1);
    CHECK_OK(station.recvmsg({.peer = station.other, .tag = 2, .context = context(0)}, 0));
    station.failed(context(0), FI_ETIMEDOUT);
    if (this_host() == 0) station.failed(source.data(), FI_ETIMEDOUT);
    std::printf("a silent host was given up after %" PRId64 " ms\n", now_ms() - start);
    CHECK_GE(now_ms() - before_any_cut, 8000);
  }
  witness.barrier();
}

uint64_t failures_on(const Node& node, const std::string& device) {
  uint64_t failures = 0;
  for (const fi_xfer_rail_counts& rail : rails_of(node)) failures += rail.device == device ? rail.failures : 0;
  return failures;
}

// Soft-RoCE's ibv_destroy_qp waits in the kernel for the queue pair's packets, and an interface that goes down may keep
// those that it was sending. So it is first given none for a moment.
void take_down(int rail) {
  const PoorCable cut(rail, "loss 100%");
  change_network("ip link set rail" + std::to_string(rail) + " down");
}

// Returns whether the loss cost a reconnect.
// Soft-RoCE does not survive a link that goes down in traffic, so the device is made anew once nothing uses it.
bool lose_once(int port, int rail, bool whole_device) {
  const std::string interface = "rail" + std::to_string(rail);
  const std::string device = device_of(rail);
  Process streamer([&](const Wire& wire) {
    Station station(std::to_string(port).c_str(), kOneSidedOptions);
    Stream stream(station);
    stream_until_both_rails_carry(station, stream);
    const auto lose = [&] {
      // The kernel may wait with a removal until the last user has gone.
      if (this_host() == 0) whole_device ? change_network("rdma link del " + device + " &") : take_down(rail);
    };
    const uint64_t failures = failures_on(station, device);
    const auto is_removed = [&] {
      return whole_device && (this_host() != 0 || failures_on(station, device) > failures);
    };
    const bool reconnected =
        stream_through_failure(station, stream, whole_device ? "device removal" : "link down", lose, is_removed);
    stream.check_whole();
    wire.put(&reconnected, sizeof reconnected);
  });
  bool reconnected = false;
  streamer.get(&reconnected, sizeof reconnected);
  streamer.join();
  if (this_host() != 0) return reconnected;
  if (!whole_device) change_network("rdma link del " + device + "; ip link set " + interface + " up");
  add_device(rail);
  return reconnected;
}

// A lane that is removed between two slices closes with no reconnect. That proves too little, so it is tried again.
void lose_for_good(int port, int rail, bool whole_device) {
  constexpr int kMostTries = 8;
  wait_for_late_peers();
  for (int tries = 1; !lose_once(port, rail, whole_device); ++tries, port += 1000) CHECK_LE(tries, kMostTries - 1);
}

SCENARIO(rails_ride_out_link_down_of_the_second, kTwoHosts | kNeedsRoot | kDevicesChange) {
  lose_for_good(47119, 1, false);
}
SCENARIO(rails_ride_out_link_down_of_the_first, kTwoHosts | kNeedsRoot | kDevicesChange | kAlsoOnGpu) {
  lose_for_good(47120, 0, false);
}
SCENARIO(rails_ride_out_removal_of_the_second_device, kTwoHosts | kNeedsRoot | kDevicesChange) {
  lose_for_good(47121, 1, true);
}
SCENARIO(rails_ride_out_removal_of_the_first_device, kTwoHosts | kNeedsRoot | kDevicesChange) {
  lose_for_good(47122, 0, true);
}

}  // namespace
}  // namespace scenarios
