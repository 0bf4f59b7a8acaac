// What differs on iWARP, which runs over TCP.
#include <sys/socket.h>
#include <unistd.h>

#include <optional>

#include "fixture/host.hpp"
#include "fixture/stream.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

// False if the port is taken.
bool listen_on(uint16_t port) {
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const Address any{.v4 = {AF_INET, htons(port), {}, {}}};
  CHECK(fd >= 0);
  return bind(fd, &any.any, sizeof any.v4) == 0 && listen(fd, 1) == 0;
}

// Those are the first two thirds of the ports from which xfer draws.
SCENARIO(iwarp_endpoints_find_ports_that_tcp_has_left, kVerbsOnly | kIwarpOnly) {
  for (uint16_t port = 32768; port < 52000; ++port) listen_on(port);
  for (int round = 0; round < 4; ++round) {
    Pair pair;
    pair.round_trip();
    CHECK(!listen_on(ntohs(pair.a.name().v4.sin_port)));
  }
}

SCENARIO(iwarp_raises_no_signal_when_a_peer_hangs_up_in_a_stream, kTwoHosts | kIwarpOnly) {
  wait_for_late_peers();
  set("RAILS", "1");
  Station station("47152", {.caps = kOneSidedCaps});
  Buffer memory(kLarge, 1);
  const Region region(station, memory, 1);
  while (!station.both(station.counts().reconnects >= 40)) {
    if (this_host() == 0) {
      poll_for(5);
      strict().raise_event(STRICT_VERBS_QP_FATAL);
      continue;
    }
    for (int write = 0; write < 64; ++write) start_write(station, {memory.data(), 16 * kKiB}, region.at(station.other));
    station.drain(64);
  }
  memory.check_holds(1);
}

// The sender's TCP takes these sends and writes, and then loses them with its connection.
SCENARIO(iwarp_reports_nothing_done_that_a_cut_link_loses, kTwoHosts | kNeedsRoot | kIwarpOnly) {
  constexpr uint64_t kMessages = 5;
  wait_for_late_peers();
  Station station("47151", {.caps = kOneSidedCaps});
  Buffer window(kSmall);
  const Region region(station, window, 1);
  station.barrier();
  if (this_host() == 0) {
    write_and_wait(station, kSmall, region.at(station.other), 1);
    std::vector<Buffer> sources;
    {
      const PoorCable cut(0, "loss 100%");
      start_write(station, sources.emplace_back(kSmall, 2), region.at(station.other));
      for (uint64_t tag = 0; tag < kMessages; ++tag) station.send(sources.emplace_back(3000, tag), station.other, tag);
      station.check_quiet();
      station.drain(sources.size());
    }
    CHECK_GE(station.counts().replayed_frames, 2);
  } else {
    for (uint64_t tag = 0; tag < kMessages; ++tag) station.receive_and_check(3000, tag);
  }
  station.barrier();
  if (this_host() == 1) window.check_holds(2);
}

}  // namespace
}  // namespace scenarios
