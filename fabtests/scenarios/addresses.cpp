// Names, address vectors, and the choice of link.
#include <arpa/inet.h>

#include <cstring>
#include <string>
#include <vector>

#include "fixture/host.hpp"
#include "fixture/node.hpp"

namespace scenarios {
namespace {

SCENARIO(both_kinds_of_av, kAnyLink) {
  for (const fi_av_type type : {FI_AV_MAP, FI_AV_TABLE}) {
    Pair pair({.av_type = type});
    CHECK_EQ(transfer(pair.a, pair.to_b, pair.b, kSmall, 1).source, pair.to_a);
    const Address name = pair.b.name();
    Address found{};
    size_t size = sizeof found;
    CHECK_OK(fi_av_lookup(pair.a.av, pair.to_b, &found, &size));
    CHECK_EQ(size, sizeof(sockaddr_in));
    CHECK_OK(std::memcmp(&found, &name, size));
  }
}

SCENARIO(names_are_cut_to_a_short_buffer, kNoTraffic) {
  Node node;
  const Address name = node.name();
  CHECK(name.v4.sin_family == AF_INET && name.v4.sin_port != 0 && name.v4.sin_addr.s_addr != INADDR_ANY);
  size_t size = 0;
  CHECK_EQ(fi_getname(&node.ep->fid, nullptr, &size), -FI_ETOOSMALL);
  CHECK_EQ(size, sizeof(sockaddr_in));

  for (const bool from_av : {false, true}) {
    Buffer part(6);
    size = part.size();
    if (from_av) {
      CHECK_OK(fi_av_lookup(node.av, node.insert(name), part.data(), &size));
    } else {
      CHECK_EQ(fi_getname(&node.ep->fid, part.data(), &size), -FI_ETOOSMALL);
    }
    CHECK_EQ(size, sizeof(sockaddr_in));
    CHECK_OK(std::memcmp(part.data(), &name, part.size()));
    check_blank(part.data() + part.size(), 16);
  }
}

SCENARIO(a_table_fills_its_lowest_free_index_and_dials_nobody, kAnyLink) {
  Node peer;
  Node node;
  constexpr size_t kCount = 1000;
  // Packed and unaligned, as MPICH passes them.
  std::vector<uint8_t> names(1 + kCount * sizeof(sockaddr_in));
  for (size_t i = 0; i < kCount; ++i) {
    sockaddr_in name = peer.name().v4;
    if (i + 1 < kCount) name.sin_port = htons(static_cast<uint16_t>(1 + i));
    std::memcpy(&names[1 + i * sizeof name], &name, sizeof name);
  }
  const size_t descriptors = open_descriptors().size();
  CHECK_EQ(fi_av_insert(node.av, &names[1], kCount, nullptr, 0, nullptr), kCount);
  poll_for(5);
  CHECK_EQ(node.counts().sessions, 0);
  CHECK_EQ(open_descriptors().size(), descriptors);
  transfer(node, kCount - 1, peer, kSmall, 1);

  std::array<fi_addr_t, 3> removed = {700, 5, 300};
  CHECK_OK(fi_av_remove(node.av, removed.data(), removed.size(), 0));
  Address fresh = peer.name();
  for (const fi_addr_t index : {5, 300, 700, 1000}) {
    fresh.v4.sin_port = htons(static_cast<uint16_t>(2000 + index));
    CHECK_EQ(node.insert(fresh), index);
  }
}

SCENARIO(a_bad_address_fails_alone, kAnyLink) {
  Node peer;
  Node node;
  const std::array<sockaddr_in, 3> names = {node.name().v4, sockaddr_in{}, peer.name().v4};
  std::array<fi_addr_t, 3> results{};
  CHECK_EQ(fi_av_insert(node.av, names.data(), names.size(), results.data(), 0, nullptr), 2);
  CHECK_EQ(results[1], FI_ADDR_NOTAVAIL);
  transfer(node, results[2], peer, kSmall, 1);
}

SCENARIO(a_stranger_matches_wildcards_and_has_no_source, kAnyLink) {
  Node sender;
  Node receiver;
  const fi_addr_t to_receiver = sender.insert(receiver.name());
  for (const size_t size : kTierSizes) {
    CHECK_EQ(transfer(sender, to_receiver, receiver, size, size).source, FI_ADDR_NOTAVAIL);
  }
  // Nothing was inserted on the application's behalf.
  CHECK_EQ(receiver.insert(receiver.name()), 0);
  const fi_addr_t to_sender = receiver.insert(sender.name());
  CHECK_EQ(transfer(sender, to_receiver, receiver, kSmall, 1).source, to_sender);
}

SCENARIO(nic_a_strangers_messages_match_directed_receives_once_it_is_inserted, kAnyLink) {
  Node sender;
  Node receiver;
  const fi_addr_t to_receiver = sender.insert(receiver.name());
  std::vector<Buffer> sources;
  for (const size_t size : kTierSizes) sender.send(sources.emplace_back(size, 1), to_receiver, 1);
  receiver.await_arrivals(sources.size());

  const fi_addr_t to_sender = receiver.insert(sender.name());
  CHECK_OK(receiver.recvmsg({.peer = to_sender, .tag = 1, .context = context(0)}, FI_PEEK));
  CHECK_EQ(receiver.done(context(0)).source, to_sender);
  for (const size_t size : kTierSizes) CHECK_EQ(receiver.receive_and_check(size, 1, to_sender).source, to_sender);
  sender.drain(sources.size());
  // The answer goes back over the session that is there.
  transfer(receiver, to_sender, sender, kSmall, 2);
  CHECK_EQ(receiver.counts().sessions, 1);
}

SCENARIO(traffic_goes_on_after_remove_and_reinsert, kAnyLink) {
  Pair pair;
  for (const size_t size : kTierSizes) {
    pair.transfer(size);
    Buffer left_posted(size);
    pair.b.post(left_posted, 1);
    CHECK_OK(fi_av_remove(pair.a.av, &pair.to_b, 1, 0));
    CHECK_OK(fi_av_remove(pair.b.av, &pair.to_a, 1, 0));
    CHECK_EQ(fi_tinject(pair.a.ep, nullptr, 0, pair.to_b, 0), -FI_EINVAL);
    pair.to_b = pair.a.insert(pair.b.name());
    CHECK_EQ(transfer(pair.a, pair.to_b, pair.b, size, 2).source, FI_ADDR_NOTAVAIL);
    pair.to_a = pair.b.insert(pair.a.name());
    pair.a.send_and_wait(size, pair.to_b, 1);
    CHECK_EQ(pair.b.done(left_posted).source, pair.to_a);
    left_posted.check_holds(1);
  }
}

SCENARIO(a_reused_index_means_the_new_peer, kAnyLink) {
  Pair pair;
  Node newcomer;
  pair.round_trip();
  pair.b.send_and_wait(kSmall, pair.to_a, 1);
  pair.a.await_arrivals(2);

  CHECK_OK(fi_av_remove(pair.a.av, &pair.to_b, 1, 0));
  const fi_addr_t index = pair.a.insert(newcomer.name());
  CHECK_EQ(index, pair.to_b);
  transfer(pair.a, index, newcomer, kSmall, 2);
  CHECK_OK(pair.a.recvmsg({.peer = index, .tag = 1, .context = context(0)}, FI_PEEK));
  pair.a.failed(context(0), FI_ENOMSG);
  CHECK_EQ(pair.a.receive_and_check(kSmall, 1).source, FI_ADDR_NOTAVAIL);
  CHECK_EQ(transfer(newcomer, newcomer.insert(pair.a.name()), pair.a, kSmall, 3).source, index);
}

SCENARIO(sends_in_flight_keep_their_peer_when_its_index_is_reused, kAnyLink) {
  for (const bool in_session : {false, true}) {
    const Note note("in session", in_session);
    Pair pair;
    Node newcomer;
    if (in_session) pair.round_trip();
    std::vector<Buffer> sources;
    for (const size_t size : kTierSizes) pair.a.send(sources.emplace_back(size, size), pair.to_b, size);
    CHECK_OK(fi_av_remove(pair.a.av, &pair.to_b, 1, 0));
    CHECK_EQ(pair.a.insert(newcomer.name()), pair.to_b);

    for (const size_t size : kTierSizes) transfer(pair.a, pair.to_b, newcomer, size, 1);
    for (const size_t size : kTierSizes) pair.b.receive_and_check(size, size);
    pair.a.drain(sources.size());
    CHECK_EQ(newcomer.counts().messages_received, kTierSizes.size());
  }
}

SCENARIO(source_errors_deliver_a_strangers_message_with_its_address, kAnyLink) {
  Node sender;
  Node receiver({.caps = kMessageCaps | FI_SOURCE_ERR});
  receiver.polled = false;
  const fi_addr_t to_receiver = sender.insert(receiver.name());
  for (const bool posted_first : {true, false}) {
    for (const size_t size : kTierSizes) {
      const Note note(posted_first ? "expected, of size" : "unexpected, of size", size);
      Buffer source(size, size);
      Buffer target(size);
      const uint64_t arrived = receiver.counts().messages_received;
      if (posted_first) receiver.post(target, size);
      sender.send(source, to_receiver, size);
      POLL_UNTIL(fi_cq_read(receiver.cq, nullptr, 0) < 0 && receiver.counts().messages_received > arrived);
      if (!posted_first) receiver.post(target, size);
      POLL_UNTIL(fi_cq_read(receiver.cq, nullptr, 0) == -FI_EAVAIL);

      Address stranger{};
      fi_cq_err_entry entry{};
      entry.err_data = &stranger;
      entry.err_data_size = sizeof stranger;
      CHECK_EQ(fi_cq_readerr(receiver.cq, &entry, 0), 1);
      CHECK_EQ(entry.err, FI_EADDRNOTAVAIL);
      CHECK(entry.op_context == target.data() && entry.len == size && entry.tag == size);
      CHECK_EQ(entry.err_data_size, sizeof(sockaddr_in));
      target.check_holds(size);
      sender.done(source);

      // The address can be inserted, and the sender is then a stranger no more.
      fi_addr_t to_sender = receiver.insert(stranger);
      receiver.polled = true;
      CHECK_EQ(transfer(sender, to_receiver, receiver, kSmall, 1).source, to_sender);
      receiver.polled = false;
      CHECK_OK(fi_av_remove(receiver.av, &to_sender, 1, 0));
    }
  }
}

SCENARIO(a_peer_can_be_inserted_by_host_and_service, kAnyLink) {
  Node peer;
  Node node;
  const sockaddr_in name = peer.name().v4;
  const std::string host = inet_ntoa(name.sin_addr);
  const std::string port = std::to_string(ntohs(name.sin_port));
  fi_addr_t to_peer = 0;
  CHECK_EQ(fi_av_insertsvc(node.av, host.c_str(), "0", &to_peer, 0, nullptr), 0);
  CHECK_EQ(to_peer, FI_ADDR_NOTAVAIL);
  CHECK_EQ(fi_av_insertsvc(node.av, nullptr, nullptr, &to_peer, 0, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_av_insertsvc(node.av, host.c_str(), port.c_str(), &to_peer, 0, nullptr), 1);
  transfer(node, to_peer, peer, kSmall, 1);
  CHECK_EQ(transfer(peer, peer.insert(node.name()), node, kSmall, 2).source, to_peer);
}

SCENARIO(a_host_and_service_are_read_as_fi_getinfo_reads_them, kNoTraffic) {
  const Node node;
  const std::string host = inet_ntoa(node.name().v4.sin_addr);
  const Address name = node.name();
  std::array<char, 80> printed{};
  size_t size = printed.size();
  fi_av_straddr(node.av, &name, printed.data(), &size);
  const std::string padded = " " + host + "\n";
  struct Spelling {
    const char* node;
    const char* service;
    bool is_valid;
  };
  for (const Spelling& each : {Spelling{host.c_str(), "47640", true},
                               {padded.c_str(), " 47640 ", true},
                               {printed.data(), nullptr, true},
                               {printed.data(), "", true},
                               {printed.data(), "47640", false},
                               {host.c_str(), "113176", false},
                               {host.c_str(), "-17896", false},
                               {host.c_str(), "47640x", false}}) {
    const Note of_node(each.node);
    const Note of_service(each.service != nullptr ? each.service : "no service");
    fi_info* hints = fi_allocinfo();
    hints->addr_format = FI_SOCKADDR_IN;
    fi_info* info = nullptr;
    CHECK_EQ(fi_getinfo(FI_VERSION(1, 17), each.node, each.service, 0, hints, &info), each.is_valid ? 0 : -FI_ENODATA);
    fi_addr_t index = 0;
    CHECK_EQ(fi_av_insertsvc(node.av, each.node, each.service, &index, 0, nullptr), each.is_valid);
    if (each.is_valid) {
      Address inserted{};
      size = sizeof inserted;
      CHECK_OK(fi_av_lookup(node.av, index, &inserted, &size));
      CHECK_OK(std::memcmp(&inserted, info->dest_addr, size));
    }
    fi_freeinfo(info);
    fi_freeinfo(hints);
  }
}

SCENARIO(a_port_belongs_to_one_endpoint_at_a_time, kAnyLink) {
  Node sender;
  Node first;
  const Address name = first.name();
  const std::string port = std::to_string(ntohs(name.v4.sin_port));
  const std::string host = inet_ntoa(name.v4.sin_addr);

  fi_info* rival_info = fi_dupinfo(sender.info);
  std::memcpy(rival_info->src_addr, &name, sizeof name.v4);
  fid_ep* rival = nullptr;
  int result = fi_endpoint(sender.domain, rival_info, &rival, nullptr);
  if (result == 0) {
    CHECK_OK(fi_ep_bind(rival, &sender.av->fid, 0));
    CHECK_OK(fi_ep_bind(rival, &sender.cq->fid, FI_TRANSMIT | FI_RECV));
    result = fi_enable(rival);
    CHECK_OK(fi_close(&rival->fid));
  }
  CHECK_EQ(result, -FI_EADDRINUSE);
  fi_freeinfo(rival_info);

  first.close_endpoint();
  Node second({.host = host.c_str(), .port = port.c_str()});
  transfer(sender, sender.insert(name), second, kSmall, 1);
}

SCENARIO(ipv6, kNeedsIpv6) {
  const std::string host = host_addresses(AF_INET6, on_verbs()).front().ip;
  Pair pair({.addr_format = FI_SOCKADDR_IN6, .host = host.c_str()});
  CHECK_EQ(pair.a.name().any.sa_family, AF_INET6);
  for (const size_t size : kTierSizes) CHECK_EQ(transfer(pair.a, pair.to_b, pair.b, size, size).source, pair.to_a);
  CHECK_EQ(transfer(pair.b, pair.to_a, pair.a, kSmall, 1).source, pair.to_b);
}

SCENARIO(a_peer_can_be_dialled_under_another_of_its_addresses, kNeedsSecondAddress | kNotOnTcp) {
  Node client;
  Node server;
  const Address published = server.name();
  Address alias = published;
  for (const HostAddress& address : host_addresses(AF_INET, on_verbs())) {
    const in_addr_t ip = inet_addr(address.ip.c_str());
    if (ip != published.v4.sin_addr.s_addr) alias.v4.sin_addr.s_addr = ip;
  }
  const fi_addr_t to_server = client.insert(alias);
  const fi_addr_t to_client = server.insert(client.name());
  for (const size_t size : kTierSizes) {
    CHECK_EQ(transfer(client, to_server, server, size, 1).source, to_client);
    // The client knows the server only by the name that it dialled.
    Buffer answer(size, 2);
    server.send(answer, to_client, 2);
    CHECK_EQ(client.receive_and_check(size, 2, to_server).source, to_server);
    server.done(answer);
  }
  CHECK_EQ(server.counts().sessions, 1);
}

SCENARIO(a_peer_on_this_host_gets_shared_memory_by_default, kShmOnly) {
  set("LINKS", nullptr);
  Pair pair;
  pair.transfer(kSmall);
  CHECK_EQ(pair.a.counts().shm_sends, 1);
}

SCENARIO(shared_memory_leaves_no_files, kShmOnly) {
  const auto files = [] { return matching_paths("/dev/shm/*xfer*").size(); };
  const size_t before = files();
  Pair pair;
  pair.round_trip();
  CHECK_EQ(files(), before);
  CHECK(read_file("/proc/self/maps").find("/memfd:") != std::string::npos);
}

SCENARIO(one_matching_queue_serves_both_links, kVerbsOnly | kBothLinks) {
  set("LINKS", nullptr);
  Node hub;
  set("LINKS", "shm");
  Node near;
  set("LINKS", "verbs");
  Node far;
  const std::array<Node*, 2> peers = {&near, &far};
  const std::array<fi_addr_t, 2> to_peer = {hub.insert(near.name()), hub.insert(far.name())};
  const std::array<fi_addr_t, 2> to_hub = {near.insert(hub.name()), far.insert(hub.name())};
  // The hub dials first, and so must find for itself which link each peer has.
  for (const size_t side : {0, 1}) transfer(hub, to_peer[side], *peers[side], kLarge, 1);
  CHECK_EQ(hub.counts().shm_sends, 1);
  CHECK_EQ(hub.counts().verbs_sends, 1);

  constexpr size_t kCount = 8;
  for (const bool posted_first : {true, false}) {
    std::vector<Buffer> sources;
    std::vector<Buffer> targets(kCount, Buffer(kLarge));
    const auto post_all = [&] {
      for (Buffer& target : targets) hub.post(target, 1);
    };
    if (posted_first) post_all();
    for (size_t i = 0; i < kCount; ++i) {
      const uint64_t arrived = hub.counts().messages_received;
      peers[i % 2]->send(sources.emplace_back(kTierSizes[i / 2], i), to_hub[i % 2], 1);
      hub.await_arrivals(arrived + 1);
    }
    if (!posted_first) post_all();
    for (size_t i = 0; i < kCount; ++i) {
      CHECK_EQ(hub.done(targets[i]).source, to_peer[i % 2]);
      targets[i].check_prefix(sources[i].size(), i);
      peers[i % 2]->done(sources[i]);
    }
  }
}

}  // namespace
}  // namespace scenarios
