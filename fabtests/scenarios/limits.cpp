// The limits, orderings and capabilities of fi_info that no other subject covers. Each case reads its figure there.
#include <sys/resource.h>

#include <algorithm>
#include <cstring>

#include "fixture/connection.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kKey = 5;

// Equal pieces of `bytes`, last first.
std::vector<iovec> reversed_pieces(Bytes bytes, size_t count) {
  std::vector<iovec> pieces;
  const size_t size = bytes.size / count;
  for (size_t i = count; i-- > 0;) pieces.push_back({bytes.data + i * size, size});
  return pieces;
}

// Each transfer reverses the pieces at both ends, or at neither.
SCENARIO(limits_of_vectors_can_be_reached, kAnyLink) {
  Pair pair(kOneSidedOptions);
  const fi_info& info = *pair.a.info;
  const size_t count = info.tx_attr->iov_limit;
  CHECK(info.rx_attr->iov_limit == count && info.tx_attr->rma_iov_limit == count);
  CHECK_EQ(info.domain_attr->mr_iov_limit, count);
  for (const size_t unit : {size_t{3}, kFramePayload}) {
    const Note note("unit", unit);
    Buffer source(count * unit, unit);
    Buffer target(count * unit);
    const auto from = reversed_pieces(source, count);
    auto to = reversed_pieces(target, count);
    CHECK_OK(fi_recvv(pair.b.ep, to.data(), nullptr, count, FI_ADDR_UNSPEC, context(1)));
    CHECK_OK(fi_sendv(pair.a.ep, from.data(), nullptr, count, pair.to_b, context(1)));
    pair.a.done(context(1));
    pair.b.done(context(1));
    target.check_holds(unit);

    target.blank();
    fid_mr* region = nullptr;
    CHECK_OK(fi_mr_regv(pair.b.domain, to.data(), count, kRemoteAccess, 0, kKey, 0, &region, nullptr));
    std::vector<fi_rma_iov> remote;
    for (size_t i = 0; i < count; ++i) remote.push_back({i * unit, unit, kKey});
    const fi_msg_rma message = {from.data(), nullptr, count, pair.to_b, remote.data(), count, context(2), 0};
    CHECK_OK(fi_writemsg(pair.a.ep, &message, FI_DELIVERY_COMPLETE));
    pair.a.done(context(2));
    target.check_holds(unit);
    source.blank();
    CHECK_OK(fi_readv(pair.a.ep, from.data(), nullptr, count, pair.to_b, 0, kKey, context(3)));
    pair.a.done(context(3));
    source.check_holds(unit);
    CHECK_OK(fi_close(&region->fid));
    to.push_back(to.back());
    CHECK_EQ(fi_mr_regv(pair.b.domain, to.data(), to.size(), kRemoteAccess, 0, kKey, 0, &region, nullptr), -FI_EINVAL);
  }
}

SCENARIO(limits_of_the_transmit_queue_can_be_reached, kNoRnr) {
  set("PROGRESS_THREAD", "0");  // so that none ends before the last has begun
  Pair pair;
  const size_t count = pair.a.info->tx_attr->size;
  for (size_t i = 0; i < count; ++i) CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .tag = i}, 0));
  pair.a.drain(count);
  pair.b.await_arrivals(count);
}

SCENARIO(limits_of_regions_can_be_reached_with_keys_of_full_width, kShmOnly | kOneSided) {
  Pair pair(kOneSidedOptions);
  const fi_domain_attr& limits = *pair.b.info->domain_attr;
  CHECK_EQ(limits.mr_key_size, sizeof(uint64_t));
  const size_t count = limits.mr_cnt;
  Buffer memory(count * kSmall);
  std::deque<Region> regions;
  for (size_t i = 0; i < count; ++i) {
    const Bytes own = {memory.data() + i * kSmall, kSmall};
    fill(own.data, own.size, i);
    regions.emplace_back(pair.b, own, i * (UINT64_MAX / count + 1));  // they differ in the top bits alone
  }
  for (const size_t i : {size_t{0}, size_t{1}, count / 2, count - 1}) {
    read_and_check(pair.a, kSmall, regions[i].at(pair.to_b), i);
  }
}

