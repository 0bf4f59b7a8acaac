// Calls with bad arguments or in the wrong state give their error, and harm nothing.
#include <cstring>

#include "fixture/node.hpp"

namespace scenarios {
namespace {

void check_transfers_refused(const Node& node) {
  CHECK_EQ(fi_send(node.ep, "x", 1, nullptr, 0, nullptr), -FI_EOPBADSTATE);
  CHECK_EQ(fi_inject(node.ep, "x", 1, 0), -FI_EOPBADSTATE);
  CHECK_EQ(fi_recv(node.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_EOPBADSTATE);
  CHECK_EQ(fi_tinject(node.ep, "x", 1, 0, 0), -FI_EOPBADSTATE);
  CHECK_EQ(node.sendmsg({.peer = 0}, 0), -FI_EOPBADSTATE);
  CHECK_EQ(node.recvmsg({}, 0), -FI_EOPBADSTATE);
}

SCENARIO(an_endpoint_is_bound_and_enabled_before_use, kAnyLink) {
  Node peer;
  Node node({.enable = false});
  const fi_addr_t to_peer = node.insert(peer.name());
  check_transfers_refused(node);
  CHECK_OK(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV));
  CHECK_EQ(fi_enable(node.ep), -FI_ENOAV);
  check_transfers_refused(node);
  CHECK_OK(fi_ep_bind(node.ep, &node.av->fid, 0));
  CHECK_OK(fi_enable(node.ep));
  CHECK_EQ(fi_ep_bind(node.ep, &node.cq->fid, FI_RECV), -FI_EOPBADSTATE);
  transfer(node, to_peer, peer, kSmall, 1);
  transfer(peer, peer.insert(node.name()), node, kSmall, 2);
}

SCENARIO(enabling_needs_a_cq_for_each_direction, kNoTraffic) {
  Node node({.enable = false});
  CHECK_OK(fi_ep_bind(node.ep, &node.av->fid, 0));
  CHECK_EQ(fi_enable(node.ep), -FI_ENOCQ);
  CHECK_OK(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT));
  CHECK_EQ(fi_enable(node.ep), -FI_ENOCQ);
  CHECK_OK(fi_ep_bind(node.ep, &node.cq->fid, FI_RECV));
  CHECK_OK(fi_enable(node.ep));
}

SCENARIO(bad_bindings_are_refused, kNoTraffic) {
  Node stranger({.enable = false});
  Node node({.enable = false});
  CHECK_EQ(fi_ep_bind(node.ep, &node.domain->fid, 0), -FI_EINVAL);
  CHECK_EQ(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_PEEK), -FI_EBADFLAGS);
  CHECK_EQ(fi_ep_bind(node.ep, &stranger.cq->fid, FI_TRANSMIT), -FI_EDOMAIN);
  CHECK_EQ(fi_ep_bind(node.ep, &stranger.av->fid, 0), -FI_EDOMAIN);
  CHECK_OK(fi_ep_bind(node.ep, &node.av->fid, 0));
  CHECK_EQ(fi_ep_bind(node.ep, &node.av->fid, 0), -FI_EINVAL);
  CHECK_OK(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT));
  CHECK_EQ(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT), -FI_EINVAL);
}

SCENARIO(what_is_in_use_refuses_to_close, kAnyLink) {
  Pair pair({.counters = true});
  const Node& node = pair.a;
  for (fid* object :
       {&node.fabric->fid, &node.domain->fid, &node.av->fid, &node.cq->fid, &node.sent->fid, &node.received->fid}) {
    const Note note("class", object->fclass);
    CHECK_EQ(fi_close(object), -FI_EBUSY);
  }
  pair.transfer(kLarge);
  pair.a.close_endpoint();
  CHECK_EQ(fi_close(&node.domain->fid), -FI_EBUSY);  // its queue and its AV are still open
}

