// Sessions that move between RDMA and TCP. Both hosts run each case.
#include <cinttypes>
#include <cstdio>
#include <optional>
#include <utility>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/stream.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

constexpr const char* kWentDown = "is reached by TCP, which is slower";
constexpr const char* kWentUp = "is reached by RDMA from now on";

void use_all_links(const char* devices) {
  wait_for_late_peers();
  set("LINKS", "all");
  set("DEVICES", devices);
}

// While this lives, this host's packets of one IP protocol go to a neighbour that is not there. Others still pass.
class DeadEnd {
 public:
  // The neighbour stays, since a packet that is under way would bring it back unresolved.
  explicit DeadEnd(int protocol) : protocol_(std::to_string(protocol)) {
    change_network("ip neighbour replace 10.77.0.99 lladdr 52:54:00:00:00:99 dev rail0");
    change("add");
  }
  DeadEnd(const DeadEnd&) = delete;
  DeadEnd& operator=(const DeadEnd&) = delete;
  ~DeadEnd() { change("del"); }

 private:
  void change(const std::string& verb) const {
    change_network("ip route " + verb + " default via 10.77.0.99 table 99; ip rule " + verb + " ipproto " + protocol_ +
                   " table 99");
  }

  std::string protocol_;
};

// RoCE travels in UDP.
struct DeadCard : DeadEnd {
  DeadCard() : DeadEnd(IPPROTO_UDP) {}
};

// Until messages have lately taken only that link.
void stream_until_on(Station& station, Stream& stream, uint64_t fi_xfer_counts::*link) {
  fi_xfer_counts before = station.counts();
  stream.run_until([&] {
    const fi_xfer_counts after = station.counts();
    const uint64_t sends = sends_of(after) - sends_of(before);
    return after.*link - std::exchange(before, after).*link == sends;
  });
}

// `Fault` ends RDMA for as long as it lives.
template <typename Fault, typename... Arguments>
void move_down_and_up(Station& station, Stream& stream, Arguments... arguments) {
  const Warnings warnings;
  for (const int host : {0, 1}) {
    stream_until_on(station, stream, &fi_xfer_counts::verbs_sends);
    const fi_xfer_counts before = station.counts();
    const size_t earlier = warnings.text().size();
    station.barrier();
    std::optional<Fault> fault;
    stream.start_window();
    if (this_host() == host) fault.emplace(arguments...);
    stream.take_longest_wait_ms();
    stream.finish_window();
    stream_until_on(station, stream, &fi_xfer_counts::tcp_sends);
    std::printf("moving down: the longest wait was %" PRId64 " ms\n", stream.take_longest_wait_ms());
    const int64_t fell = now_ms();
    stream.run_until([&] { return now_ms() - fell > 1500; });
    fault.reset();
    stream_until_on(station, stream, &fi_xfer_counts::verbs_sends);
    std::printf("moving up: the longest wait was %" PRId64 " ms\n", stream.take_longest_wait_ms());
    const uint64_t moves = station.counts().moves_down - before.moves_down;
    CHECK_GE(moves, 1);
    CHECK_EQ(station.counts().moves_up - before.moves_up, moves);
    CHECK_EQ(occurrences(warnings.text().substr(earlier), kWentDown), moves);
    CHECK_EQ(occurrences(warnings.text().substr(earlier), kWentUp), moves);
  }
  stream.check_whole();
}

SCENARIO(moves_to_tcp_when_the_only_card_dies_and_back,
         kTwoHosts | kNeedsRoot | kBothLinks | kNotOnIwarp | kAlsoOnGpu) {
  use_all_links("rail0");
  Station station("47181", kOneSidedOptions);
  Stream stream(station);
  move_down_and_up<DeadCard>(station, stream);
}

// The second rail stands for a management network.
SCENARIO(moves_to_the_network_of_its_name_when_the_cable_is_cut, kTwoHosts | kNeedsRoot | kBothLinks) {
  use_all_links("rail1,rail0");
  CHECK_OK(strict().fail_call(device_of(1).c_str(), "ibv_alloc_pd", EIO, STRICT_VERBS_FOREVER));
  const std::string own = "10.77.1." + std::to_string(1 + this_host());
  CHECK(text_of(Node().name()).starts_with(own + ":"));
  Options options = kOneSidedOptions;
  options.host = own.c_str();
  Station station("47183", options, ("10.77.1." + std::to_string(2 - this_host())).c_str());
  Stream stream(station);
  move_down_and_up<PoorCable>(station, stream, 0, "loss 100%");
}

