// Every way of calling for a send or a receive.
#include <cstring>
#include <vector>

#include "fixture/node.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kTag = 0xfedcba9876543210;
constexpr uint64_t kData = 0x8877665544332211;

enum SendForm { kSend, kSendVector, kSendMessage, kSendMessageData, kSendData, kInject, kInjectData, kSendForms };
enum ReceiveForm { kReceive, kReceiveVector, kReceiveMessage, kReceiveForms };

bool injects(int form) { return form == kInject || form == kInjectData; }
bool carries_data(int form) { return form == kSendMessageData || form == kSendData || form == kInjectData; }

std::array<iovec, 2> halves(Bytes bytes) {
  const size_t first = bytes.size / 2;
  return {{{bytes.data, first}, {bytes.data + first, bytes.size - first}}};
}

ssize_t send_untagged(int form, fid_ep* ep, Bytes bytes, fi_addr_t to) {
  const auto pieces = halves(bytes);
  const fi_msg message = {pieces.data(), nullptr, pieces.size(), to, bytes.data, kData};
  switch (form) {
    case kSend: return fi_send(ep, bytes.data, bytes.size, nullptr, to, bytes.data);
    case kSendVector: return fi_sendv(ep, pieces.data(), nullptr, pieces.size(), to, bytes.data);
    case kSendMessage: return fi_sendmsg(ep, &message, 0);
    case kSendMessageData: return fi_sendmsg(ep, &message, FI_REMOTE_CQ_DATA);
    case kSendData: return fi_senddata(ep, bytes.data, bytes.size, nullptr, kData, to, bytes.data);
    case kInject: return fi_inject(ep, bytes.data, bytes.size, to);
    default: return fi_injectdata(ep, bytes.data, bytes.size, kData, to);
  }
}

ssize_t send_tagged(int form, fid_ep* ep, Bytes bytes, fi_addr_t to) {
  const auto pieces = halves(bytes);
  const fi_msg_tagged message = {pieces.data(), nullptr, pieces.size(), to, kTag, 0, bytes.data, kData};
  switch (form) {
    case kSend: return fi_tsend(ep, bytes.data, bytes.size, nullptr, to, kTag, bytes.data);
    case kSendVector: return fi_tsendv(ep, pieces.data(), nullptr, pieces.size(), to, kTag, bytes.data);
    case kSendMessage: return fi_tsendmsg(ep, &message, 0);
    case kSendMessageData: return fi_tsendmsg(ep, &message, FI_REMOTE_CQ_DATA);
    case kSendData: return fi_tsenddata(ep, bytes.data, bytes.size, nullptr, kData, to, kTag, bytes.data);
    case kInject: return fi_tinject(ep, bytes.data, bytes.size, to, kTag);
    default: return fi_tinjectdata(ep, bytes.data, bytes.size, kData, to, kTag);
  }
}

ssize_t receive_untagged(int form, fid_ep* ep, Bytes bytes, fi_addr_t from) {
  const auto pieces = halves(bytes);
  const fi_msg message = {pieces.data(), nullptr, pieces.size(), from, bytes.data, 0};
  switch (form) {
    case kReceive: return fi_recv(ep, bytes.data, bytes.size, nullptr, from, bytes.data);
    case kReceiveVector: return fi_recvv(ep, pieces.data(), nullptr, pieces.size(), from, bytes.data);
    default: return fi_recvmsg(ep, &message, 0);
  }
}

ssize_t receive_tagged(int form, fid_ep* ep, Bytes bytes, fi_addr_t from) {
  const auto pieces = halves(bytes);
  const fi_msg_tagged message = {pieces.data(), nullptr, pieces.size(), from, kTag, 0, bytes.data, 0};
  switch (form) {
    case kReceive: return fi_trecv(ep, bytes.data, bytes.size, nullptr, from, kTag, 0, bytes.data);
    case kReceiveVector: return fi_trecvv(ep, pieces.data(), nullptr, pieces.size(), from, kTag, 0, bytes.data);
    default: return fi_trecvmsg(ep, &message, 0);
  }
}

void exchange(Pair& pair, uint64_t kind, int send_form, int receive_form, size_t size, bool posted_first) {
  const Note sender("send form", send_form);
  const Note receiver("receive form", receive_form);
  const Note length(posted_first ? "expected, size" : "unexpected, size", size);
  const bool tagged = kind == FI_TAGGED;
  const uint64_t seed = pair.b.counts().messages_received;
  Buffer source(size, seed);
  Buffer target(size + 7);
  const auto post = tagged ? receive_tagged : receive_untagged;

  if (posted_first) CHECK_OK(post(receive_form, pair.b.ep, target, pair.to_a));
  CHECK_OK((tagged ? send_tagged : send_untagged)(send_form, pair.a.ep, source, pair.to_b));
  if (injects(send_form)) source.blank();
  pair.b.await_arrivals(seed + 1);
  if (!posted_first) CHECK_OK(post(receive_form, pair.b.ep, target, pair.to_a));

  const Completion entry = pair.b.done(target);
  CHECK_EQ(entry.flags, kind | FI_RECV | (carries_data(send_form) ? FI_REMOTE_CQ_DATA : 0));
  CHECK_EQ(entry.len, size);
  CHECK_EQ(entry.data, carries_data(send_form) ? kData : 0);
  CHECK_EQ(entry.tag, tagged ? kTag : 0);
  CHECK_EQ(entry.source, pair.to_a);
  target.check_prefix(size, seed);
  if (!injects(send_form)) CHECK_EQ(pair.a.done(source).flags, kind | FI_SEND);
}