SCENARIO(bad_transfers_are_refused_at_once, kAnyLink) {
  Pair pair({.counters = true});
  fid_ep* ep = pair.a.ep;
  Buffer buffer(kInjectSize + 1);
  for (const fi_addr_t nobody : {fi_addr_t{1}, fi_addr_t{1} << 40, FI_ADDR_NOTAVAIL}) {
    CHECK_EQ(fi_send(ep, "x", 1, nullptr, nobody, nullptr), -FI_EINVAL);
    CHECK_EQ(fi_tinject(ep, "x", 1, nobody, 0), -FI_EINVAL);
  }
  CHECK_EQ(pair.a.recvmsg({.peer = 1}, 0), -FI_EINVAL);

  CHECK_EQ(fi_inject(ep, buffer.data(), buffer.size(), pair.to_b), -FI_EMSGSIZE);
  CHECK_EQ(fi_tinjectdata(ep, buffer.data(), buffer.size(), 0, pair.to_b, 0), -FI_EMSGSIZE);
  CHECK_EQ(pair.a.sendmsg({.bytes = buffer, .peer = pair.to_b}, FI_INJECT), -FI_EMSGSIZE);
  CHECK_EQ(fi_send(ep, buffer.data(), pair.a.info->ep_attr->max_msg_size + 1, nullptr, pair.to_b, nullptr),
           -FI_EMSGSIZE);

  std::array<iovec, 9> pieces{};
  pieces.fill({buffer.data(), 1});
  CHECK_EQ(fi_sendv(ep, pieces.data(), nullptr, pieces.size(), pair.to_b, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_trecvv(ep, pieces.data(), nullptr, pieces.size(), FI_ADDR_UNSPEC, 0, 0, nullptr), -FI_EINVAL);
  pieces.fill({buffer.data(), size_t{1} << 61});  // eight of these add up to 0
  CHECK_EQ(fi_sendv(ep, pieces.data(), nullptr, 8, pair.to_b, nullptr), -FI_EMSGSIZE);

  CHECK_EQ(fi_send(ep, nullptr, 1, nullptr, pair.to_b, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_trecv(ep, nullptr, 1, nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_tsendv(ep, nullptr, nullptr, 1, pair.to_b, 0, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_sendmsg(ep, nullptr, 0), -FI_EINVAL);
  CHECK_EQ(fi_trecvmsg(ep, nullptr, 0), -FI_EINVAL);

  pair.round_trip();
  CHECK_EQ(pair.b.counts().messages_received, 1);
  CHECK_EQ(fi_cntr_readerr(pair.a.sent) + fi_cntr_readerr(pair.a.received), 0);
}

SCENARIO(flags_that_cannot_be_honoured_are_refused, kAnyLink) {
  Pair pair;
  CHECK_EQ(pair.a.sendmsg({.peer = pair.to_b}, FI_TRIGGER), -FI_EBADFLAGS);
  CHECK_EQ(pair.a.sendmsg({.peer = pair.to_b}, FI_MULTICAST), -FI_EBADFLAGS);
  CHECK_EQ(pair.a.recvmsg({}, FI_DISCARD), -FI_EBADFLAGS);  // needs FI_PEEK or FI_CLAIM
  fi_context never_claimed{};
  CHECK_EQ(pair.a.recvmsg({.context = &never_claimed}, FI_CLAIM), -FI_EINVAL);
  CHECK_EQ(pair.a.recvmsg({.context = nullptr}, FI_PEEK | FI_CLAIM), -FI_EINVAL);

  Buffer buffer(kInjectSize);
  const std::array<iovec, 2> pieces = {{{buffer.data(), 100}, {buffer.data() + 100, 100}}};
  const fi_msg scattered = {pieces.data(), nullptr, pieces.size(), FI_ADDR_UNSPEC, nullptr, 0};
  CHECK_EQ(fi_recvmsg(pair.a.ep, &scattered, FI_MULTI_RECV), -FI_EINVAL);
  pair.round_trip();
}

SCENARIO(a_direction_that_was_not_asked_for_is_refused, kAnyLink) {
  Pair pair({.caps = FI_TAGGED | FI_SEND}, {.caps = FI_TAGGED | FI_RECV});
  CHECK_EQ(pair.a.recvmsg({}, 0), -FI_EOPNOTSUPP);
  CHECK_EQ(pair.b.sendmsg({.peer = pair.to_a}, 0), -FI_EOPNOTSUPP);
  pair.transfer(kLarge);
}

SCENARIO(unknown_options_and_operations_are_refused, kNoTraffic) {
  Node node;
  fid* ep = &node.ep->fid;
  size_t value = 0;
  size_t size = sizeof value;
  CHECK_EQ(fi_getopt(ep, FI_OPT_ENDPOINT, 12345, &value, &size), -FI_ENOPROTOOPT);
  CHECK_EQ(fi_setopt(ep, FI_OPT_ENDPOINT, 12345, &value, size), -FI_ENOPROTOOPT);
  CHECK_EQ(fi_setopt(ep, 12345, FI_OPT_MIN_MULTI_RECV, &value, size), -FI_ENOPROTOOPT);
  CHECK_EQ(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, 1), -FI_EINVAL);
  size = 1;
  CHECK_EQ(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size), -FI_ETOOSMALL);

  void* ops = nullptr;
  CHECK_EQ(fi_open_ops(ep, "no such table", 0, &ops, nullptr), -FI_ENOSYS);
  CHECK_EQ(fi_control(ep, 12345, nullptr), -FI_ENOSYS);
  const Address name = node.name();
  CHECK_EQ(fi_connect(node.ep, &name, nullptr, 0), -FI_ENOSYS);
  fid_ep* context = nullptr;
  CHECK_EQ(fi_tx_context(node.ep, 0, nullptr, &context, nullptr), -FI_ENOSYS);
}

SCENARIO(bad_attributes_open_nothing, kNoTraffic) {
  Node node;
  fid_cq* cq = nullptr;
  fi_cq_attr queue{};
  queue.wait_obj = FI_WAIT_SET;
  CHECK_EQ(fi_cq_open(node.domain, &queue, &cq, nullptr), -FI_ENOSYS);
  CHECK_EQ(fi_cq_open(node.domain, nullptr, &cq, nullptr), -FI_EINVAL);
  fid_ep* ep = nullptr;
  CHECK_EQ(fi_endpoint(node.domain, nullptr, &ep, nullptr), -FI_EINVAL);
  fi_info* collective = fi_dupinfo(node.info);
  collective->caps |= FI_COLLECTIVE;
  CHECK_EQ(fi_endpoint(node.domain, collective, &ep, nullptr), -FI_EINVAL);
  fi_freeinfo(collective);

  fi_addr_t absent = 7;
  Address name{};
  size_t size = sizeof name;
  CHECK_EQ(fi_av_lookup(node.av, absent, &name, &size), -FI_EINVAL);
  CHECK_EQ(fi_av_remove(node.av, &absent, 1, 0), -FI_EINVAL);
  CHECK_EQ(fi_av_insert(node.av, nullptr, 1, &absent, 0, nullptr), -FI_EINVAL);
}

SCENARIO(counts_fit_older_and_newer_structures, kAnyLink) {
  Pair pair;
  pair.transfer(kSmall);
  void* table = nullptr;
  CHECK_OK(fi_open_ops(&pair.a.ep->fid, FI_XFER_OPS, 0, &table, nullptr));
  const auto* ops = static_cast<const fi_xfer_ops*>(table);
  CHECK_EQ(ops->size, sizeof(fi_xfer_ops));
  for (const size_t size : {2 * sizeof(uint64_t), sizeof(fi_xfer_counts) + sizeof(uint64_t)}) {
    std::array<uint64_t, sizeof(fi_xfer_counts) / sizeof(uint64_t) + 2> words{};
    std::memset(words.data(), kBlank, sizeof words);
    CHECK_OK(ops->counts(pair.a.ep, reinterpret_cast<fi_xfer_counts*>(words.data()), size));
    CHECK_EQ(words[0] + words[1], on_tcp() ? 0 : 1);
    const size_t filled = size / sizeof(uint64_t);
    if (size > sizeof(fi_xfer_counts)) CHECK_EQ(words[filled - 1], 0);
    check_blank(&words[filled], sizeof words - size);
  }
}

}  // namespace
}  // namespace scenarios
