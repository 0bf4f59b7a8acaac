// Between two hosts, with the choice of link left to the provider. Both hosts run each case.
#include "fixture/two_hosts.hpp"

#include <optional>

#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/stream.hpp"

namespace scenarios {
namespace {

void swap_each_tier(Station& station) {
  for (const size_t size : {size_t{0}, kTierSizes[0], kTierSizes[1], kTierSizes[2], kTierSizes[3], 2 * kMiB}) {
    Buffer source(size, size + this_host());
    station.send(source, station.other, size + this_host());
    CHECK_EQ(station.receive_and_check(size, size + 1 - this_host(), station.other).source, station.other);
    station.done(source);
  }
}

SCENARIO(hosts_dial_each_other_and_swap_each_tier, kTwoHosts | kAlsoOnTcp | kNoRnr) {
  wait_for_late_peers();
  Station station("47101");
  swap_each_tier(station);
  station.barrier();
  const fi_xfer_counts counts = station.counts();
  CHECK_EQ(counts.sessions, 1);
  CHECK_EQ(counts.direct_bytes, kLarge + 2 * kMiB);
}

SCENARIO(hosts_reach_near_peers_by_memory_and_far_ones_by_the_network, kTwoHosts | kAlsoOnTcp | kBothLinks) {
  wait_for_late_peers();
  Station station("47102");
  Node neighbour;
  transfer(station, station.insert(neighbour.name()), neighbour, kLarge, 1);
  swap_each_tier(station);
  station.barrier();
  CHECK_EQ(station.counts().shm_sends, 1);
}

SCENARIO(hosts_without_verbs_fail_at_once, kTwoHosts | kAlsoOnTcp | kNoTraffic) {
  set("LINKS", "shm");
  set("PEER_DEADLINE", "0");
  Station station("47103");
  CHECK_OK(station.sendmsg({.peer = station.other, .context = context(0)}, 0));
  check_says(cause_of(station, station.failed(context(0), FI_EHOSTUNREACH)),
             "TCP could reach it, with FI_XFER_LINKS=all");
}

SCENARIO(hosts_stream_over_a_lossy_cable, kTwoHosts | kAlsoOnTcp | kNeedsRoot) {
  wait_for_late_peers();
  set("ACK_TIMEOUT", "14");
  Station station("47104");
  Stream stream(station);
  stream.run_windows(1);
  {
    const PoorCable loss(0, "loss 2%");
    stream.run_windows(3);
  }
  stream.check_whole();
}

SCENARIO(hosts_stream_rides_out_a_cut_cable, kTwoHosts | kNeedsRoot | kAlsoOnGpu) {
  wait_for_late_peers();
  // A queue pair then gives up after 0.3 s, or up to four times that.
  set("ACK_TIMEOUT", "14");
  set("RETRY_COUNT", "3");
  set("DEVICES", "rail0");
  Station station("47105");
  Stream stream(station);
  // Each host cuts in turn. The other's messages still arrive, and their acknowledgements do not.
  for (const int cutter : {0, 1}) {
    stream.run_windows(2);
    std::optional<PoorCable> cut;
    if (this_host() == cutter) cut.emplace(0, "loss 100%");
    stream.start_window();
    if (cut) poll_for(3000);
    cut.reset();
    stream.finish_window();
  }
  stream.run_windows(2);
  stream.check_whole();
  CHECK_GE(station.counts().reconnects, 2);
  CHECK_GE(station.counts().replayed_frames, 1);
}

SCENARIO(hosts_notice_a_killed_peer, kTwoHosts | kAlsoOnTcp) {
  wait_for_late_peers();
  std::optional<Process> victim;
  if (this_host() == 1) {
    victim.emplace([](const Wire& wire) {
      Station doomed("47106");
      doomed.barrier();
      doomed.await_arrivals(2);
      wire.signal();
      wire.await();
    });
  }
  Station survivor("47107");
  survivor.barrier();
  if (victim) {
    victim->await();
    victim->kill();
  } else {
    set("PEER_DEADLINE", "10s");
    Station station("47106");
    station.barrier();
    Buffer source(kLarge, 1);
    CHECK_OK(station.recvmsg({.peer = station.other, .context = context(0)}, 0));
    station.send(source, station.other, 1);
    CHECK_GE(station.outcome(source.data()).err, 1);
    CHECK_GE(station.outcome(context(0)).err, 1);
  }
  survivor.barrier();
}

}  // namespace
}  // namespace scenarios