SCENARIO(moves_up_after_a_first_contact_whose_rail_is_down, kTwoHosts | kNeedsRoot | kBothLinks | kNotOnIwarp) {
  use_all_links("rail0");
  const Warnings warnings;
  std::optional<DeadCard> fault;
  if (this_host() == 0) fault.emplace();
  Station station("47185", kOneSidedOptions);
  Stream stream(station);
  stream.run_until([&] { return contains(warnings.text(), kWentDown); });
  CHECK_EQ(station.counts().verbs_sends, 0);
  station.barrier();
  fault.reset();
  stream_until_on(station, stream, &fi_xfer_counts::verbs_sends);
  stream.check_whole();
  check_says(warnings.text(), kWentUp);
}

// On iWARP, the host with the card has its name's port taken in TCP.
SCENARIO(moves_nowhere_between_hosts_with_and_without_a_card, kTwoHosts | kNoTraffic | kBothLinks) {
  use_all_links("rail0");
  if (this_host() == 1) set("LINKS", "shm,tcp");
  const Warnings warnings;
  for (const int first : {0, 1}) {
    Station station(first == 0 ? "47187" : "47189", kOneSidedOptions);
    if (this_host() != first) station.await_arrivals(1);
    Stream stream(station);
    stream.run_windows(2);
    stream.check_whole();
  }
  CHECK(!contains(warnings.text(), kWentDown));
}

SCENARIO(moves_to_tcp_without_trying_each_of_many_paths, kTwoHosts | kNeedsRoot | kBothLinks | kNotOnIwarp) {
  const auto change_addresses = [](const std::string& verb) {
    change_network("for n in 1 2 3 4 5 6 7; do ip address " + verb + " 10.77.0.1${n}" + std::to_string(this_host()) +
                   "/24 dev rail0; done");
  };
  use_all_links("rail0");
  change_addresses("add");
  Station witness("47193");
  witness.barrier();
  {
    set("PEER_DEADLINE", nullptr);
    Station station("47195", kOneSidedOptions);
    Stream stream(station);
    stream_until_on(station, stream, &fi_xfer_counts::verbs_sends);
    const DeadCard fault;
    stream_until_on(station, stream, &fi_xfer_counts::tcp_sends);
    stream.check_whole();
  }
  witness.barrier();
  change_addresses("del");
}

// The first dial on the rail is refused, since the peer is late.
SCENARIO(moves_back_from_a_dial_that_a_firewall_drops, kTwoHosts | kNeedsRoot | kNotOnIwarp) {
  set("DEVICES", "rail0");
  wait_for_late_peers();
  Station witness("47197");
  const DeadEnd firewall(IPPROTO_TCP);
  witness.barrier();
  set("LINKS", "all");
  set("PEER_DEADLINE", nullptr);
  if (this_host() == 1) witness.barrier();
  Station station("47199");
  if (this_host() == 0) {
    station.inject({}, station.other, 1);
    poll_for(500);
    witness.barrier();
  } else {
    station.await_arrivals(1);
  }
  witness.barrier();
}

// Only the sender's side learns that the path is to blame.
SCENARIO(moves_ever_less_often_to_a_rail_that_keeps_breaking, kVerbsOnly | kBothLinks | kNotOnIwarp) {
  set("LINKS", "verbs,tcp");
  set("DEVICES", host_addresses(AF_INET, true).front().ip.c_str());
  Pair pair;
  pair.round_trip();
  for (const int64_t end = now_ms() + 6000; now_ms() < end;) {
    strict().fail_queue_pair_after(0);
    pair.transfer(kSmall);
    strict().clear_faults();
    poll_for(20);
  }
  CHECK_GE(pair.a.counts().moves_down, 1);
  CHECK_LE(pair.a.counts().moves_up, 3);
}

// Its host refuses TCP, which must not be taken for its death.
SCENARIO(moves_not_with_a_peer_that_has_no_tcp, kTwoHosts | kNeedsRoot | kNotOnIwarp) {
  use_all_links("rail0");
  set("ACK_TIMEOUT", "14");
  set("RETRY_COUNT", "3");
  if (this_host() == 1) set("LINKS", nullptr);
  Station station("47191", kOneSidedOptions);
  Stream stream(station);
  stream.run_windows(1);
  std::optional<DeadCard> fault;
  if (this_host() == 0) fault.emplace();
  stream.start_window();
  if (fault) poll_for(3000);
  fault.reset();
  stream.finish_window();
  stream.check_whole();
  CHECK_GE(station.counts().reconnects, 1);
}

}  // namespace
}  // namespace scenarios
