// An error says the operation, the peer, the device, the cause and a remedy. A fall-back is logged once.
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fixture/connection.hpp"
#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

std::string failure_of_a_send(Node& node, const Address& to, int error) {
  CHECK_OK(node.sendmsg({.peer = node.insert(to), .context = context(0)}, 0));
  return cause_of(node, node.failed(context(0), error));
}

SCENARIO(explains_a_peer_that_is_not_there, kNoTraffic) {
  set("PEER_DEADLINE", "1");
  Node node;
  const Address nobody = Node().name();
  const std::string text = failure_of_a_send(node, nobody, FI_ECONNREFUSED);
  check_says(text,
             "tagged send failed: peer " + text_of(nobody) + " over " + carrier_of(node) + ": not reached within 1 s");
  check_says(text, "no endpoint");
  check_says(text, ". Remedy: check the address, and that the peer's process is running");
}

// Nothing is sent: the address is only looked up among this host's own.
SCENARIO(explains_another_host_that_no_link_leads_to, kShmOnly | kNoTraffic) {
  Node node;
  Address far = node.name();
  CHECK_EQ(inet_pton(AF_INET, "192.0.2.77", &far.v4.sin_addr), 1);
  check_says(failure_of_a_send(node, far, FI_EHOSTUNREACH),
             "it is on another host, and FI_XFER_LINKS leaves out verbs; TCP could reach it, with "
             "FI_XFER_LINKS=all on both sides. Remedy: unset FI_XFER_LINKS");
}

SCENARIO(explains_another_auth_key_on_both_sides, kNoTraffic) {
  const Warnings warnings;
  Pair pair({.auth_key = "one job"}, {.auth_key = "another"});
  const std::string text = failure_of_a_send(pair.a, pair.b.name(), FI_EACCES);
  check_says(text, " over " + carrier_of(pair.a) + ": it refused us, since the two auth_key values differ");
  check_says(text, "Remedy: give every endpoint of the job the same auth_key");
  check_says(warnings.text(), "refused " + text_of(pair.a.name()) + ", whose auth_key is not ours");
}

SCENARIO(explains_a_truncation_and_a_refused_read, kAnyLink) {
  set("DUMP", "0");
  Pair pair(kOneSidedOptions);
  Buffer small(kSmall);
  pair.b.post(small, 1);
  pair.a.send_and_wait(kSmall + 1, pair.to_b, 1);
  const std::string truncation = cause_of(pair.b, pair.b.failed(Bytes(small).data, FI_ETRUNC));
  check_says(truncation, "tagged receive failed: a message of 17 bytes from peer " + text_of(pair.a.name()) + " over " +
                             carrier_of(pair.b));
  check_says(truncation, "Remedy: post a longer receive");

  Buffer window(kSmall);
  const Region region(pair.b, window, 1, FI_REMOTE_WRITE);
  start_read(pair.a, small, region.at(pair.to_b));
  const std::string refusal = cause_of(pair.a, pair.a.failed(Bytes(small).data, FI_EACCES));
  check_says(refusal, "RMA read failed: peer " + text_of(pair.b.name()) + " over " + carrier_of(pair.a));
  check_says(refusal, "the region's remote rights are: write. Remedy: check the offset");
}

SCENARIO(explains_a_killed_peer, kAnyLink) {
  Process victim([](const Wire& wire) {
    const Node node;
    wire.meet(node);
    wire.await();
  });
  Node node;
  const fi_addr_t peer = victim.meet(node);
  node.send_and_wait(kSmall, peer, 1);
  CHECK_OK(node.recvmsg({.peer = peer, .context = context(0)}, 0));
  victim.kill();
  const std::string text = cause_of(node, node.outcome(context(0)));
  check_says(text, "tagged receive failed: peer ");
  check_says(text, " over " + carrier_of(node) + ": ");
  check_says(text, ". Remedy: ");
}

SCENARIO(explains_a_connection_that_finds_no_listener, kNoTraffic) {
  set("PEER_DEADLINE", "1");
  const Address nobody = Listener().name;
  const Node caller(kConnected);
  CHECK_OK(fi_connect(caller.ep, &nobody, nullptr, 0));
  const std::string text = next_failure(caller.eq).cause;
  check_says(text, "fi_connect failed: peer " + text_of(nobody) + " over " + carrier_of(caller));
  check_says(text, ". Remedy: check the address");
}

// `provoke` runs twice, and `words` must then be on one line of the log, after the host and the rank.
void check_logged_once(const char* words, const std::function<void(Pair&)>& provoke) {
  setenv("PMI_RANK", "17", 1);
  const Warnings warnings;
  for (int round = 0; round < 2; ++round) {
    Pair pair(kOneSidedOptions);
    provoke(pair);
  }
  std::array<char, 65> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string text = warnings.text();
  const std::string start = std::string("[") + host.data() + " rank 17] " + words;
  check_says(text, start);
  CHECK_EQ(occurrences(text, start), 1);
}

SCENARIO(fallback_to_two_copies_is_logged_once, kShmOnly) {
  set("PROGRESS_THREAD", "0");  // so that a single copy is always tried first
  forbid_system_call(SYS_process_vm_readv);
  check_logged_once("no single copy", [](Pair& pair) { pair.transfer(kLarge); });
}

SCENARIO(fallback_to_no_cache_is_logged_once, kVerbsOnly) {
  forbid_system_call(SYS_userfaultfd);
  check_logged_once("no registration cache", [](Pair& pair) { pair.transfer(kLarge); });
}

SCENARIO(fallback_to_bounce_buffers_is_logged_once, kVerbsOnly) {
  check_logged_once("cannot pin ", [](Pair& pair) {
    pair.round_trip();
    strict().fail_registrations(0, STRICT_VERBS_FOREVER);
    pair.transfer(kLarge);
    strict().clear_faults();
  });
}

SCENARIO(fallback_to_another_rail_is_logged_once_for_all_peers, kVerbsOnly) {
  const Warnings warnings;
  Node hub;
  std::deque<Node> peers(2);
  std::vector<fi_addr_t> addresses;
  for (Node& peer : peers) transfer(hub, addresses.emplace_back(hub.insert(peer.name())), peer, kSmall, 1);
  for (size_t index = 0; index < peers.size(); ++index) {
    poll_for(100);
    strict().fail_queue_pair_after(0);
    transfer(hub, addresses[index], peers[index], kSmall, 2);
  }
  CHECK_EQ(hub.counts().reconnects, 2);
  CHECK_EQ(occurrences(warnings.text(), "] lost the rail from "), 1);
}

}  // namespace
}  // namespace scenarios
