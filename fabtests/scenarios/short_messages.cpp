// Short messages from a thread that has had its worker to itself for a while, and the packing of bursts.
#include <vector>

#include "fixture/node.hpp"

namespace scenarios {
namespace {

void warm_up(Pair& pair) {
  pair.round_trip();
  for (int poll = 0; poll < 300; ++poll) poll_all();
}

SCENARIO(nic_short_messages_of_every_size_and_form, kNoRnr) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  warm_up(pair);
  for (uint64_t round = 0; round < uint64_t{66} * 4; ++round) {
    const Note note("round", round);
    const size_t size = round / 4;
    const bool with_data = round % 2 == 1;
    const bool injected = round % 4 < 2;
    Buffer source(size, round);
    Buffer target(80);
    fid_ep* ep = pair.a.ep;
    pair.b.post(target, round, round % 3 == 0 ? pair.to_a : FI_ADDR_UNSPEC);
    if (injected) {
      CHECK_OK(with_data ? fi_tinjectdata(ep, source.data(), size, ~round, pair.to_b, round)
                         : fi_tinject(ep, source.data(), size, pair.to_b, round));
      source.blank();
    } else {
      CHECK_OK(with_data ? fi_tsenddata(ep, source.data(), size, nullptr, ~round, pair.to_b, round, context(0))
                         : fi_tsend(ep, source.data(), size, nullptr, pair.to_b, round, context(0)));
      CHECK_EQ(pair.a.done(context(0)).flags, FI_SEND | FI_TAGGED);
    }
    const Completion entry = pair.b.done(target);
    CHECK_EQ(entry.flags, FI_RECV | FI_TAGGED | (with_data ? FI_REMOTE_CQ_DATA : 0));
    CHECK_EQ(entry.len, size);
    CHECK_EQ(entry.tag, round);
    CHECK_EQ(entry.source, pair.to_a);
    if (with_data) CHECK_EQ(entry.data, ~round);
    target.check_prefix(size, round);
  }
}

SCENARIO(short_messages_fill_each_format_and_no_more, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  const std::array<std::pair<fi_cq_format, size_t>, 4> formats{{{FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
                                                                {FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
                                                                {FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)},
                                                                {FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry)}}};
  for (const auto& [format, size] : formats) {
    Pair pair({.cq_format = format});
    warm_up(pair);
    pair.b.polled = false;
    std::vector<Buffer> targets(3, Buffer(kSmall));
    for (Buffer& target : targets) pair.b.post(target, 1);
    for (Buffer& target : targets) pair.a.inject(target, pair.to_b, 1);
    for (size_t taken = 0; taken < targets.size();) {
      Buffer entries(3 * size);
      ssize_t count = 0;
      POLL_UNTIL((count = fi_cq_read(pair.b.cq, entries.data(), 2)) > 0);
      CHECK_LE(count, 2);
      check_blank(entries.data() + count * size, entries.size() - count * size);
      for (ssize_t index = 0; index < count; ++index)
        CHECK(*reinterpret_cast<void**>(entries.data() + index * size) == targets[taken++].data());
    }
  }
}

SCENARIO(short_messages_from_a_busy_peer_starve_no_other, kShmOnly) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  Node quiet;
  const fi_addr_t to_b = quiet.insert(pair.b.name());
  transfer(quiet, to_b, pair.b, kSmall, 1);
  warm_up(pair);
  Buffer scrap(kSmall);
  for (int i = 0; i < 100; ++i) {
    pair.b.post(scrap, 1);
    pair.a.inject(scrap, pair.to_b, 1);
  }
  quiet.inject(scrap, to_b, 1);
  fi_addr_t source = pair.to_a;
  for (int reads = 0; source == pair.to_a; ++reads) {
    CHECK_LE(reads, 40);
    fi_cq_tagged_entry entry{};
    CHECK_EQ(fi_cq_readfrom(pair.b.cq, &entry, 1, &source), 1);
  }
  pair.b.polled = false;
  pair.b.close_endpoint();
}

// Returns the packets that it took.
uint64_t send_burst_and_compute(Pair& pair, uint64_t count) {
  const uint64_t packets = pair.a.counts().verbs_packets;
  pair.a.polled = false;
  Buffer source(40);
  for (uint64_t i = 0; i < count; ++i) {
    source.refill(i);
    pair.a.inject({source.data(), i % 40}, pair.to_b, i);
  }
  for (uint64_t i = 0; i < count; ++i) {
    Buffer target(source.size());
    pair.b.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
    CHECK_EQ(pair.b.done(target).tag, i);
    target.check_prefix(i % 40, i);
  }
  pair.a.polled = true;
  return pair.a.counts().verbs_packets - packets;
}

SCENARIO(nic_a_burst_is_packed_and_its_tail_leaves_unasked, kVerbsOnly | kNoRnr) {
  Pair pair;
  warm_up(pair);
  CHECK_LE(send_burst_and_compute(pair, 2000), 500);
  CHECK_GE(pair.a.counts().packed_frames, 1500);
}

SCENARIO(no_message_of_a_burst_of_sixteen_is_held_back, kVerbsOnly | kNotOnIwarp) {
  Pair pair;
  warm_up(pair);
  // The first bursts widen the window. With no poll between them, two would be one long burst.
  for (int round = 0; round < 6; ++round) {
    send_burst_and_compute(pair, 16);
    pair.round_trip();
  }
  const fi_xfer_counts before = pair.a.counts();
  for (uint64_t tag = 0; tag < 16; ++tag) pair.a.inject({}, pair.to_b, tag);
  CHECK_GE(pair.a.counts().verbs_packets, before.verbs_packets + 16);
  CHECK_EQ(pair.a.counts().packed_frames, before.packed_frames);
  for (uint64_t tag = 0; tag < 16; ++tag) pair.b.receive_and_check(0, tag);
}

SCENARIO(a_lone_message_is_never_held_back, kVerbsOnly) {
  Pair pair;
  for (int round = 0; round < 20; ++round) {
    pair.round_trip();
    const uint64_t packets = pair.a.counts().verbs_packets;
    pair.a.inject({}, pair.to_b, 1);
    CHECK_GE(pair.a.counts().verbs_packets, packets + 1);
    pair.b.receive_and_check(0, 1);
  }
}

SCENARIO(nothing_is_packed_without_the_service_thread, kVerbsOnly) {
  set("PROGRESS_THREAD", "0");
  Pair pair;
  warm_up(pair);
  CHECK_EQ(send_burst_and_compute(pair, 6), 6);
}

// The link tries copying them twice after a while, and keeps to it if that is faster.
SCENARIO(large_messages_arrive_whichever_way_they_are_copied, kShmOnly) {
  Pair pair;
  POLL_UNTIL((pair.transfer(kLarge), pair.b.counts().copied_bytes >= 2 * kLarge));
  CHECK_GE(pair.b.counts().direct_bytes, 16 * kLarge);
}

}  // namespace
}  // namespace scenarios
