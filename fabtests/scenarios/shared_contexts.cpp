// Shared transmit and receive contexts.
#include <optional>

#include "fixture/connection.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kCaps = FI_MSG | FI_TAGGED | FI_SOURCE | FI_MULTI_RECV;

// A domain with a shared receive context.
struct Shared {
  Shared() { CHECK_OK(fi_srx_context(owner.domain, nullptr, &receives, nullptr)); }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { CHECK_OK(fi_close(&receives->fid)); }

  [[nodiscard]] Options member(fi_ep_type type = FI_EP_RDM) const {
    return {.type = type, .caps = kCaps, .counters = true, .sibling = &owner, .shared_receive = receives};
  }
  void post(Bytes bytes, uint64_t tag, uint64_t ignore = 0) const {
    CHECK_OK(fi_trecv(receives, bytes.data, bytes.size, nullptr, FI_ADDR_UNSPEC, tag, ignore, bytes.data));
  }
  [[nodiscard]] ssize_t peek(uint64_t tag, void* context, uint64_t flags) const {
    const fi_msg_tagged message{nullptr, nullptr, 0, FI_ADDR_UNSPEC, tag, 0, context, 0};
    return fi_trecvmsg(receives, &message, flags);
  }

  const Node owner{{.caps = kCaps, .enable = false}};
  fid_ep* receives = nullptr;
};

SCENARIO(shared_receives_take_any_members_messages_and_complete_there, kAlsoOnGpu) {
  const Shared shared;
  std::array<Node, 2> members{Node(shared.member()), Node(shared.member())};
  Node peer;
  const fi_addr_t from = shared.owner.insert(peer.name());
  const std::array to{peer.insert(members[0].name()), peer.insert(members[1].name())};
  uint64_t seed = 0;
  for (const size_t size : kTierSizes) {
    for (const bool is_expected : {true, false}) {
      for (size_t index = 0; index < members.size(); ++index, ++seed) {
        const Note note("seed", seed);
        Buffer source(size, seed);
        Buffer target(size);
        if (is_expected) shared.post(target, 0, kAnyTag);
        peer.send(source, to[index], seed);
        members[index].await_arrivals(seed / 2 + 1);
        if (!is_expected) shared.post(target, seed);
        CHECK_EQ(members[index].done(target).source, from);
        peer.done(source);
        target.check_holds(seed);
      }
    }
  }
  for (const Node& member : members) CHECK_EQ(fi_cntr_read(member.received), seed / 2);
  CHECK_EQ(members[0].recvmsg({}, 0), -FI_EOPNOTSUPP);
  CHECK_EQ(fi_close(&shared.receives->fid), -FI_EBUSY);
}

SCENARIO(shared_receives_fill_one_buffer_from_several_members, kAnyLink) {
  const Shared shared;
  std::array<Node, 2> members{Node(shared.member()), Node(shared.member())};
  Node peer;
  Buffer whole(2 * kLarge);
  const iovec piece{whole.data(), whole.size()};
  const fi_msg message{&piece, nullptr, 1, FI_ADDR_UNSPEC, whole.data(), 0};
  CHECK_OK(fi_recvmsg(shared.receives, &message, FI_MULTI_RECV));
  for (size_t index = 0; index < members.size(); ++index) {
    Buffer source(kLarge, index);
    CHECK_OK(fi_send(peer.ep, source.data(), kLarge, nullptr, peer.insert(members[index].name()), source.data()));
    CHECK_EQ(members[index].done(whole).flags & FI_MULTI_RECV, index == 1 ? FI_MULTI_RECV : 0);
    peer.done(source);
    check_pattern(whole.data() + index * kLarge, kLarge, index);
  }
}

SCENARIO(shared_receives_outlive_a_member_and_forget_its_messages, kAnyLink) {
  const Shared shared;
  std::optional<Node> leaving(shared.member());
  Node staying(shared.member());
  Node peer;
  Buffer target(kSmall);
  shared.post(target, 7);
  const fi_addr_t to_leaving = peer.insert(leaving->name());
  Buffer offered(kLarge, 3);
  for (const uint64_t tag : {1, 2}) peer.send_and_wait(kSmall, to_leaving, tag);
  peer.send(offered, to_leaving, 3);
  leaving->await_arrivals(3);
  fi_context claim{};
  CHECK_OK(shared.peek(2, &claim, FI_PEEK | FI_CLAIM));
  leaving->done(&claim);
  leaving.reset();
  peer.failed(offered.data(), FI_ESHUTDOWN);

  CHECK_EQ(shared.peek(2, &claim, FI_CLAIM), -FI_EINVAL);
  for (const uint64_t tag : {1, 3}) {
    CHECK_OK(shared.peek(tag, context(tag), FI_PEEK));
    staying.failed(context(tag), FI_ENOMSG);
  }
  peer.send_and_wait(kSmall, peer.insert(staying.name()), 7);
  staying.done(target);
  target.check_holds(7);
  shared.post(target, 8);
  CHECK_OK(fi_cancel(&shared.receives->fid, target.data()));
  staying.failed(target.data(), FI_ECANCELED);
}

