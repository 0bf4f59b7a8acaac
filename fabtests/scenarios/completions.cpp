// What completion queues and counters report, and when.
#include <cstring>

#include "fixture/node.hpp"

namespace scenarios {
namespace {

SCENARIO(each_cq_format_writes_exactly_its_entries, kAnyLink) {
  constexpr size_t kCount = 3;
  for (const auto& [format, size] : {std::pair{FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
                                     {FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
                                     {FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)},
                                     {FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry)}}) {
    const Note note("format", format);
    Pair pair({}, {.cq_format = format, .counters = true});
    pair.b.polled = false;
    Buffer target(kSmall);
    for (uint64_t i = 0; i < kCount; ++i) {
      CHECK_OK(pair.b.recvmsg({.bytes = target, .tag = 20 + i, .context = context(i)}, 0));
      CHECK_OK(fi_tinjectdata(pair.a.ep, "abc", i, 10 + i, pair.to_b, 20 + i));
    }
    POLL_UNTIL(fi_cntr_read(pair.b.received) == kCount);

    Buffer entries(8 * size);
    CHECK_EQ(fi_cq_read(pair.b.cq, entries.data(), 2), 2);
    check_blank(entries.data() + 2 * size, 6 * size);
    CHECK_EQ(fi_cq_read(pair.b.cq, entries.data() + 2 * size, 6), 1);
    check_blank(entries.data() + kCount * size, 5 * size);
    CHECK_EQ(fi_cq_read(pair.b.cq, entries.data(), 1), -FI_EAGAIN);
    for (uint64_t i = 0; i < kCount; ++i) {
      fi_cq_tagged_entry entry{};
      std::memcpy(&entry, entries.data() + i * size, size);
      CHECK_EQ(number_of(entry.op_context), i);
      if (format >= FI_CQ_FORMAT_MSG) CHECK(entry.flags == (FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA) && entry.len == i);
      if (format >= FI_CQ_FORMAT_DATA) CHECK_EQ(entry.data, 10 + i);
      if (format >= FI_CQ_FORMAT_TAGGED) CHECK_EQ(entry.tag, 20 + i);
    }
  }
}

SCENARIO(a_cq_grows_past_its_size_and_keeps_its_order, kNoRnr) {
  Pair pair({.cq_size = 4, .counters = true});
  pair.a.polled = pair.b.polled = false;
  uint64_t issued = 0;
  uint64_t read = 0;
  // Reading a part between bursts makes it grow while its entries wrap around.
  for (const uint64_t burst : {3, 50, 1500}) {
    for (const uint64_t end = issued + burst; issued < end; ++issued) {
      CHECK_OK(pair.b.recvmsg({.tag = 1, .context = context(issued)}, 0));
      CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .tag = 1, .context = context(issued)}, 0));
    }
    POLL_UNTIL(fi_cntr_read(pair.a.sent) + fi_cntr_read(pair.b.received) == 2 * issued);
    for (const uint64_t end = burst == 1500 ? issued : issued - 1; read < end; ++read) {
      for (fid_cq* cq : {pair.a.cq, pair.b.cq}) {
        fi_cq_tagged_entry entry{};
        CHECK_EQ(fi_cq_read(cq, &entry, 1), 1);
        CHECK_EQ(number_of(entry.op_context), read);
      }
    }
  }
}

SCENARIO(a_read_of_no_entries_makes_progress, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  pair.a.polled = pair.b.polled = false;
  Buffer source(kLarge, 1);
  Buffer target(kLarge);
  pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  for (Deadline deadline("the payload"); pair.b.counts().direct_bytes < kLarge; deadline.pause()) {
    fi_cq_read(pair.a.cq, nullptr, 0);
    fi_cq_read(pair.b.cq, nullptr, 0);
  }
  pair.a.polled = pair.b.polled = true;
  pair.a.done(source);
  pair.b.done(target);
  target.check_holds(1);
}

