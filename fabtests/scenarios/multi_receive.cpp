// Buffers that take many messages.
#include <vector>

#include "fixture/node.hpp"

namespace scenarios {
namespace {

void set_minimum(const Node& node, size_t minimum) {
  CHECK_OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum));
}

void post_multi(const Node& node, Bytes bytes, uint64_t flags = 0) {
  const iovec piece = {bytes.data, bytes.size};
  const fi_msg message = {&piece, nullptr, 1, FI_ADDR_UNSPEC, bytes.data, 0};
  CHECK_OK(fi_recvmsg(node.ep, &message, FI_MULTI_RECV | flags));
}

// Untagged messages from a. Each carries its number as CQ data, and is made from it.
class Feed {
 public:
  explicit Feed(Pair& pair) : pair_(pair) {}

  void send(size_t size) {
    Buffer& source = sources_.emplace_back(size, sources_.size());
    CHECK_OK(fi_senddata(pair_.a.ep, source.data(), size, nullptr, sources_.size() - 1, pair_.to_b, nullptr));
  }

  // Reads b's entries for `buffer` up to its release, and checks that it holds exactly the next `count` messages,
  // back to back.
  void check_released_with(Bytes buffer, size_t count, Here here = Here()) {
    std::vector<uint8_t*> places = {buffer.data};
    for (size_t i = 0; i < count; ++i) places.push_back(places.back() + sources_[checked_ + i].size());
    size_t seen = 0;
    for (bool released = false; !released;) {
      const Completion entry = pair_.b.done(buffer, here);
      released = (entry.flags & FI_MULTI_RECV) != 0;
      if ((entry.flags & FI_RECV) == 0) {
        CHECK_EQ(entry.flags, FI_MULTI_RECV);
        continue;
      }
      check(entry.data >= checked_ && entry.data < checked_ + count, "a message that belongs in this buffer", here);
      check(entry.buf == places[entry.data - checked_], "no gap between messages", here);
      CHECK_EQ(entry.len, sources_[entry.data].size());
      check_pattern(entry.buf, entry.len, entry.data, here);
      ++seen;
    }
    check_equal(static_cast<int64_t>(seen), static_cast<int64_t>(count), "the number before the release", here);
    check_blank(places.back(), buffer.data + buffer.size - places.back(), here);
    pair_.a.drain(count, here);
    checked_ += count;
  }

 private:
  Pair& pair_;
  std::vector<Buffer> sources_;
  size_t checked_ = 0;
};

SCENARIO(multi_receive_keeps_a_buffer_while_the_minimum_is_free, kAlsoOnGpu) {
  Pair pair;
  Feed feed(pair);
  set_minimum(pair.b, 101);
  size_t minimum = 0;
  size_t size = sizeof minimum;
  CHECK_OK(fi_getopt(&pair.b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &size));
  CHECK_EQ(minimum, 101);

  Buffer exact(4 * 101);
  Buffer with_remainder(3 * 101 + 100);
  post_multi(pair.b, exact);
  post_multi(pair.b, with_remainder);
  for (int i = 0; i < 7; ++i) feed.send(101);
  feed.check_released_with(exact, 4);
  feed.check_released_with(with_remainder, 3);
}

// A small message ends before the large one ahead of it, and the release must wait for both.
SCENARIO(nic_multi_receive_takes_every_tier, kAlsoOnGpu) {
  Pair pair;
  Feed feed(pair);
  set_minimum(pair.b, 8);
  const std::array<size_t, 7> sizes = {kLarge, kSmall, 0, kTierSizes[2], kTierSizes[1], kMiB, kSmall};
  size_t total = 0;
  for (const size_t size : sizes) total += size;
  for (const bool posted_first : {true, false}) {
    Buffer buffer(total);
    const uint64_t arrived = pair.b.counts().messages_received;
    if (posted_first) post_multi(pair.b, buffer);
    for (const size_t size : sizes) feed.send(size);
    pair.b.await_arrivals(arrived + sizes.size());
    if (!posted_first) post_multi(pair.b, buffer);
    feed.check_released_with(buffer, sizes.size());
  }
}

SCENARIO(multi_receive_leaves_unexpected_messages_for_the_next_buffer, kAlsoOnGpu) {
  Pair pair({.rx_flags = FI_MULTI_RECV});
  Feed feed(pair);
  set_minimum(pair.b, 50);
  for (int i = 0; i < 6; ++i) feed.send(50);
  pair.b.await_arrivals(6);
  for (int i = 0; i < 3; ++i) {
    Buffer buffer(100);
    CHECK_OK(fi_recv(pair.b.ep, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, buffer.data()));
    feed.check_released_with(buffer, 2);
  }
}

SCENARIO(multi_receive_releases_a_used_buffer_that_is_too_small, kAlsoOnGpu) {
  Pair pair;
  Feed feed(pair);
  set_minimum(pair.b, 10);
  Buffer first(1000);
  Buffer second(900);
  post_multi(pair.b, first);
  post_multi(pair.b, second);
  feed.send(200);
  feed.send(900);
  feed.check_released_with(first, 1);
  feed.check_released_with(second, 1);
}

SCENARIO(multi_receive_truncates_what_no_room_could_hold, kAlsoOnGpu) {
  Pair pair;
  Feed feed(pair);
  set_minimum(pair.b, 10);
  Buffer buffer(100);
  post_multi(pair.b, buffer);
  feed.send(150);
  const Completion entry = pair.b.failed(buffer.data(), FI_ETRUNC);
  CHECK_EQ(entry.len, 100);
  CHECK_EQ(entry.olen, 50);
  if ((entry.flags & FI_MULTI_RECV) == 0) CHECK_EQ(pair.b.done(buffer).flags, FI_MULTI_RECV);
  buffer.check_holds(0);
  pair.a.next();
}

SCENARIO(multi_receive_reports_its_release_under_selective_completion, kAlsoOnGpu) {
  Pair pair({}, {.rx_bind = FI_SELECTIVE_COMPLETION, .counters = true});
  Feed feed(pair);
  set_minimum(pair.b, 64);
  Buffer buffer(3 * 64);
  post_multi(pair.b, buffer);
  for (int i = 0; i < 3; ++i) feed.send(64);
  CHECK(pair.b.done(buffer).flags & FI_MULTI_RECV);
  CHECK_EQ(fi_cntr_read(pair.b.received), 3);
  for (size_t i = 0; i < 3; ++i) check_pattern(buffer.data() + i * 64, 64, i);
  pair.a.drain(3);
}

SCENARIO(multi_receive_can_be_cancelled_when_partly_used, kAlsoOnGpu) {
  Pair pair;
  Feed feed(pair);
  set_minimum(pair.b, 8);
  Buffer buffer(1000);
  post_multi(pair.b, buffer);
  feed.send(100);
  CHECK_EQ(pair.b.done(buffer).flags & FI_MULTI_RECV, 0);
  CHECK_OK(fi_cancel(&pair.b.ep->fid, buffer.data()));
  pair.b.failed(buffer.data(), FI_ECANCELED);
  feed.send(100);
  pair.b.await_arrivals(2);
  buffer.check_prefix(100, 0);
  pair.a.drain(2);
}

}  // namespace
}  // namespace scenarios
