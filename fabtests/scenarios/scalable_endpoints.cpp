// Scalable endpoints, and the addresses of their contexts.
#include <thread>

#include "fixture/log.hpp"
#include "fixture/region.hpp"
#include "fixture/scalable.hpp"

namespace scenarios {
namespace {

void send(Scalable& from, size_t index, Buffer& source, fi_addr_t to, uint64_t tag) {
  CHECK_OK(fi_tsend(from.contexts[index].tx, source.data(), source.size(), nullptr, to, tag, source.data()));
}

void post(Scalable& at, size_t index, Buffer& target, fi_addr_t from, uint64_t tag) {
  CHECK_OK(fi_trecv(at.contexts[index].rx, target.data(), target.size(), nullptr, from, tag, 0, target.data()));
}

Completion done(Scalable& at, size_t index, Buffer& buffer, Here here = Here()) {
  const Completion entry = at.next(index, here);
  check(entry.err == 0 && entry.op_context == buffer.data(), "that buffer's success", here);
  return entry;
}

SCENARIO(contexts_each_reach_every_context_in_every_tier, kAnyLink) {
  constexpr size_t kCount = 3;
  Scalable a(kCount);
  Scalable b(kCount);
  const fi_addr_t to_b = a.owner.insert(b.name());
  const fi_addr_t to_a = b.owner.insert(a.name());
  uint64_t seed = 0;
  for (const size_t size : kTierSizes) {
    for (size_t from = 0; from < kCount; ++from) {
      for (size_t to = 0; to < kCount; ++to, ++seed) {
        const Note note("seed", seed);
        Buffer source(size, seed);
        Buffer target(size);
        post(b, to, target, seed % 2 == 0 ? FI_ADDR_UNSPEC : at_context(to_a, from), seed);
        send(a, from, source, at_context(to_b, to), seed);
        CHECK_EQ(done(b, to, target).source, at_context(to_a, from));
        done(a, from, source);
        target.check_holds(seed);
      }
    }
  }
}

SCENARIO(contexts_hold_messages_until_they_are_opened_and_their_sender_is_inserted, kAnyLink) {
  Scalable a(2);
  Scalable b(2, kMessageCaps, 1);
  Buffer source(kSmall, 1);
  send(a, 1, source, at_context(a.owner.insert(b.name()), 1), 1);
  done(a, 1, source);
  b.open(1);
  POLL_UNTIL(counts_of(b.contexts[1].rx).messages_received == 1);
  fi_addr_t to_a = b.owner.insert(a.name());
  Buffer target(kSmall);
  post(b, 1, target, FI_ADDR_UNSPEC, 1);
  CHECK_EQ(done(b, 1, target).source, at_context(to_a, 1));
  target.check_holds(1);

  send(b, 1, source, at_context(to_a, 1), 2);
  done(b, 1, source);
  CHECK_OK(fi_av_remove(b.owner.av, &to_a, 1, 0));
  CHECK_EQ(fi_tinject(b.contexts[1].tx, nullptr, 0, at_context(to_a, 1), 0), -FI_EINVAL);
}

SCENARIO(contexts_talk_to_plain_endpoints_and_serve_regions, kAnyLink) {
  Scalable scalable(2, kOneSidedCaps);
  Node plain({.caps = kOneSidedCaps, .tx_flags = FI_DELIVERY_COMPLETE, .context_bits = kContextBits});
  Node unaware;
  const fi_addr_t from_scalable = unaware.insert(scalable.name());
  Buffer source(kSmall, 1);
  send(scalable, 1, source, scalable.owner.insert(unaware.name()), 1);
  CHECK_EQ(unaware.receive_and_check(kSmall, 1).source, from_scalable);
  done(scalable, 1, source);

  Buffer window(kLarge);
  const Region region(scalable.owner, window, 1);
  const fi_addr_t to = plain.insert(scalable.name());
  write_and_wait(plain, kLarge, region.at(at_context(to, 1)), 2);
  read_and_check(plain, kLarge, region.at(to), 2);
}

SCENARIO(contexts_beyond_a_peers_count_are_not_some_other_endpoint, kAnyLink) {
  const Node first({.port = "47300"});
  Node neighbour({.port = "47302"});
  Node sender({.context_bits = kContextBits});
  const fi_addr_t to = sender.insert(first.name());
  for (uint64_t attempt = 0; attempt < 2; ++attempt) {
    CHECK_OK(sender.sendmsg({.peer = at_context(to, 1), .context = context(attempt)}, 0));
    check_says(cause_of(sender, sender.failed(context(attempt), FI_EADDRNOTAVAIL)), "is not context 1");
  }
  CHECK_EQ(sender.sendmsg({.peer = at_context(to, 64)}, 0), -FI_EINVAL);
  CHECK_EQ(neighbour.counts().messages_received, 0);
  sender.send_and_wait(kSmall, sender.insert(neighbour.name()), 1);
  neighbour.receive_and_check(kSmall, 1);
  CHECK_EQ(sender.sendmsg({.peer = at_context(to, 1)}, 0), -FI_EINVAL);
}

SCENARIO(contexts_that_close_give_their_buffers_back_and_open_again, kAnyLink) {
  Scalable scalable(1);
  Scalable::Contexts& pair = scalable.contexts[0];
  Node peer;
  const fi_addr_t to_peer = scalable.owner.insert(peer.name());
  const fi_addr_t to_scalable = peer.insert(scalable.name());
  Buffer abandoned(kSmall);
  post(scalable, 0, abandoned, FI_ADDR_UNSPEC, 1);
  CHECK_OK(fi_close(&pair.rx->fid));
  peer.send_and_wait(kSmall, to_scalable, 1);

  Buffer offered(kLarge, 2);
  send(scalable, 0, offered, to_peer, 2);
  peer.await_arrivals(1);
  CHECK_EQ(fi_close(&scalable.ep->fid), -FI_EBUSY);
  close_counted(pair.tx);
  CHECK_OK(fi_close(&pair.cq->fid));
  abandoned.check_untouched();

  scalable.open(0);
  Buffer target(kSmall);
  post(scalable, 0, target, FI_ADDR_UNSPEC, 1);
  done(scalable, 0, target);
  target.check_holds(1);
  Buffer source(kLarge, 3);
  send(scalable, 0, source, to_peer, 3);
  peer.receive_and_check(kLarge, 3);
  done(scalable, 0, source);
  CHECK_OK(peer.recvmsg({.tag = 2, .context = context(0)}, FI_PEEK));
  peer.failed(context(0), FI_ENOMSG);
}

SCENARIO(contexts_hold_cq_data_until_they_are_opened, kOneSided) {
  Scalable scalable(2, kOneSidedCaps, 1);
  Node plain({.caps = kOneSidedCaps, .tx_flags = FI_DELIVERY_COMPLETE, .context_bits = kContextBits});
  Buffer window(kSmall);
  const Region region(scalable.owner, window, 1);
  Buffer source(kSmall, 1);
  const Remote remote = region.at(at_context(plain.insert(scalable.name()), 1));
  CHECK_OK(writemsg(plain, source, remote, FI_COMPLETION | FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA, 5));
  plain.done(source);
  scalable.open(1);
  CHECK_EQ(scalable.next(1).data, 5);
}

SCENARIO(contexts_that_open_again_inherit_no_completion_and_no_flag, kAnyLink) {
  Scalable scalable(1);
  Scalable::Contexts& pair = scalable.contexts[0];
  Node peer;
  const fi_addr_t to_peer = scalable.owner.insert(peer.name());
  uint64_t flags = FI_TRANSMIT | FI_INJECT | FI_MATCH_COMPLETE;
  CHECK_OK(fi_control(&pair.tx->fid, FI_SETOPSFLAG, &flags));
  Buffer earlier(kSmall, 1);
  send(scalable, 0, earlier, to_peer, 1);
  peer.await_arrivals(1);
  CHECK_OK(fi_close(&pair.rx->fid));
  close_counted(pair.tx);
  CHECK_OK(fi_close(&pair.cq->fid));

  scalable.open(0);
  peer.receive_and_check(kSmall, 1);
  Buffer later(kLarge, 2);
  send(scalable, 0, later, to_peer, 2);
  peer.receive_and_check(kLarge, 2);
  done(scalable, 0, later);
}

SCENARIO(contexts_refuse_what_is_not_theirs, kNoTraffic) {
  Scalable scalable(2, kMessageCaps, 1);
  const Scalable::Contexts& pair = scalable.contexts[0];
  fid_ep* other = nullptr;
  for (const int index : {-1, 2}) CHECK_EQ(fi_tx_context(scalable.ep, index, nullptr, &other, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_rx_context(scalable.ep, 0, nullptr, &other, nullptr), -FI_EBUSY);
  CHECK_EQ(fi_recv(pair.tx, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_EOPNOTSUPP);
  CHECK_EQ(fi_inject(pair.rx, nullptr, 0, 0), -FI_EOPNOTSUPP);
  CHECK_EQ(fi_inject(scalable.ep, nullptr, 0, 0), -FI_EOPNOTSUPP);
  CHECK_EQ(fi_scalable_ep_bind(scalable.ep, &pair.cq->fid, FI_RECV), -FI_EINVAL);
  CHECK_OK(fi_tx_context(scalable.ep, 1, nullptr, &other, nullptr));
  CHECK_EQ(fi_inject(other, nullptr, 0, 0), -FI_EOPBADSTATE);
  CHECK_EQ(fi_enable(other), -FI_ENOCQ);
  CHECK_OK(fi_close(&other->fid));

  fi_info* info = fi_dupinfo(scalable.owner.info);
  info->ep_attr->rx_ctx_cnt = 2;
  CHECK_EQ(fi_endpoint(scalable.owner.domain, info, &other, nullptr), -FI_EINVAL);
  static_cast<Address*>(info->src_addr)->v4.sin_port = htons(65534);
  CHECK_EQ(fi_scalable_ep(scalable.owner.domain, info, &other, nullptr), -FI_EINVAL);
  info->ep_attr->rx_ctx_cnt = 65;
  CHECK_EQ(fi_scalable_ep(scalable.owner.domain, info, &other, nullptr), -FI_EINVAL);
  fi_freeinfo(info);
}

SCENARIO(threads_each_open_and_use_a_pair_of_contexts, kAnyLink) {
  constexpr size_t kThreads = 3;
  Scalable a(kThreads, kMessageCaps, 0);
  Scalable b(kThreads, kMessageCaps, 0);
  const fi_addr_t to_b = a.owner.insert(b.name());
  std::vector<std::jthread> threads;
  for (size_t index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, index] {
      a.open(index);
      b.open(index);
      for (uint64_t seed = index; seed < 60; seed += kThreads) {
        Buffer source(kTierSizes[seed % kTierSizes.size()], seed);
        Buffer target(source.size());
        post(b, index, target, FI_ADDR_UNSPEC, seed);
        send(a, index, source, at_context(to_b, index), seed);
        done(b, index, target);
        done(a, index, source);
        target.check_holds(seed);
      }
    });
  }
}

}  // namespace
}  // namespace scenarios