SCENARIO(an_error_entry_waits_for_readerr, kAnyLink) {
  Pair pair({.counters = true});
  pair.b.polled = false;
  fi_cq_err_entry error{};
  CHECK_EQ(fi_cq_readerr(pair.b.cq, &error, 0), -FI_EAGAIN);
  CHECK_OK(pair.b.recvmsg({.tag = 1, .context = context(1)}, 0));
  CHECK_OK(pair.b.recvmsg({.tag = 2, .context = context(2)}, 0));
  CHECK_OK(fi_tinject(pair.a.ep, "too long", 8, pair.to_b, 1));
  pair.a.inject({}, pair.to_b, 2);
  POLL_UNTIL(fi_cntr_read(pair.b.received) == 1);
  CHECK_EQ(fi_cntr_readerr(pair.b.received), 1);

  fi_cq_tagged_entry entry{};
  for (int i = 0; i < 2; ++i) CHECK_EQ(fi_cq_read(pair.b.cq, &entry, 1), -FI_EAVAIL);
  CHECK_EQ(fi_cq_readerr(pair.b.cq, &error, 0), 1);
  CHECK(error.op_context == context(1) && error.err == FI_ETRUNC && error.olen == 8);
  CHECK_EQ(fi_cq_readerr(pair.b.cq, &error, 0), -FI_EAGAIN);
  CHECK_EQ(fi_cq_read(pair.b.cq, &entry, 1), 1);
  CHECK(entry.op_context == context(2));
}

SCENARIO(an_error_entry_has_a_source_from_api_1_20_and_not_before, kAnyLink) {
  Pair pair({.counters = true});
  pair.b.polled = false;
  uint64_t errors = 0;
  for (const uint32_t version : {FI_VERSION(1, 19), FI_VERSION(1, 20)}) {
    Buffer source(kSmall, 1);
    pair.a.inject(source, pair.to_b, 1);
    CHECK_OK(pair.b.recvmsg({.tag = 1, .context = context(0)}, 0));
    ++errors;
    POLL_UNTIL(fi_cntr_readerr(pair.b.received) == errors);

    // The installed libfabric may be older than the field, and would refuse the version in fi_getinfo.
    pair.b.fabric->api_version = version;
    constexpr size_t kSource = offsetof(fi_cq_err_entry, err_data_size) / sizeof(uint64_t) + 1;
    std::array<uint64_t, kSource + 1> entry{};
    entry[kSource] = 99;
    CHECK_EQ(fi_cq_readerr(pair.b.cq, reinterpret_cast<fi_cq_err_entry*>(entry.data()), 0), 1);
    CHECK_EQ(entry[kSource], version == FI_VERSION(1, 20) ? pair.to_a : 99);
  }
}

SCENARIO(error_data_fits_the_callers_buffer_or_is_lent, kNoTraffic) {
  set("PEER_DEADLINE", "100ms");
  Node node({.counters = true});
  node.polled = false;
  const fi_addr_t gone = node.insert(Node().name());
  for (int i = 0; i < 2; ++i) CHECK_OK(node.sendmsg({.peer = gone, .context = context(i)}, 0));
  POLL_UNTIL(fi_cntr_readerr(node.sent) == 2);

  Buffer room(8);
  fi_cq_err_entry copied{};
  copied.err_data = room.data();
  copied.err_data_size = room.size();
  CHECK_EQ(fi_cq_readerr(node.cq, &copied, 0), 1);
  CHECK(copied.err_data == room.data());
  CHECK_EQ(copied.err_data_size, room.size());
  check_blank(room.data() + room.size(), 8);

  fi_cq_err_entry lent{};
  CHECK_EQ(fi_cq_readerr(node.cq, &lent, 0), 1);
  CHECK(lent.err_data != nullptr);
  CHECK_LE(lent.err_data_size, node.info->domain_attr->max_err_data);
  CHECK_OK(std::memcmp(lent.err_data, room.data(), room.size() - 1));
  std::array<char, 12> text{};
  text.back() = 'x';
  fi_cq_strerror(node.cq, lent.prov_errno, lent.err_data, text.data(), text.size() - 1);
  CHECK(text[0] != '\0' && text.back() == 'x' && std::memchr(text.data(), 0, text.size()) != nullptr);
}

SCENARIO(selective_completion_hides_only_unflagged_successes, kAnyLink) {
  Pair pair({.tx_bind = FI_SELECTIVE_COMPLETION, .rx_bind = FI_SELECTIVE_COMPLETION, .counters = true});
  uint64_t count = 0;
  for (const size_t size : kTierSizes) {
    Buffer source(size, 1);
    Buffer target(size);
    pair.b.post(target, 1);
    pair.a.send(source, pair.to_b, 1);
    for (const uint64_t flags : {0ULL, FI_COMPLETION}) {
      CHECK_OK(pair.b.recvmsg({.bytes = target, .tag = 1, .context = context(flags)}, flags));
      CHECK_OK(pair.a.sendmsg({.bytes = source, .peer = pair.to_b, .tag = 1, .context = context(flags)}, flags));
    }
    count += 3;
    POLL_UNTIL(fi_cntr_read(pair.a.sent) == count && fi_cntr_read(pair.b.received) == count);
    CHECK(pair.a.next().op_context == context(FI_COMPLETION));
    CHECK(pair.b.next().op_context == context(FI_COMPLETION));
    target.check_holds(1);
  }
  CHECK_OK(pair.b.recvmsg({.tag = 2, .context = context(2)}, 0));
  CHECK_OK(fi_tinject(pair.a.ep, "too long", 8, pair.to_b, 2));
  pair.b.failed(context(2), FI_ETRUNC);
}