SCENARIO(shared_receives_serve_connections_and_outlive_them, kAnyLink) {
  const Shared shared;
  Buffer target(kLarge);
  shared.post(target, 1);
  for (uint64_t round = 0; round < 2; ++round) {
    Pair pair({.type = FI_EP_MSG}, shared.member(FI_EP_MSG));
    if (round == 0) {
      CHECK_OK(fi_shutdown(pair.b.ep, 0));
      continue;
    }
    pair.a.send_and_wait(kLarge, pair.to_b, 1);
    pair.b.done(target);
    target.check_holds(1);
  }
}

SCENARIO(shared_receives_with_no_buffer_have_no_room, kAnyLink) {
  const Shared shared;
  Node member(shared.member());
  Node peer;
  const fi_addr_t to = peer.insert(member.name());
  int context = 0;
  CHECK_OK(fi_recv(shared.receives, nullptr, kSmall, nullptr, FI_ADDR_UNSPEC, &context));
  CHECK_OK(fi_inject(peer.ep, nullptr, 0, to));
  member.done(&context);
  CHECK_OK(fi_recv(shared.receives, nullptr, kSmall, nullptr, FI_ADDR_UNSPEC, &context));
  CHECK_OK(fi_inject(peer.ep, "x", 1, to));
  member.failed(&context, FI_ETRUNC);
}

SCENARIO(shared_receives_refuse_what_they_cannot_do, kNoTraffic) {
  const Shared shared;
  const Node directed({.enable = false, .sibling = &shared.owner});
  CHECK_EQ(fi_ep_bind(directed.ep, &shared.receives->fid, 0), -FI_EINVAL);
  const Node stranger({.caps = kCaps, .enable = false});
  CHECK_EQ(fi_ep_bind(stranger.ep, &shared.receives->fid, 0), -FI_EDOMAIN);
  const Node first(shared.member());
  const Node selective({.caps = kCaps, .enable = false, .sibling = &shared.owner});
  for (fid* each : {&selective.av->fid, &shared.receives->fid}) CHECK_OK(fi_ep_bind(selective.ep, each, 0));
  CHECK_OK(fi_ep_bind(selective.ep, &selective.cq->fid, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
  CHECK_EQ(fi_enable(selective.ep), -FI_EINVAL);
  CHECK_EQ(fi_inject(shared.receives, nullptr, 0, 0), -FI_EOPNOTSUPP);
  size_t size = 0;
  CHECK_EQ(fi_getname(&shared.receives->fid, nullptr, &size), -FI_EINVAL);
}

SCENARIO(shared_transmit_contexts_lend_their_attributes, kOneSided) {
  const Node owner({.caps = kOneSidedCaps, .enable = false});
  fi_tx_attr attributes = *owner.info->tx_attr;
  attributes.op_flags = FI_DELIVERY_COMPLETE;
  fid_stx* shared = nullptr;
  CHECK_OK(fi_stx_context(owner.domain, &attributes, &shared, nullptr));
  {
    const Options options{.caps = kOneSidedCaps, .counters = true, .sibling = &owner, .shared_transmit = shared};
    std::array<Node, 2> members{Node(options), Node(options)};
    const Node target(kOneSidedOptions);
    Buffer window(kLarge);
    const Region region(target, window, 1);
    const fi_addr_t to = owner.insert(target.name());
    for (size_t index = 0; index < members.size(); ++index) {
      uint64_t flags = FI_TRANSMIT;
      CHECK_OK(fi_control(&members[index].ep->fid, FI_GETOPSFLAG, &flags));
      CHECK_EQ(flags, FI_DELIVERY_COMPLETE);
      write_and_wait(members[index], kLarge, region.at(to), index);
      window.check_holds(index);
    }
    for (const Node& member : members) CHECK_EQ(fi_cntr_read(member.writes), 1);
    CHECK_EQ(fi_close(&shared->fid), -FI_EBUSY);
  }
  CHECK_OK(fi_close(&shared->fid));
}

}  // namespace
}  // namespace scenarios
