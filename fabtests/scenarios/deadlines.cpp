// The deadline spares those who are alive, and ends what is stuck.
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/two_hosts.hpp"

namespace scenarios {
namespace {

SCENARIO(a_peer_that_is_stopped_before_its_first_contact_is_not_dead, kAnyLink) {
  set("PEER_DEADLINE", "2s");
  Process peer([](const Wire& wire) {
    const Warnings warnings;
    Node node;
    wire.meet(node);
    node.receive_and_check(kLarge, 1);
    wire.await();
    // The dials that were given up meanwhile are no news.
    CHECK(!contains(warnings.text(), "queue pair"));
  });
  Node node;
  const fi_addr_t to_peer = peer.meet(node);
  peer.stop();
  Buffer source(kLarge, 1);
  node.send(source, to_peer, 1);
  poll_for(5000);
  node.check_quiet();
  peer.resume();
  node.done(source);
  peer.signal();
  peer.join();
}

SCENARIO(time_in_which_a_process_is_stopped_does_not_count_against_its_peers, kAnyLink) {
  Process caller([](const Wire& wire) {
    set("PEER_DEADLINE", "3s");
    Node node;
    Address name{};
    wire.get(&name, sizeof name);
    Buffer source(kSmall, 1);
    node.send(source, node.insert(name), 1);
    poll_for(50);
    wire.signal();
    node.done(source);
  });
  const Address name = Node().name();
  caller.put(&name, sizeof name);
  caller.await();
  caller.stop();
  const std::string host = inet_ntoa(name.v4.sin_addr);
  const std::string port = std::to_string(ntohs(name.v4.sin_port));
  Node late({.host = host.c_str(), .port = port.c_str()});
  poll_for(3500);
  caller.resume();
  late.receive_and_check(kSmall, 1);
  caller.join();
}

SCENARIO(a_stranger_that_rejects_every_dial_is_not_waited_for, kVerbsOnly | kNoTraffic) {
  set("PEER_DEADLINE", "1s");
  Node node;
  Address name = node.name();
  name.v4.sin_port = 0;
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* listener = nullptr;
  CHECK_OK(rdma_create_id(channel, &listener, nullptr, RDMA_PS_TCP));
  CHECK_OK(rdma_bind_addr(listener, &name.any));
  CHECK_OK(rdma_listen(listener, 8));
  name.v4.sin_port = rdma_get_src_port(listener);
  CHECK_OK(node.sendmsg({.peer = node.insert(name), .context = context(1)}, 0));
  for (Deadline deadline("the deadline"); node.completions.empty(); deadline.pause()) {
    node.poll();
    pollfd readable{channel->fd, POLLIN, 0};
    if (poll(&readable, 1, 0) != 1) continue;
    rdma_cm_event* event = nullptr;
    CHECK_OK(rdma_get_cm_event(channel, &event));
    rdma_cm_id* caller = event->id;
    rdma_ack_cm_event(event);
    poll_for(400);  // long enough to be taken for a stopped process
    rdma_reject(caller, nullptr, 0);
    CHECK_OK(rdma_destroy_id(caller));
  }
  node.failed(context(1), FI_ETIMEDOUT);
  CHECK_OK(rdma_destroy_id(listener));
  rdma_destroy_event_channel(channel);
}

SCENARIO(a_local_caller_that_never_greets_is_dropped, kShmOnly) {
  const Warnings warnings;
  set("PEER_DEADLINE", "500ms");
  Pair pair;
  const std::string path = "xfer/ipv4/" + std::to_string(ntohs(pair.b.name().v4.sin_port));
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(&address.sun_path[1], path.size());
  pollfd caller{socket(AF_UNIX, SOCK_SEQPACKET, 0), POLLIN, 0};
  CHECK_OK(connect(caller.fd, reinterpret_cast<sockaddr*>(&address), sizeof address.sun_family + 1 + path.size()));
  // The endpoint's own thread must see to it.
  CHECK_EQ(poll(&caller, 1, patience_ms()), 1);
  CHECK((caller.revents & POLLHUP) != 0);
  close(caller.fd);
  check_says(warnings.text(), "did not greet");
  pair.round_trip();
}

SCENARIO(a_fence_does_not_wait_for_injects_to_be_matched, kAnyLink) {
  constexpr uint64_t kInjects = 200;
  set("UNEXPECTED_BUDGET", "256k");
  Pair pair({.caps = kOneSidedCaps});
  for (uint64_t number = 0; number < kInjects; ++number) {
    Buffer source(kInjectSize, number);
    pair.a.inject(source, pair.to_b, 1);
  }
  Buffer fenced(kSmall, 2);
  CHECK_OK(pair.a.sendmsg({.bytes = fenced, .peer = pair.to_b, .tag = 2}, FI_FENCE));
  pair.b.receive_and_check(kSmall, 2);
  pair.a.done(fenced);
  CHECK_GE(pair.a.counts().rendezvous_sends, 1);
  for (uint64_t number = 0; number < kInjects; ++number) {
    Buffer target(kInjectSize);
    pair.b.post(target, 1);
    pair.b.done(target);
    target.check_holds(number);
  }
}

// Host 0 dials, so the packets of the connection are too long for host 1 to send. After a break either host may
// dial, and host 1 would choose packets that fit its port. Its route takes none of those either, as a switch might not.
SCENARIO(hosts_whose_mtus_differ_fail_a_transfer_and_say_why, kTwoHosts | kNeedsRoot | kNotOnIwarp) {
  const char* port = "47222";
  const Warnings warnings;
  wait_for_late_peers();
  Station station("47221");
  station.barrier();
  set("DEVICES", "rail1");
  set("PEER_DEADLINE", "5s");
  set("ACK_TIMEOUT", "14");
  set("RETRY_COUNT", "3");
  Node node({.host = this_host() == 0 ? "10.77.1.1" : "10.77.1.2", .port = port});
  fi_addr_t other = 0;
  CHECK_EQ(fi_av_insertsvc(node.av, this_host() == 0 ? "10.77.1.2" : "10.77.1.1", port, &other, 0, nullptr), 1);
  if (this_host() == 1) change_network("ip link set rail1 mtu 1500; ip route add 10.77.1.1 dev rail1 mtu lock 800");
  station.barrier();
  if (this_host() == 0) node.send_and_wait(kSmall, other, 0);
  if (this_host() == 1) node.receive_and_check(kSmall, 0);

  Buffer buffer(kMiB, 1);
  if (this_host() == 1) node.send(buffer, other, 1);
  if (this_host() == 0) node.post(buffer, 1, other);
  POLL_UNTIL(!node.completions.empty() || node.counts().reconnects > 40);
  if (this_host() == 1) change_network("ip route del 10.77.1.1; ip link set rail1 mtu 9000");
  const Completion entry = node.outcome(buffer.data());
  CHECK_GE(entry.err, 1);
  check_says(cause_of(node, entry), "MTU");
  if (this_host() == 1) check_says(warnings.text(), "packets of 4096 bytes, and rxe1 port 1 has an MTU of 1024");
  CHECK(!contains(warnings.text(), "queue pair"));
  station.barrier();
}

}  // namespace
}  // namespace scenarios
