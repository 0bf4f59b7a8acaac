// Endpoints on two hosts that have the same name, as with Debian's hosts file, where a host's own name is 127.0.1.1.
#include <arpa/inet.h>

#include "fixture/connection.hpp"
#include "fixture/process.hpp"
#include "fixture/strict.hpp"
#include "fixture/two_hosts.hpp"

namespace scenarios {
namespace {

constexpr const char* kOwnName = "127.0.1.1";

const char* other_host() { return this_host() == 0 ? "10.77.0.2" : "10.77.0.1"; }

fi_addr_t insert(const Node& node, const char* host, const char* port) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  CHECK_EQ(fi_av_insertsvc(node.av, host, port, &address, 0, nullptr), 1);
  return address;
}

// The seed of a message names its size and the host that it is for.
uint64_t for_host(int host, size_t size) { return 2 * size + host; }

void receive_each_tier(Node& server) {
  for (const size_t size : kTierSizes) server.receive_and_check(size, for_host(this_host(), size));
}

SCENARIO(hosts_with_servers_of_one_name_each_get_their_own_messages, kTwoHosts | kBothLinks) {
  wait_for_late_peers();
  Station station("47201");
  Node server({.host = kOwnName, .port = "47202"});
  station.barrier();
  for (const bool near_first : {true, false}) {
    Node client;
    std::deque<Buffer> sources;
    for (const bool near : {near_first, !near_first}) {
      const fi_addr_t to = insert(client, near ? kOwnName : other_host(), "47202");
      for (const size_t size : kTierSizes) {
        const uint64_t seed = for_host(near ? this_host() : 1 - this_host(), size);
        client.send(sources.emplace_back(size, seed), to, seed);
      }
    }
    for (int clients = 0; clients < 2; ++clients) receive_each_tier(server);
    client.drain(sources.size());
    station.barrier();
  }
  CHECK_EQ(server.counts().messages_received, 4 * kTierSizes.size());
  CHECK_EQ(server.counts().peer_failures, 0);
}

SCENARIO(hosts_with_servers_of_one_name_dial_each_other, kTwoHosts) {
  wait_for_late_peers();
  Station station("47203");
  Node server({.host = kOwnName, .port = "47204"});
  const fi_addr_t other = insert(server, other_host(), "47204");
  const fi_addr_t itself = insert(server, kOwnName, "47204");
  station.barrier();
  for (const size_t size : kTierSizes) {
    const uint64_t seed = for_host(1 - this_host(), size);
    Buffer source(size, seed);
    server.send(source, other, seed);
    CHECK_EQ(server.receive_and_check(size, for_host(this_host(), size)).source, other);
    server.done(source);
  }
  CHECK_EQ(transfer(server, itself, server, kSmall, 1).source, itself);
  CHECK_EQ(server.counts().peer_failures, 0);
  station.barrier();
}

SCENARIO(hosts_answer_a_caller_at_a_name_that_looks_local, kTwoHosts) {
  wait_for_late_peers();
  Station station("47205");
  const bool calls = this_host() == 1;
  Node node({.host = kOwnName, .port = calls ? "47206" : "47207"});
  station.barrier();
  if (calls) {
    node.send_and_wait(kSmall, insert(node, other_host(), "47207"), 0);
    for (const uint64_t seed : {1, 2}) node.receive_and_check(kLarge, seed);
  } else {
    node.receive_and_check(kSmall, 0);
    const fi_addr_t caller = insert(node, kOwnName, "47206");
    node.send_and_wait(kLarge, caller, 1);
    strict().fail_queue_pair_after(0);
    node.send_and_wait(kLarge, caller, 2);
  }
  station.barrier();
}

// Host 1's server calls a client on host 0, before and after that host's own server of the same name has started.
SCENARIO(hosts_keep_a_far_caller_apart_from_a_near_one_that_starts_late, kTwoHosts | kBothLinks) {
  wait_for_late_peers();
  Station station("47212");
  constexpr Options kServer = {.host = kOwnName, .port = "47213"};
  constexpr std::array kClientPorts = {"47214", "47215"};
  if (this_host() == 1) {
    Node server(kServer);
    Node neighbour;
    transfer(neighbour, neighbour.insert(server.name()), server, kSmall, 9);
    station.barrier();
    for (const char* port : kClientPorts) server.send_and_wait(kSmall, insert(server, other_host(), port), 1);
    server.receive_and_check(kSmall, 3);
    station.barrier();
    CHECK_EQ(server.counts().messages_received, 2);
    CHECK_EQ(server.counts().peer_failures, 0);
    return;
  }
  Node waiting({.port = kClientPorts[0]});
  Node answering({.port = kClientPorts[1]});
  Buffer early(kSmall, 2);
  waiting.send(early, insert(waiting, kOwnName, kServer.port), 2);
  station.barrier();
  for (Node* client : {&waiting, &answering}) client->receive_and_check(kSmall, 1);
  const fi_addr_t caller = insert(answering, kOwnName, kServer.port);

  Node server(kServer);
  server.receive_and_check(kSmall, 2);
  waiting.done(early);
  CHECK(transfer(server, server.insert(answering.name()), answering, kSmall, 4).source != caller);
  answering.send_and_wait(kSmall, caller, 3);
  station.barrier();
}

// Each host does this by itself. The two servers are named by a private address that the client's namespace lacks.
SCENARIO(hosts_tell_apart_two_far_servers_of_one_name, kTwoHosts | kNeedsRoot | kNotOnIwarp) {
  const std::array containers{Container(1), Container(2), Container(3)};
  std::deque<Process> servers;
  for (const int server : {0, 1}) {
    containers.at(server).change_inside("ip link set lo up; ip address add 192.168.122.1/32 dev lo");
    servers.emplace_back([&, server](const Wire& wire) {
      containers.at(server).enter();
      Node node({.host = "192.168.122.1", .port = "47211"});
      for (int client = 0; client < 2; ++client) {
        const fi_addr_t to = wire.meet(node);
        if (client == 1) node.send_and_wait(kSmall, to, server);
        node.receive_and_check(kLarge, server);
      }
      wire.await();
    });
  }
  Process([&](const Wire& /*wire*/) {
    containers[2].enter();
    for (const bool is_called : {false, true}) {
      Node client;
      const Address own = client.name();
      for (const int server : {0, 1}) {
        Address unused{};
        servers.at(server).put(&own, sizeof own);
        servers.at(server).get(&unused, sizeof unused);
        if (is_called) client.receive_and_check(kSmall, server);
      }
      for (const int server : {0, 1})
        client.send_and_wait(kLarge, insert(client, containers.at(server).address(), "47211"), server);
      CHECK_EQ(client.counts().sessions, 2);
      CHECK_EQ(client.counts().peer_failures, 0);
    }
  }).join();
  for (Process& server : servers) {
    server.signal();
    server.join();
  }
}

SCENARIO(hosts_with_listeners_of_one_name_connect_to_each_other, kTwoHosts) {
  wait_for_late_peers();
  Station station("47208");
  const Listener listener({.type = FI_EP_MSG, .host = kOwnName, .port = "47209"});
  station.barrier();
  Node caller({.type = FI_EP_MSG, .host = kOwnName, .port = "47210"});
  Address far = listener.name;
  far.v4.sin_addr.s_addr = inet_addr(other_host());
  CHECK_OK(fi_connect(caller.ep, &far, nullptr, 0));
  Node taker = listener.take(next_event(listener.eq, FI_CONNREQ));
  establish(caller, taker);
  const uint64_t seed = for_host(1 - this_host(), kLarge);
  Buffer source(kLarge, seed);
  caller.send(source, kConnectedPeer, seed);
  taker.receive_and_check(kLarge, for_host(this_host(), kLarge));
  caller.done(source);
  station.barrier();
}

}  // namespace
}  // namespace scenarios