SCENARIO(selective_completion_is_set_for_each_direction, kAnyLink) {
  Pair pair({.tx_bind = FI_SELECTIVE_COMPLETION}, {.rx_bind = FI_SELECTIVE_COMPLETION});
  Buffer source(kSmall, 1);
  Buffer target(kSmall);
  pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  transfer(pair.b, pair.to_a, pair.a, kSmall, 2);
  pair.round_trip();
  target.check_holds(1);
}

// As Open MPI does: FI_COMPLETION is the default, and the acknowledgement of MPI_Ssend has no flags and no context.
SCENARIO(the_flags_of_a_call_replace_the_defaults, kAnyLink) {
  Pair pair({.tx_flags = FI_COMPLETION,
             .rx_flags = FI_COMPLETION,
             .tx_bind = FI_SELECTIVE_COMPLETION,
             .rx_bind = FI_SELECTIVE_COMPLETION});
  pair.transfer(kSmall);
  iovec empty{};
  for (const size_t count : {0, 1}) {
    const fi_msg_tagged acknowledgement = {count == 0 ? nullptr : &empty, nullptr, count, pair.to_b, 1, 0, nullptr, 0};
    CHECK_OK(fi_tsendmsg(pair.a.ep, &acknowledgement, 0));
    pair.b.receive_and_check(0, 1);
  }
  pair.round_trip();
  pair.a.check_quiet();
}

SCENARIO(default_flags_can_be_changed, kAnyLink) {
  Pair pair({.tx_bind = FI_SELECTIVE_COMPLETION}, {.rx_bind = FI_SELECTIVE_COMPLETION});
  uint64_t flags = FI_TRANSMIT | FI_COMPLETION | FI_MATCH_COMPLETE;
  CHECK_OK(fi_control(&pair.a.ep->fid, FI_SETOPSFLAG, &flags));
  flags = FI_RECV | FI_COMPLETION;
  CHECK_OK(fi_control(&pair.b.ep->fid, FI_SETOPSFLAG, &flags));
  flags = FI_TRANSMIT;
  CHECK_OK(fi_control(&pair.a.ep->fid, FI_GETOPSFLAG, &flags));
  CHECK_EQ(flags & ~FI_TRANSMIT, FI_COMPLETION | FI_MATCH_COMPLETE);
  pair.transfer(kSmall);
  CHECK_EQ(pair.a.counts().rendezvous_sends, 1);
}

SCENARIO(an_inject_completion_frees_the_buffer, kAnyLink) {
  Pair pair({.tx_flags = FI_INJECT_COMPLETE});
  for (const size_t size : kTierSizes) {
    Buffer source(size, 1);
    Buffer target(size);
    pair.b.post(target, 1);
    pair.a.send(source, pair.to_b, 1);
    pair.a.done(source);
    source.blank();
    pair.b.done(target);
    target.check_holds(1);
  }
}

SCENARIO(a_transmit_completion_needs_the_peer, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  pair.b.polled = false;
  Buffer source(kSmall, 1);
  pair.a.send(source, pair.to_b, 1);
  // The peer has accepted no connection, so nothing can have reached it.
  poll_for(50);
  pair.a.check_quiet();
  pair.b.polled = true;
  pair.a.done(source);
  pair.b.receive_and_check(kSmall, 1);
}

SCENARIO(nic_a_delivery_completion_follows_placement, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  Pair pair({.tx_flags = FI_DELIVERY_COMPLETE});
  pair.round_trip();
  for (const size_t size : kTierSizes) {
    const Note note("size", size);
    Buffer source(size, size);
    Buffer target(size);
    pair.b.post(target, 1);
    pair.b.polled = false;
    pair.a.send(source, pair.to_b, 1);
    pair.a.check_quiet();
    pair.b.polled = true;
    pair.b.done(target);
    // The acknowledgement has left before the receiver's call returned.
    pair.b.polled = false;
    pair.a.done(source);
    pair.b.polled = true;
    target.check_holds(size);
  }
  // Buffering counts as delivery.
  pair.a.send_and_wait(kSmall, pair.to_b, 2);
  CHECK_EQ(pair.b.counts().unexpected_messages, 1);
}