SCENARIO(limits_of_endpoints_queues_and_counters_can_be_reached, kShmOnly) {
  rlimit descriptors{};
  CHECK_OK(getrlimit(RLIMIT_NOFILE, &descriptors));
  descriptors.rlim_cur = descriptors.rlim_max;
  CHECK_OK(setrlimit(RLIMIT_NOFILE, &descriptors));
  const Node owner({.enable = false});
  const fi_domain_attr& limits = *owner.info->domain_attr;
  std::deque<Node> nodes;
  while (nodes.size() < std::max({limits.ep_cnt, limits.cq_cnt, limits.cntr_cnt, limits.tx_ctx_cnt})) {
    nodes.emplace_back(Options{.counters = true, .sibling = &owner}).polled = false;
  }
  nodes.front().polled = nodes.back().polled = true;
  transfer(nodes.front(), owner.insert(nodes.back().name()), nodes.back(), kLarge, 1);
}

// Writes and reads of the greatest length, all begun before any has ended.
SCENARIO(limits_atomics_of_any_length_are_ordered_in_all_four_ways, kOneSided) {
  Pair pair({.caps = kOneSidedCaps});
  CHECK_EQ(pair.a.info->tx_attr->msg_order,
           FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);
  size_t words = 0;
  CHECK_OK(fi_fetch_atomicvalid(pair.a.ep, FI_UINT64, FI_ATOMIC_READ, &words));
  const size_t size = words * sizeof(uint64_t);
  Buffer window(size);
  const Region region(pair.b, window, kKey);
  std::deque<Buffer> operands;
  std::deque<Buffer> results;
  std::vector<uint64_t> tickets(20);
  uint64_t counter = 0;
  const Region counter_region(pair.b, {reinterpret_cast<uint8_t*>(&counter), sizeof counter}, kKey + 1);
  for (uint64_t round = 0; round < tickets.size(); ++round) {
    for (const uint64_t seed : {~round, round}) {
      CHECK_OK(fi_atomic(pair.a.ep, operands.emplace_back(size, seed).data(), words, nullptr, pair.to_b, 0, kKey,
                         FI_UINT64, FI_ATOMIC_WRITE, nullptr));
    }
    CHECK_OK(fi_fetch_atomic(pair.a.ep, nullptr, words, nullptr, results.emplace_back(size).data(), nullptr, pair.to_b,
                             0, kKey, FI_UINT64, FI_ATOMIC_READ, nullptr));
    start_fetch_add(pair.a, &tickets[round], counter_region.at(pair.to_b));
  }
  pair.a.drain(4 * tickets.size());
  for (uint64_t round = 0; round < tickets.size(); ++round) {
    results[round].check_holds(round);
    CHECK_EQ(tickets[round], round);
  }
}

SCENARIO(limits_one_sided_directions_are_only_those_asked_for, kOneSided) {
  set("DUMP", "0");
  Pair pair({.caps = FI_RMA | FI_READ | FI_WRITE, .tx_flags = FI_DELIVERY_COMPLETE}, {.caps = FI_RMA | FI_REMOTE_READ});
  Buffer window(kSmall, 1);
  const Region region(pair.b, window, kKey);
  Buffer source(kSmall, 2);
  read_and_check(pair.a, kSmall, region.at(pair.to_b), 1);
  start_write(pair.a, source, region.at(pair.to_b));
  CHECK_GE(pair.a.outcome(source.data()).err, 1);
  window.check_holds(1);
  CHECK_EQ(writemsg(pair.b, source, {pair.to_a, 0, kKey}, 0), -FI_EOPNOTSUPP);
  CHECK_EQ(readmsg(pair.b, source, {pair.to_a, 0, kKey}, 0), -FI_EOPNOTSUPP);
}

SCENARIO(limits_an_auth_key_keeps_out_all_who_lack_it, kAnyLink) {
  Pair pair({.auth_key = "one job"});
  pair.round_trip();
  for (const char* key : {"one jog", static_cast<const char*>(nullptr)}) {
    Node outsider({.auth_key = key});
    CHECK_OK(outsider.sendmsg({.peer = outsider.insert(pair.b.name()), .context = context(1)}, 0));
    outsider.failed(context(1), FI_EACCES);
  }
  CHECK_EQ(pair.b.counts().messages_received, 1);

  const Listener listener({.type = FI_EP_MSG, .auth_key = "one job"});
  const Node outsider(kConnected);
  CHECK_OK(fi_connect(outsider.ep, &listener.name, nullptr, 0));
  CHECK_EQ(next_failure(outsider.eq).error, FI_EACCES);
  check_no_event(listener.eq);
  const Node insider({.type = FI_EP_MSG, .auth_key = "one job"});
  establish(insider, listener.connect_from(insider));
}

}  // namespace
}  // namespace scenarios
