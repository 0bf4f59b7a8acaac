// What is particular to the TCP link. Both hosts run each case that has two.
#include <sys/socket.h>

#include <cinttypes>
#include <cstdio>
#include <optional>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/stream.hpp"

namespace scenarios {
namespace {

using std::to_string;

// This process's connected TCP sockets.
std::vector<int> connections() {
  std::vector<int> all = open_descriptors();
  std::erase_if(all, [](int fd) {
    Address peer{};
    socklen_t size = sizeof peer;
    return getpeername(fd, &peer.any, &size) != 0 || peer.any.sa_family == AF_UNIX || peer.any.sa_family == AF_NETLINK;
  });
  return all;
}

SCENARIO(tcp_moves_large_payloads_with_no_frames, kTcpOnly) {
  constexpr size_t kSize = 21 * kMiB + 1;
  Pair pair({.caps = kOneSidedCaps});
  pair.transfer(kSize);
  CHECK_EQ(pair.b.counts().direct_bytes, kSize);
  Buffer window(kSize);
  const Region region(pair.b, window, 1);
  write_and_wait(pair.a, kSize, region.at(pair.to_b), 2);
  window.check_holds(2);
  read_and_check(pair.a, kSize, region.at(pair.to_b), 2);
  CHECK_EQ(pair.a.counts().rma_direct, 2);
}

SCENARIO(tcp_gathers_a_burst_whose_tail_leaves_unasked, kTcpOnly) {
  constexpr uint64_t kBurst = 2000;
  Pair pair;
  pair.round_trip();
  pair.a.polled = false;
  // The service thread may be asleep on the link at first, and then nothing waits.
  for (Deadline deadline("a burst in few segments");; deadline.pause()) {
    pair.a.poll();
    const uint64_t before = read_device_counters().packets_sent;
    for (uint64_t tag = 0; tag < kBurst; ++tag) pair.a.inject({}, pair.to_b, tag);
    for (uint64_t tag = 0; tag < kBurst; ++tag) {
      CHECK_OK(pair.b.recvmsg({.ignore = kAnyTag, .context = context(0)}, 0));
      CHECK_EQ(pair.b.done(context(0)).tag, tag);
    }
    if (read_device_counters().packets_sent - before < kBurst / 10) break;
  }
}

// The sender has gone, and its kernel resets the connection, before the receiver has read a byte.
SCENARIO(tcp_delivers_what_a_stopped_peers_kernel_has_taken, kTcpOnly) {
  constexpr uint64_t kMessages = 4;
  Process peer([](const Wire& wire) {
    Node node;
    const fi_addr_t sender = wire.meet(node);
    node.receive_and_check(kSmall, 0);
    wire.await_idle();
    node.inject({}, sender, 0);
    for (uint64_t tag = 1; tag <= kMessages; ++tag) node.receive_and_check(1000, tag);
  });
  {
    Node node;
    const fi_addr_t to_peer = peer.meet(node);
    node.send_and_wait(kSmall, to_peer, 0);
    peer.stop();
    for (uint64_t tag = 1; tag <= kMessages; ++tag) node.send_and_wait(1000, to_peer, tag);
  }
  peer.signal();
  peer.resume();
  peer.join();
}

SCENARIO(tcp_waits_for_a_stopped_peer_whose_socket_is_full, kTcpOnly | kOneSided) {
  constexpr size_t kSize = 40 * kMiB;
  set("PEER_DEADLINE", "1s");
  Process peer([](const Wire& wire) {
    Node node(kOneSidedOptions);
    Buffer window(kSize);
    const Region region(node, window, 1);
    wire.meet(node);
    wire.await();
    window.check_holds(2);
  });
  Node node(kOneSidedOptions);
  const Remote window{peer.meet(node), 0, 1};
  write_and_wait(node, kSmall, window, 1);
  peer.stop();
  Buffer source(kSize, 2);
  start_write(node, source, window);
  poll_for(3500);
  node.check_quiet();
  peer.resume();
  node.done(source);
  peer.signal();
  peer.join();
}

SCENARIO(tcp_loses_nothing_when_its_sockets_are_shut, kTwoHosts | kTcpOnly) {
  wait_for_late_peers();
  Station station("47161", kOneSidedOptions);
  Stream stream(station);
  Random random(1 + this_host());
  while (!station.both(station.counts().reconnects >= 100)) {
    stream.start_window();
    for (uint64_t polls = random.below(30); polls != 0; --polls) station.poll();
    for (const int fd : connections()) shutdown(fd, random.below(2) == 0 ? SHUT_WR : SHUT_RDWR);
    stream.finish_window();
  }
  stream.check_whole();
  CHECK_GE(station.counts().replayed_frames, 1);
}

SCENARIO(tcp_rides_out_a_cut_cable, kTwoHosts | kTcpOnly | kNeedsRoot) {
  wait_for_late_peers();
  Station witness("47162");
  witness.barrier();
  set("PEER_DEADLINE", "8s");
  Station station("47163", kOneSidedOptions);
  Stream stream(station);
  stream.run_windows(2);
  std::optional<PoorCable> cut;
  if (this_host() == 0) cut.emplace(0, "loss 100%");
  stream.start_window();
  if (cut) poll_for(3000);
  cut.reset();
  stream.finish_window();
  stream.run_windows(2);
  stream.check_whole();
  CHECK_GE(station.counts().reconnects, 1);
}

SCENARIO(tcp_finds_a_silent_host_behind_a_full_socket, kTwoHosts | kTcpOnly | kNeedsRoot) {
  constexpr size_t kSize = 40 * kMiB;
  const std::string other = "10.77.1." + to_string(2 - this_host());
  const std::string own = "10.77.1." + to_string(1 + this_host());
  std::optional<Process> target;
  if (this_host() == 1) {
    target.emplace([&](const Wire& wire) {
      Station doomed("47165", {.caps = kOneSidedCaps, .host = own.c_str()}, other.c_str());
      Buffer window(kSize);
      const Region region(doomed, window, 1);
      doomed.barrier();
      wire.await();
    });
  }
  wait_for_late_peers();
  Station witness("47164");
  if (target) {
    witness.barrier();
    target->stop();
    witness.barrier();
    poll_for(1000);
    const PoorCable cut(1, "loss 100%");
    witness.barrier();
    target->kill();
    return;
  }
  set("PEER_DEADLINE", "4s");
  Station station("47165", {.caps = kOneSidedCaps, .host = own.c_str()}, other.c_str());
  station.barrier();
  write_and_wait(station, kSmall, {station.other, 0, 1}, 1);
  Buffer source(kSize, 2);
  witness.barrier();
  witness.barrier();
  const int64_t start = now_ms();
  start_write(station, source, {station.other, 0, 1});
  station.failed(source.data(), FI_ETIMEDOUT);
  std::printf("given up %" PRId64 " ms after the write, 1000 of them before the cut\n", now_ms() - start);
  witness.barrier();
}

SCENARIO(tcp_joins_two_hosts_by_ipv6, kTwoHosts | kTcpOnly) {
  wait_for_late_peers();
  const std::string own = "fd77::" + to_string(1 + this_host());
  Options options = kOneSidedOptions;
  options.addr_format = FI_SOCKADDR_IN6;
  options.host = own.c_str();
  Station station("47166", options, ("fd77::" + to_string(2 - this_host())).c_str());
  Stream stream(station);
  stream.run_windows(3);
  stream.check_whole();
}

SCENARIO(tcp_finds_a_route_that_is_chosen_by_source, kTwoHosts | kTcpOnly | kNeedsRoot) {
  wait_for_late_peers();
  const std::string own = "10.80." + to_string(this_host()) + ".1";
  const std::string other = "10.80." + to_string(1 - this_host()) + ".1";
  change_network("ip address add " + own + "/24 dev rail0; ip rule add from " + own + " table 100; ip route add " +
                 other + " via 10.77.0." + to_string(2 - this_host()) + " table 100");
  Station("47167").barrier();
  Station("47168", {.host = own.c_str()}, other.c_str()).barrier();
  Station("47169").barrier();
  change_network("ip route flush table 100; ip rule del from " + own + "; ip address del " + own + "/24 dev rail0");
}

SCENARIO(tcp_says_so_if_the_peer_has_not_opened_it, kTwoHosts | kTcpOnly) {
  wait_for_late_peers();
  Station witness("47170");
  set("PEER_DEADLINE", "500ms");
  if (this_host() == 1) set("LINKS", nullptr);
  Station station("47171");
  witness.barrier();
  CHECK_OK(station.sendmsg({.peer = station.other, .context = context(0)}, 0));
  const Completion entry = station.failed(context(0), this_host() == 0 ? FI_ECONNREFUSED : FI_EHOSTUNREACH);
  check_says(cause_of(station, entry), "FI_XFER_LINKS");
  witness.barrier();
}

}  // namespace
}  // namespace scenarios