SCENARIO(a_match_completion_waits_for_a_receive, kAnyLink) {
  Pair pair;
  for (const size_t size : {size_t{0}, kSmall, kTierSizes[2], kLarge}) {
    Buffer source(size, 1);
    CHECK_OK(pair.a.sendmsg({.bytes = source, .peer = pair.to_b, .tag = 1}, FI_MATCH_COMPLETE));
    pair.round_trip();
    CHECK_OK(pair.b.recvmsg({.tag = 1, .context = context(0)}, FI_PEEK));
    CHECK_EQ(pair.b.done(context(0)).len, size);
    pair.a.check_quiet();
    pair.b.receive_and_check(size, 1);
    pair.a.done(source);
  }
}

SCENARIO(counters_count_every_send_and_receive, kAnyLink) {
  Pair pair({.counters = true});
  for (const size_t size : kTierSizes) pair.transfer(size);
  pair.a.inject({}, pair.to_b, 1);
  pair.b.receive_and_check(0, 1);
  POLL_UNTIL(fi_cntr_read(pair.a.sent) == kTierSizes.size() + 1);
  CHECK_EQ(fi_cntr_read(pair.b.received), kTierSizes.size() + 1);
  // A rendezvous makes traffic the other way, which is not the application's.
  CHECK_EQ(fi_cntr_read(pair.a.received) + fi_cntr_read(pair.b.sent), 0);
  CHECK_EQ(fi_cntr_readerr(pair.a.sent) + fi_cntr_readerr(pair.b.received), 0);

  CHECK_OK(fi_cntr_set(pair.a.sent, 100));
  CHECK_OK(fi_cntr_add(pair.a.sent, 10));
  CHECK_OK(fi_cntr_seterr(pair.a.sent, 5));
  CHECK_OK(fi_cntr_adderr(pair.a.sent, 2));
  pair.transfer(kSmall);
  CHECK_EQ(fi_cntr_read(pair.a.sent), 111);
  CHECK_EQ(fi_cntr_readerr(pair.a.sent), 7);
}

SCENARIO(each_direction_may_have_its_own_cq, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  Node peer;
  Node node({.enable = false});
  fi_cq_attr attributes{};
  attributes.format = FI_CQ_FORMAT_CONTEXT;
  fid_cq* transmit = nullptr;
  CHECK_OK(fi_cq_open(node.domain, &attributes, &transmit, nullptr));
  CHECK_OK(fi_ep_bind(node.ep, &node.av->fid, 0));
  CHECK_OK(fi_ep_bind(node.ep, &transmit->fid, FI_TRANSMIT));
  CHECK_OK(fi_ep_bind(node.ep, &node.cq->fid, FI_RECV));
  CHECK_OK(fi_enable(node.ep));

  // Reading the receive queue alone carries the send too.
  Buffer source(kLarge, 1);
  node.send(source, node.insert(peer.name()), 1);
  peer.receive_and_check(kLarge, 1);
  transfer(peer, peer.insert(node.name()), node, kLarge, 2);
  fi_cq_entry entry{};
  POLL_UNTIL(fi_cq_read(transmit, &entry, 1) == 1);
  CHECK(entry.op_context == source.data());
  node.close_endpoint();
  CHECK_OK(fi_close(&transmit->fid));
}

// Open MPI has two endpoints in a process, and blocks on the queue of one at a time.
SCENARIO(reading_one_cq_moves_every_endpoint_of_the_domain, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  Node node;
  fi_cq_attr attributes{};
  attributes.format = FI_CQ_FORMAT_CONTEXT;
  fid_cq* unread = nullptr;
  fid_ep* second = nullptr;
  CHECK_OK(fi_cq_open(node.domain, &attributes, &unread, nullptr));
  CHECK_OK(fi_endpoint(node.domain, node.info, &second, nullptr));
  CHECK_OK(fi_ep_bind(second, &node.av->fid, 0));
  CHECK_OK(fi_ep_bind(second, &unread->fid, FI_TRANSMIT | FI_RECV));
  CHECK_OK(fi_enable(second));
  Address name{};
  size_t size = sizeof name;
  CHECK_OK(fi_getname(&second->fid, &name, &size));

  Buffer target(kLarge);
  CHECK_OK(fi_trecv(second, target.data(), kLarge, nullptr, FI_ADDR_UNSPEC, 1, 0, context(1)));
  node.send_and_wait(kLarge, node.insert(name), 1);
  target.check_holds(1);
  fi_cq_entry entry{};
  CHECK_EQ(fi_cq_read(unread, &entry, 1), 1);
  CHECK(entry.op_context == context(1));
  close_counted(second);
  CHECK_OK(fi_close(&unread->fid));
}

}  // namespace
}  // namespace scenarios