void try_every_form(uint64_t kind) {
  Pair pair;
  for (const size_t size : {size_t{0}, size_t{1}, kInjectSize, kTierSizes[2], kLarge}) {
    for (int send_form = 0; send_form < kSendForms; ++send_form) {
      if (injects(send_form) && size > kInjectSize) continue;
      for (int receive_form = 0; receive_form < kReceiveForms; ++receive_form) {
        for (const bool posted_first : {true, false}) exchange(pair, kind, send_form, receive_form, size, posted_first);
      }
    }
  }
}

SCENARIO(forms_untagged, kAlsoOnGpu) { try_every_form(FI_MSG); }

SCENARIO(nic_forms_tagged, kAlsoOnGpu) { try_every_form(FI_TAGGED); }

// Pieces of random sizes, the first and perhaps others empty, each in an allocation of its own.
struct Scattered {
  Scattered(size_t total, size_t count, Random& random) {
    for (size_t i = 0; i < count; ++i) {
      const size_t size = i + 1 == count ? total : i == 0 ? 0 : random.below(total / 2 + 1);
      pieces.emplace_back(size);
      total -= size;
    }
    for (Buffer& piece : pieces) vector.push_back({piece.data(), piece.size()});
  }

  void copy_from(const uint8_t* bytes) {
    for (Buffer& piece : pieces) bytes = (std::memcpy(piece.data(), bytes, piece.size()), bytes + piece.size());
  }

  void copy_to(uint8_t* bytes) {
    for (Buffer& piece : pieces) {
      std::memcpy(bytes, piece.data(), piece.size());
      bytes += piece.size();
      check_blank(piece.data() + piece.size(), 1);
    }
  }

  std::vector<Buffer> pieces;
  std::vector<iovec> vector;
};

SCENARIO(nic_vectors_are_cut_differently_at_each_end, kAnyLink) {
  Pair pair;
  const size_t limit = pair.a.info->tx_attr->iov_limit;
  CHECK_EQ(limit, 8);
  Random random(1);
  uint64_t seed = 0;
  for (const size_t size : {kTierSizes[0], kTierSizes[1], kTierSizes[2], kTierSizes[3], kMiB}) {
    for (const auto& [send_count, receive_count] : {std::pair{limit, limit}, {1, limit}, {limit, 1}, {3, 5}}) {
      const Note note("size", size);
      const Note counts("pieces sent", send_count);
      Buffer whole(size, ++seed);
      Scattered source(size, send_count, random);
      Scattered target(size, receive_count, random);
      source.copy_from(whole.data());
      CHECK_OK(fi_trecvv(pair.b.ep, target.vector.data(), nullptr, receive_count, FI_ADDR_UNSPEC, 1, 0, context(1)));
      CHECK_OK(fi_tsendv(pair.a.ep, source.vector.data(), nullptr, send_count, pair.to_b, 1, context(2)));
      // The arrays are the caller's again.
      source.vector.assign(send_count, {});
      target.vector.assign(receive_count, {});
      CHECK_EQ(pair.b.done(context(1)).len, size);
      pair.a.done(context(2));
      whole.blank();
      target.copy_to(whole.data());
      whole.check_holds(seed);
    }
  }
}

SCENARIO(zero_bytes_need_no_buffer, kAlsoOnGpu) {
  Pair pair({.counters = true});
  for (uint64_t i = 0; i < 2; ++i) CHECK_OK(fi_recv(pair.b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(i)));
  CHECK_OK(fi_recvv(pair.b.ep, nullptr, nullptr, 0, FI_ADDR_UNSPEC, context(2)));
  CHECK_OK(fi_trecvv(pair.b.ep, nullptr, nullptr, 0, FI_ADDR_UNSPEC, kTag, 0, context(3)));
  CHECK_OK(fi_senddata(pair.a.ep, nullptr, 0, nullptr, kData, pair.to_b, context(0)));
  CHECK_OK(fi_inject(pair.a.ep, nullptr, 0, pair.to_b));
  CHECK_OK(fi_sendv(pair.a.ep, nullptr, nullptr, 0, pair.to_b, context(2)));
  CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .tag = kTag, .context = context(3)}, FI_MATCH_COMPLETE));
  for (uint64_t i = 0; i < 4; ++i) {
    const Completion entry = pair.b.done(context(i));
    CHECK_EQ(entry.len, 0);
    CHECK_EQ(entry.data, i == 0 ? kData : 0);
  }
  pair.a.drain(3);
  POLL_UNTIL(fi_cntr_read(pair.a.sent) == 4);
  CHECK_EQ(fi_cntr_read(pair.b.received), 4);
}

