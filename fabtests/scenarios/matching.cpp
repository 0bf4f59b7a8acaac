// Which receive gets which message: tags, sources, order, peek, claim, discard, cancel and truncation.
#include <algorithm>
#include <vector>

#include "fixture/node.hpp"

namespace scenarios {
namespace {

// Two senders and the node that they send to.
struct Trio {
  // One byte, which has arrived when this returns.
  void deliver(size_t sender, uint64_t tag, uint8_t value) {
    const uint64_t arrived = receiver.counts().messages_received;
    senders[sender].inject({&value, 1}, to_receiver[sender], tag);
    receiver.await_arrivals(arrived + 1);
  }

  uint8_t take(uint64_t tag, fi_addr_t source, uint64_t ignore) {
    uint8_t value = 0;
    receiver.post({&value, 1}, tag, source, ignore);
    receiver.done(&value);
    return value;
  }

  Node receiver;
  std::array<Node, 2> senders = {Node(), Node()};
  std::array<fi_addr_t, 2> to_receiver = {senders[0].insert(receiver.name()), senders[1].insert(receiver.name())};
  std::array<fi_addr_t, 2> from = {receiver.insert(senders[0].name()), receiver.insert(senders[1].name())};
};

SCENARIO(every_bit_of_a_tag_counts, kAlsoOnGpu) {
  Pair pair;
  for (uint64_t bit = 0; bit < 64; ++bit) {
    CHECK_OK(pair.b.recvmsg({.tag = uint64_t{1} << bit, .context = context(bit)}, 0));
  }
  for (uint64_t bit = 64; bit-- > 0;) pair.a.inject({}, pair.to_b, uint64_t{1} << bit);
  for (uint64_t bit = 0; bit < 64; ++bit) CHECK_EQ(pair.b.done(context(bit)).tag, uint64_t{1} << bit);
  for (const uint64_t tag : {uint64_t{0}, ~uint64_t{0}}) transfer(pair.a, pair.to_b, pair.b, kSmall, tag);
}

SCENARIO(ignored_bits_are_ignored_on_both_sides, kAlsoOnGpu) {
  Pair pair;
  CHECK_OK(pair.b.recvmsg({.tag = 0x12ff, .ignore = 0x00ff, .context = context(0)}, 0));
  pair.a.inject({}, pair.to_b, 0x1334);
  pair.a.inject({}, pair.to_b, 0x1234);
  CHECK_EQ(pair.b.done(context(0)).tag, 0x1234);
  CHECK_OK(pair.b.recvmsg({.tag = 0xff34, .ignore = 0xff00, .context = context(1)}, 0));
  CHECK_EQ(pair.b.done(context(1)).tag, 0x1334);
}

SCENARIO(tagged_and_untagged_never_meet, kAlsoOnGpu) {
  Pair pair;
  CHECK_OK(pair.b.recvmsg({.ignore = kAnyTag, .context = context(0)}, 0));
  CHECK_OK(fi_inject(pair.a.ep, nullptr, 0, pair.to_b));
  pair.b.await_arrivals(1);
  pair.b.check_quiet();
  pair.a.inject({}, pair.to_b, 0);
  pair.b.done(context(0));

  CHECK_OK(fi_recv(pair.b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
  pair.b.done(context(1));
  CHECK_OK(fi_recv(pair.b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(2)));
  pair.a.inject({}, pair.to_b, 0);
  pair.b.await_arrivals(3);
  pair.b.check_quiet();
}

SCENARIO(exact_and_wildcard_receives_match_in_posting_order, kAlsoOnGpu) {
  Trio trio;
  const std::array<Message, 4> kinds = {{{.peer = trio.from[0], .tag = 5},
                                         {.peer = FI_ADDR_UNSPEC, .tag = 5},
                                         {.peer = trio.from[0], .ignore = kAnyTag},
                                         {.peer = FI_ADDR_UNSPEC, .ignore = kAnyTag}}};
  std::array<size_t, 4> order = {0, 1, 2, 3};
  do {
    std::array<uint8_t, 4> got{};
    for (size_t i = 0; i < 4; ++i) {
      const Message& kind = kinds[order[i]];
      trio.receiver.post({&got[i], 1}, kind.tag, kind.peer, kind.ignore);
    }
    for (uint8_t i = 0; i < 4; ++i) trio.senders[0].inject({&i, 1}, trio.to_receiver[0], 5);
    trio.receiver.drain(4);
    for (size_t i = 0; i < 4; ++i) CHECK_EQ(got[i], i);
  } while (std::next_permutation(order.begin(), order.end()));
}

// Compares with the plainest implementation of the rules: two lists, searched from the front.
SCENARIO(random_matching_agrees_with_a_model, kAlsoOnGpu) {
  struct Arrival {
    size_t sender;
    uint64_t tag;
    uint8_t value;
  };
  struct Receive {
    fi_addr_t source;
    uint64_t tag;
    uint64_t ignore;
    uint8_t* value;
  };
  constexpr size_t kSteps = 600;
  std::vector<uint8_t> values(kSteps);
  std::vector<Arrival> unexpected;
  std::vector<Receive> posted;
  Trio trio;
  Random random(3);
  const auto fits = [&](const Receive& receive, const Arrival& arrival) {
    return (receive.source == FI_ADDR_UNSPEC || receive.source == trio.from[arrival.sender]) &&
           ((receive.tag ^ arrival.tag) & ~receive.ignore) == 0;
  };
  const auto expect = [&](const Receive& receive, const Arrival& arrival) {
    const Completion entry = trio.receiver.done(receive.value);
    CHECK_EQ(*receive.value, arrival.value);
    CHECK_EQ(entry.tag, arrival.tag);
    CHECK_EQ(entry.source, trio.from[arrival.sender]);
  };

  for (size_t step = 0; step < kSteps; ++step) {
    const Note note("step", step);
    const bool sends_lead = step / 50 % 2 == 0;
    if (random.below(4) < (sends_lead ? 3U : 1U)) {
      const Arrival arrival = {random.below(2), random.below(4), static_cast<uint8_t>(step)};
      trio.deliver(arrival.sender, arrival.tag, arrival.value);
      const auto match = std::find_if(posted.begin(), posted.end(), [&](auto& it) { return fits(it, arrival); });
      if (match == posted.end()) {
        unexpected.push_back(arrival);
      } else {
        expect(*match, arrival);
        posted.erase(match);
      }
    } else {
      const Receive receive = {random.below(2) == 0 ? FI_ADDR_UNSPEC : trio.from[random.below(2)], random.below(4),
                               random.below(2) * random.below(4), &values[step]};
      trio.receiver.post({receive.value, 1}, receive.tag, receive.source, receive.ignore);
      const auto match =
          std::find_if(unexpected.begin(), unexpected.end(), [&](auto& it) { return fits(receive, it); });
      if (match == unexpected.end()) {
        posted.push_back(receive);
      } else {
        expect(receive, *match);
        unexpected.erase(match);
      }
    }
  }
}

SCENARIO(directed_receives_pass_over_other_peers, kAlsoOnGpu) {
  Trio trio;
  trio.deliver(0, 1, 10);
  trio.deliver(1, 1, 11);
  trio.deliver(0, 1, 12);
  CHECK_EQ(trio.take(1, trio.from[1], 0), 11);
  CHECK_EQ(trio.take(0, FI_ADDR_UNSPEC, kAnyTag), 10);

  uint8_t value = 0;
  CHECK_OK(fi_recv(trio.receiver.ep, &value, 1, nullptr, trio.from[1], &value));
  CHECK_OK(fi_inject(trio.senders[0].ep, "a", 1, trio.to_receiver[0]));
  trio.receiver.await_arrivals(4);
  CHECK_OK(fi_inject(trio.senders[1].ep, "b", 1, trio.to_receiver[1]));
  CHECK_EQ(trio.receiver.done(&value).source, trio.from[1]);
  CHECK_EQ(value, 'b');
}

SCENARIO(the_source_is_ignored_without_directed_recv, kAlsoOnGpu) {
  Node receiver({.caps = FI_MSG | FI_TAGGED});
  Node sender;
  const fi_addr_t other = receiver.insert(receiver.name());
  const fi_addr_t to_receiver = sender.insert(receiver.name());
  for (const fi_addr_t source : {other, fi_addr_t{12345}}) {
    sender.send_and_wait(kSmall, to_receiver, 1);
    receiver.receive_and_check(kSmall, 1, source);
  }
}

constexpr uint64_t kMany = 10000;

// Visits every number below kMany once, out of order.
uint64_t shuffled(uint64_t index) { return index * 7919 % kMany; }

void post_many(Pair& pair, std::vector<uint64_t>& values) {
  for (uint64_t tag = 0; tag < kMany; ++tag) {
    pair.b.post({reinterpret_cast<uint8_t*>(&values[tag]), 8}, tag, tag % 2 == 0 ? pair.to_a : FI_ADDR_UNSPEC);
  }
}

void send_many(Pair& pair) {
  for (uint64_t i = 0; i < kMany; ++i) {
    uint64_t value = ~shuffled(i);
    pair.a.inject({reinterpret_cast<uint8_t*>(&value), 8}, pair.to_b, shuffled(i));
  }
}

SCENARIO(ten_thousand_posted_receives, kNoRnr | kAlsoOnGpu) {
  Pair pair({.cq_size = 100});
  std::vector<uint64_t> values(kMany);
  post_many(pair, values);
  send_many(pair);
  pair.b.drain(kMany);
  for (uint64_t tag = 0; tag < kMany; ++tag) CHECK_EQ(values[tag], ~tag);
  CHECK_EQ(pair.b.counts().unexpected_messages, 0);
}

SCENARIO(ten_thousand_unexpected_messages, kNoRnr | kAlsoOnGpu) {
  Pair pair({.cq_size = 100});
  std::vector<uint64_t> values(kMany);
  send_many(pair);
  pair.b.await_arrivals(kMany);
  post_many(pair, values);
  pair.b.drain(kMany);
  for (uint64_t tag = 0; tag < kMany; ++tag) CHECK_EQ(values[tag], ~tag);
  CHECK_EQ(pair.b.counts().unexpected_messages, kMany);
}

SCENARIO(a_peek_that_misses_is_an_error_entry, kAlsoOnGpu) {
  Trio trio;
  fi_context claim{};
  trio.deliver(0, 1, 10);
  for (const uint64_t flags : {0ULL, FI_CLAIM, FI_DISCARD}) {
    CHECK_OK(trio.receiver.recvmsg({.tag = 2, .context = &claim}, FI_PEEK | flags));
    trio.receiver.failed(&claim, FI_ENOMSG);
    CHECK_OK(trio.receiver.recvmsg({.peer = trio.from[1], .tag = 1, .context = &claim}, FI_PEEK | flags));
    trio.receiver.failed(&claim, FI_ENOMSG);
  }
  // None of them stayed queued.
  trio.deliver(0, 2, 20);
  CHECK_EQ(trio.take(2, FI_ADDR_UNSPEC, 0), 20);
  CHECK_EQ(trio.take(1, FI_ADDR_UNSPEC, 0), 10);
}

// Sends a message with CQ data, and waits until it lies unexpected at b.
void leave_unexpected(Pair& pair, Bytes source, uint64_t tag) {
  const uint64_t arrived = pair.b.counts().messages_received;
  CHECK_OK(pair.a.sendmsg({.bytes = source, .peer = pair.to_b, .tag = tag, .data = ~tag}, FI_REMOTE_CQ_DATA));
  pair.b.await_arrivals(arrived + 1);
}

void check_describes(const Completion& entry, size_t length, uint64_t tag) {
  CHECK_EQ(entry.len, length);
  CHECK_EQ(entry.tag, tag);
  CHECK_EQ(entry.data, ~tag);
  constexpr uint64_t kFlags = FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA;
  CHECK_EQ(entry.flags & kFlags, kFlags);
}

SCENARIO(a_peek_finds_only_what_an_earlier_call_has_taken_in, kShmOnly | kAlsoOnGpu) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  pair.round_trip();
  Buffer source(kSmall, 1);
  pair.a.inject(source, pair.to_b, 1);
  for (const int peek : {0, 1}) CHECK_OK(pair.b.recvmsg({.tag = 1, .context = context(peek)}, FI_PEEK));
  pair.b.failed(context(0), FI_ENOMSG);
  pair.b.done(context(1));
  pair.b.receive_and_check(kSmall, 1);
}

SCENARIO(a_peek_describes_the_message_and_leaves_it, kAlsoOnGpu) {
  Pair pair;
  for (const size_t size : kTierSizes) {
    Buffer source(size, size);
    Buffer offered(size);
    leave_unexpected(pair, source, size);
    for (const Message& peek : {Message{.ignore = kAnyTag, .context = context(0)},
                                Message{.bytes = offered, .peer = pair.to_a, .tag = size}}) {
      CHECK_OK(pair.b.recvmsg(peek, FI_PEEK));
      const Completion entry = pair.b.done(peek.context);
      check_describes(entry, size, size);
      CHECK(entry.buf == nullptr);
      CHECK_EQ(entry.source, pair.to_a);
    }
    offered.check_untouched();
    pair.b.receive_and_check(size, size);
    pair.a.done(source);
  }
}

SCENARIO(nic_a_claim_is_found_by_its_context_alone, kAlsoOnGpu) {
  Node decoy;
  Pair pair;
  const fi_addr_t wrong_source = pair.b.insert(decoy.name());
  for (const size_t size : kTierSizes) {
    const Note note("size", size);
    std::array<Buffer, 3> sources = {Buffer(size, 0), Buffer(size, 1), Buffer(size, 2)};
    for (Buffer& source : sources) leave_unexpected(pair, source, 2);
    std::array<fi_context, 2> claims{};
    for (fi_context& claim : claims) {
      CHECK_OK(pair.b.recvmsg({.tag = 2, .context = &claim}, FI_PEEK | FI_CLAIM));
      check_describes(pair.b.done(&claim), size, 2);
    }
    pair.b.receive_and_check(size, 2);  // the third, since the others are spoken for
    for (const size_t index : {1, 0}) {
      Buffer target(size);
      CHECK_OK(pair.b.recvmsg({.bytes = target, .peer = wrong_source, .tag = 99, .context = &claims[index]}, FI_CLAIM));
      const Completion entry = pair.b.done(&claims[index]);
      check_describes(entry, size, 2);
      CHECK_EQ(entry.source, pair.to_a);
      target.check_holds(index);
    }
    pair.a.drain(sources.size());
  }
}

SCENARIO(a_discard_drops_the_message_and_releases_its_sender, kAlsoOnGpu) {
  Pair pair;
  for (const size_t size : kTierSizes) {
    for (const bool claimed_first : {false, true}) {
      const Note note(claimed_first ? "claimed, size" : "size", size);
      Buffer source(size, 1);
      Buffer offered(size);
      fi_context claim{};
      leave_unexpected(pair, source, 1);
      if (claimed_first) {
        CHECK_OK(pair.b.recvmsg({.tag = 1, .context = &claim}, FI_PEEK | FI_CLAIM));
        pair.b.done(&claim);
      }
      CHECK_OK(pair.b.recvmsg({.bytes = offered, .tag = 1, .context = &claim},
                              FI_DISCARD | (claimed_first ? FI_CLAIM : FI_PEEK)));
      pair.b.done(&claim);
      pair.a.done(source);
      offered.check_untouched();
      CHECK_OK(pair.b.recvmsg({.tag = 1, .context = &claim}, FI_PEEK));
      pair.b.failed(&claim, FI_ENOMSG);
      pair.transfer(size);
      CHECK_EQ(pair.b.counts().unexpected_bytes, 0);
    }
  }
}

SCENARIO(a_cancelled_receive_ends_once_and_matches_nothing, kAlsoOnGpu) {
  Pair pair;
  Buffer cancelled(kSmall);
  for (const fi_addr_t source : {pair.to_a, FI_ADDR_UNSPEC}) {
    for (const uint64_t ignore : {uint64_t{0}, kAnyTag}) {
      pair.b.post(cancelled, 1, source, ignore);
      CHECK_OK(fi_cancel(&pair.b.ep->fid, cancelled.data()));
      CHECK_EQ(pair.b.failed(cancelled.data(), FI_ECANCELED).flags, FI_TAGGED | FI_RECV);
      transfer(pair.a, pair.to_b, pair.b, kSmall, 1);
    }
  }
  CHECK_OK(fi_recv(pair.b.ep, cancelled.data(), kSmall, nullptr, FI_ADDR_UNSPEC, cancelled.data()));
  CHECK_OK(fi_cancel(&pair.b.ep->fid, cancelled.data()));
  CHECK_EQ(pair.b.failed(cancelled.data(), FI_ECANCELED).flags, FI_MSG | FI_RECV);
  CHECK_OK(fi_inject(pair.a.ep, "x", 1, pair.to_b));
  pair.round_trip();
  cancelled.check_untouched();
}

SCENARIO(cancel_takes_one_receive_of_those_that_share_a_context, kAlsoOnGpu) {
  Pair pair;
  for (const uint64_t number : {0, 1, 1, 2}) CHECK_OK(pair.b.recvmsg({.tag = 1, .context = context(number)}, 0));
  CHECK_OK(fi_cancel(&pair.b.ep->fid, context(1)));
  pair.b.failed(context(1), FI_ECANCELED);
  for (const uint64_t number : {0, 1, 2}) {
    pair.a.inject({}, pair.to_b, 1);
    CHECK_EQ(number_of(pair.b.next().op_context), number);
  }
  // Too late now, and that leaves no entry.
  fi_cancel(&pair.b.ep->fid, context(1));
  pair.b.check_quiet();
}

SCENARIO(a_receive_that_has_matched_outlives_its_cancel, kAlsoOnGpu) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  Buffer source(kMiB, 1);
  Buffer target(kMiB);
  leave_unexpected(pair, source, 1);
  pair.b.post(target, 1);
  fi_cancel(&pair.b.ep->fid, target.data());
  pair.b.done(target);
  pair.a.done(source);
  target.check_holds(1);
}

void truncate_message(Pair& pair, size_t size, size_t room, bool posted_first) {
  const Note note(posted_first ? "expected, size" : "unexpected, size", size);
  const Note space("room", room);
  Buffer source(size, size);
  Buffer target(room);
  if (posted_first) pair.b.post(target, 7);
  leave_unexpected(pair, source, 7);
  if (!posted_first) pair.b.post(target, 7);
  const Completion entry = pair.b.failed(target.data(), FI_ETRUNC);
  check_describes(entry, room, 7);
  CHECK_EQ(entry.olen, size - room);
  pair.a.done(source);
  pair.transfer(size);
  target.check_holds(size);
}

SCENARIO(nic_truncation_in_each_tier, kAlsoOnGpu) {
  Pair pair;
  for (const size_t size : kTierSizes) {
    for (const size_t room : {size_t{0}, size_t{5}, size / 2, size - 1}) {
      for (const bool posted_first : {true, false}) truncate_message(pair, size, room, posted_first);
    }
  }
}

SCENARIO(truncation_on_the_copying_path, kShmOnly) {
  set("SINGLE_COPY", "0");
  Pair pair;
  for (const size_t room : {size_t{0}, kFramePayload, kLarge - 1}) truncate_message(pair, kLarge, room, true);
  CHECK_EQ(pair.b.counts().direct_bytes, 0);
}

SCENARIO(truncation_of_a_claimed_message, kAlsoOnGpu) {
  Pair pair;
  for (const size_t size : kTierSizes) {
    Buffer source(size, 1);
    Buffer target(size / 2);
    fi_context claim{};
    leave_unexpected(pair, source, 1);
    CHECK_OK(pair.b.recvmsg({.tag = 1, .context = &claim}, FI_PEEK | FI_CLAIM));
    pair.b.done(&claim);
    CHECK_OK(pair.b.recvmsg({.bytes = target, .context = &claim}, FI_CLAIM));
    CHECK_EQ(pair.b.failed(&claim, FI_ETRUNC).olen, size / 2);
    pair.a.done(source);
    target.check_holds(1);
  }
}

}  // namespace
}  // namespace scenarios
