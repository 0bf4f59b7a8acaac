// fi_getopt and fi_setopt. Options go by number, since the oldest supported headers lack most of them.
#include "fixture/connection.hpp"

namespace scenarios {
namespace {

constexpr int kCudaApiPermitted = 10;
constexpr int kSharedMemoryPermitted = 11;
constexpr int kMaxMsgSize = 12;  // then tagged, RMA and atomic
constexpr int kMaxAtomicSize = 15;
constexpr int kInjectMsgSize = 16;  // the same
constexpr int kInjectAtomicSize = 19;
constexpr int kFirewallAddress = 20;

template <typename Value>
Value get_option(fid_ep* ep, int name) {
  Value value{};
  size_t size = sizeof value;
  CHECK_OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, &size));
  CHECK_EQ(size, sizeof value);
  return value;
}

template <typename Value>
int set_option(fid_ep* ep, int name, Value value) {
  return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof value);
}

SCENARIO(options_for_sizes_can_be_lowered_and_not_raised, kNoTraffic) {
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) {
    const Node node({.type = type, .enable = false});
    for (int name = kMaxMsgSize; name <= kInjectAtomicSize; ++name) {
      const Note note("option", name);
      const auto largest = get_option<size_t>(node.ep, name);
      if (name < kMaxAtomicSize) CHECK_EQ(largest, node.info->ep_attr->max_msg_size);
      if (name >= kInjectMsgSize) CHECK_EQ(largest, node.info->tx_attr->inject_size);
      CHECK_EQ(set_option(node.ep, name, largest + 1), -FI_EINVAL);
      CHECK_EQ(set_option(node.ep, name, uint8_t{1}), -FI_EINVAL);
      CHECK_OK(set_option(node.ep, name, static_cast<size_t>(name)));
    }
    for (int name = kMaxMsgSize; name <= kInjectAtomicSize; ++name) CHECK_EQ(get_option<size_t>(node.ep, name), name);
  }
}

SCENARIO(options_that_xfer_lacks_are_refused, kNoTraffic) {
  const Node node({.enable = false});
  for (int name = FI_OPT_CM_DATA_SIZE; name <= kFirewallAddress + 5; ++name) {
    if (name > kCudaApiPermitted && name <= kFirewallAddress) continue;
    const Note note("option", name);
    size_t value = 0;
    size_t size = sizeof value;
    CHECK_EQ(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, name, &value, &size), -FI_ENOPROTOOPT);
    CHECK_EQ(set_option(node.ep, name, value), -FI_ENOPROTOOPT);
  }
  CHECK_EQ(set_option(node.ep, kCudaApiPermitted, false), -FI_ENOPROTOOPT);
  CHECK(!get_option<bool>(node.ep, kFirewallAddress));
}

void forbid_shared_memory(fid_ep* ep) {
  CHECK(get_option<bool>(ep, kSharedMemoryPermitted));
  CHECK_OK(set_option(ep, kSharedMemoryPermitted, false));
  CHECK(!get_option<bool>(ep, kSharedMemoryPermitted));
}

SCENARIO(options_keep_one_endpoint_off_shared_memory, kVerbsOnly | kBothLinks) {
  set("LINKS", nullptr);
  Pair pair;
  Node abstainer({.before_enable = forbid_shared_memory, .sibling = &pair.a});
  CHECK_EQ(set_option(pair.a.ep, kSharedMemoryPermitted, false), -FI_EOPBADSTATE);
  pair.round_trip();
  transfer(abstainer, pair.to_b, pair.b, kLarge, 1);                        // it dials
  transfer(pair.a, pair.a.insert(abstainer.name()), abstainer, kLarge, 2);  // it is dialled
  CHECK(abstainer.counts().verbs_sends == 1 && abstainer.counts().shm_sends == 0);
  CHECK(pair.a.counts().verbs_sends == 1 && pair.a.counts().shm_sends == 1);
}

SCENARIO(options_cannot_take_away_the_only_link, kShmOnly) {
  Pair pair({.before_enable = [](fid_ep* ep) {
    CHECK_LE(set_option(ep, kSharedMemoryPermitted, false), -1);
    CHECK(get_option<bool>(ep, kSharedMemoryPermitted));
  }});
  pair.round_trip();
}

}  // namespace
}  // namespace scenarios