SCENARIO(contexts_may_be_null_and_descriptors_garbage, kAlsoOnGpu) {
  Pair pair;
  CHECK_EQ(pair.a.info->mode, 0);
  CHECK_EQ(pair.a.info->domain_attr->mr_mode & FI_MR_LOCAL, 0);
  void* garbage = context(7);
  for (const size_t size : kTierSizes) {
    Buffer source(size, size);
    Buffer target(size);
    CHECK_OK(fi_trecv(pair.b.ep, target.data(), size, garbage, FI_ADDR_UNSPEC, 1, 0, nullptr));
    CHECK_OK(fi_tsend(pair.a.ep, source.data(), size, garbage, pair.to_b, 1, nullptr));
    pair.a.done(nullptr);
    CHECK_EQ(pair.b.done(nullptr).len, size);
    target.check_holds(size);
  }
}

SCENARIO(registered_buffers_may_bring_their_descriptors, kAlsoOnGpu) {
  Pair pair;
  Buffer source(kLarge, 1);
  Buffer target(kLarge);
  fid_mr* readable = nullptr;
  fid_mr* writable = nullptr;
  CHECK_OK(fi_mr_reg(pair.a.domain, source.data(), kLarge, FI_SEND, 0, 1, 0, &readable, nullptr));
  CHECK_OK(fi_mr_reg(pair.b.domain, target.data(), kLarge, FI_RECV, 0, 1, 0, &writable, nullptr));
  for (const size_t size : kTierSizes) {
    CHECK_OK(fi_recv(pair.b.ep, target.data(), kLarge, fi_mr_desc(writable), FI_ADDR_UNSPEC, target.data()));
    CHECK_OK(fi_send(pair.a.ep, source.data(), size, fi_mr_desc(readable), pair.to_b, source.data()));
    pair.a.done(source);
    pair.b.done(target);
    target.check_prefix(size, 1);
  }
  CHECK_OK(fi_close(&readable->fid));
  CHECK_OK(fi_close(&writable->fid));
}

// One buffer is rewritten after each call: before there is a connection, and then over one.
SCENARIO(nic_injects_copy_before_they_return, kAlsoOnGpu) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  constexpr uint64_t kRounds = 20;
  for (const size_t size : {kInjectSize, kSmall, kTierSizes[1]}) {
    Buffer source(size);
    for (uint64_t round = 0; round < kRounds; ++round) {
      source.refill(round);
      if (round % 2 == 0) {
        pair.a.inject(source, pair.to_b, round);
      } else {
        CHECK_OK(pair.a.sendmsg({.bytes = source, .peer = pair.to_b, .tag = round}, FI_INJECT));
      }
    }
    source.blank();
    for (uint64_t round = 0; round < kRounds; ++round) pair.b.receive_and_check(size, round);
    pair.a.drain(kRounds / 2);  // the flag gives an entry, and the call none
    pair.a.check_quiet();
  }
}

SCENARIO(nic_a_reused_buffer_carries_its_new_contents, kAlsoOnGpu) {
  Pair pair;
  for (const size_t size : kTierSizes) {
    Buffer source(size);
    for (uint64_t round = 0; round < 20; ++round) {
      source.refill(round);
      pair.a.send(source, pair.to_b, round);
      pair.b.receive_and_check(size, round);
      pair.a.done(source);
    }
  }
}

SCENARIO(more_is_only_a_hint, kAlsoOnGpu) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  pair.round_trip();
  Buffer source(kSmall, 1);
  Buffer target(kSmall);
  CHECK_OK(pair.b.recvmsg({.bytes = target, .tag = 1}, FI_MORE));
  CHECK_OK(pair.a.sendmsg({.bytes = source, .peer = pair.to_b, .tag = 1}, FI_MORE));
  pair.a.done(source);
  pair.b.done(target);
  target.check_holds(1);
}

SCENARIO(sends_to_self_use_no_link, kNoTraffic) {
  Node node;
  const fi_addr_t self = node.insert(node.name());
  uint64_t seed = 0;
  for (const size_t size : {size_t{0}, kTierSizes[0], kTierSizes[1], kTierSizes[2], kTierSizes[3], 4 * kMiB}) {
    CHECK_EQ(transfer(node, self, node, size, ++seed).source, self);
    Buffer source(size, ++seed);
    node.send(source, self, seed);
    node.await_arrivals(seed);
    node.receive_and_check(size, seed, self);
    node.done(source);
  }
  Buffer injected(kInjectSize, ++seed);
  node.inject(injected, self, seed);
  injected.blank();
  node.receive_and_check(kInjectSize, seed);
  CHECK_EQ(node.counts().self_sends, seed);
}

}  // namespace
}  // namespace scenarios
