// Tagged messages between two releases.
#include <arpa/inet.h>

#include <vector>

#include "../scenarios/fixture/host.hpp"
#include "sides.hpp"

namespace scenarios {
namespace {

// Both sides of each limit between tiers, and a size that is spread over rails.
constexpr auto kSizes = std::to_array<size_t>({0, 1, kSmall, 64, 65, 220, kInjectSize, kInjectSize + 1, kFramePayload,
                                               kFramePayload + 1, kEagerLimit, kEagerLimit + 1, kLarge, 2 * kMiB});

// The receiver's budget where a case is to exceed it.
constexpr size_t kBudget = 256 * kKiB;
void lower_budget() { set("UNEXPECTED_BUDGET", "256k"); }

void inject_when_accepted(const Node& node, Bytes bytes, fi_addr_t to, uint64_t tag) {
  ssize_t result = 0;
  POLL_UNTIL((result = fi_tinject(node.ep, bytes.data, bytes.size, to, tag)) != -FI_EAGAIN);
  CHECK_OK(result);
}

// Takes the messages with the tags from 0 up to `count`, by wildcards, so that a loss, a repeat or a swap shows.
void receive_in_order(Node& node, uint64_t count, size_t size) {
  Buffer target(size);
  for (uint64_t tag = 0; tag < count; ++tag) {
    const Note note("message", tag);
    node.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
    const Completion entry = node.done(target);
    CHECK_EQ(entry.tag, tag);
    CHECK_EQ(entry.len, size);
    target.check_holds(tag);
  }
}

// No session was lost and made again on the quiet.
void finish(const Node& node, const Wire& other) {
  CHECK_EQ(node.counts().peer_failures + node.counts().reconnects, 0);
  meet_again(other);
}

// The released side cannot agree to a close, nor be told to call again. It ignores the setting.
SCENARIO(messages_pass_between_more_peers_than_there_are_places, kAnyLink) {
  constexpr uint64_t kPeers = 6;
  set("MAX_CONNECTIONS", "1");
  run_sides(
      [](const Wire& other) {
        Node node;
        for (uint64_t peer = 0; peer < kPeers; ++peer) other.meet(node);
        for (uint64_t peer = 0; peer < kPeers; peer += 2) node.send_and_wait(kSmall, peer, peer);
        for (uint64_t peer = 0; peer < kPeers; ++peer) node.receive_and_check(kLarge, peer, peer);
        finish(node, other);
      },
      [](const Wire& other) {
        std::deque<Node> nodes(kPeers);
        for (const Node& node : nodes) other.meet(node);
        for (uint64_t peer = 0; peer < kPeers; ++peer) {
          if (peer % 2 == 0) nodes[peer].receive_and_check(kSmall, peer);
          nodes[peer].send_and_wait(kLarge, 0, peer);
        }
        finish(nodes[0], other);
      });
}

SCENARIO(messages_of_every_tier_find_posted_receives, kNoRnr) {
  run_sides(
      [](const Wire& other) {
        Node node;
        const fi_addr_t peer = other.meet(node);
        for (const size_t size : kSizes) {
          other.await();
          Buffer source(size, size);
          const Message message = {.bytes = source, .peer = peer, .tag = size, .data = ~size};
          CHECK_OK(node.sendmsg(message, FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE));
          node.done(source);
        }
        CHECK(node.counts().eager_sends != 0 && node.counts().rendezvous_sends != 0);
        finish(node, other);
      },
      [](const Wire& other) {
        Node node;
        const fi_addr_t peer = other.meet(node);
        for (const size_t size : kSizes) {
          const Note note("size", size);
          Buffer target(size);
          node.post(target, size, peer);
          other.signal();
          const Completion entry = node.done(target);
          CHECK(entry.len == size && entry.tag == size && entry.data == ~size && entry.source == peer);
          target.check_holds(size);
        }
        CHECK_EQ(node.counts().unexpected_messages, 0);
        finish(node, other);
      });
}

// Both dial at once, and each takes the other's messages last first.
SCENARIO(messages_of_every_tier_cross_unexpected, kNoRnr) {
  const Side side = [](const Wire& other) {
    Node node;
    const fi_addr_t peer = other.meet(node);
    std::deque<Buffer> sources;
    for (const size_t size : kSizes) node.send(sources.emplace_back(size, size), peer, size);
    node.await_arrivals(kSizes.size());
    for (size_t i = kSizes.size(); i-- > 0;) node.receive_and_check(kSizes[i], kSizes[i], peer);
    node.drain(kSizes.size());
    CHECK_EQ(node.counts().unexpected_messages, kSizes.size());
    finish(node, other);
  };
  run_sides(side, side);
}

// Sends, and then injects, of several times the budget. The second round needs the allowance to have come back.
SCENARIO(messages_past_the_receivers_budget_all_arrive, kNoRnr) {
  constexpr uint64_t kCount = 200;
  constexpr std::array<size_t, 2> kRounds = {12 * kKiB, kInjectSize};
  run_sides(
      [&](const Wire& other) {
        Node node;
        const fi_addr_t peer = other.meet(node);
        for (const size_t size : kRounds) {
          std::deque<Buffer> sources;
          for (uint64_t tag = 0; tag < kCount; ++tag) {
            Buffer& source = sources.emplace_back(size, tag);
            size > kInjectSize ? node.send(source, peer, tag) : inject_when_accepted(node, source, peer, tag);
          }
          if (size > kInjectSize) node.drain(kCount);
          meet_again(other);
        }
        finish(node, other);
      },
      [&](const Wire& other) {
        lower_budget();
        Node node;
        other.meet(node);
        uint64_t arrivals = 0;
        for (const size_t size : kRounds) {
          node.await_arrivals(arrivals += kCount);
          CHECK_GE(node.counts().unexpected_bytes, size);
          CHECK_LE(node.counts().unexpected_bytes, kBudget);
          receive_in_order(node, kCount, size);
          CHECK_EQ(node.counts().unexpected_bytes, 0);
          meet_again(other);
        }
        finish(node, other);
      });
}

SCENARIO(messages_100000_small_injects_wait_unmatched, kNoRnr) {
  constexpr uint64_t kCount = 100000;
  constexpr size_t kSize = 8;
  run_sides(
      [](const Wire& other) {
        const Node node;
        const fi_addr_t peer = other.meet(node);
        Buffer source(kSize);
        for (uint64_t tag = 0; tag < kCount; ++tag) {
          source.refill(tag);
          inject_when_accepted(node, source, peer, tag);
        }
        finish(node, other);
      },
      [](const Wire& other) {
        Node node;
        other.meet(node);
        for (uint64_t arrivals = 1000; arrivals <= kCount; arrivals += 1000) node.await_arrivals(arrivals);
        receive_in_order(node, kCount, kSize);
        finish(node, other);
      });
}

// More senders than the budget has allowances for, so those that idle hold what the others want. In each round every
// sender sends more than its share, unexpected. Neither side makes a call between rounds.
void send_after_idling(int idle_ms) {
  constexpr size_t kSenders = 6;
  constexpr uint64_t kEach = 4;
  constexpr int kRounds = 3;
  run_sides(
      [&](const Wire& other) {
        std::deque<Node> nodes(kSenders);
        std::vector<fi_addr_t> peers(kSenders);
        for (size_t i = 0; i < kSenders; ++i) peers[i] = other.meet(nodes[i]);
        for (int round = 0; round < kRounds; ++round) {
          if (round != 0) sleep_ms(idle_ms);
          // Half of them are newcomers in the second round.
          for (size_t i = 0; i < (round == 0 ? kSenders / 2 : kSenders); ++i) {
            std::deque<Buffer> sources;
            for (uint64_t tag = 0; tag < kEach; ++tag) {
              nodes[i].send(sources.emplace_back(kEagerLimit, tag), peers[i], tag);
            }
            nodes[i].drain(kEach);
            meet_again(other);
          }
        }
        for (const Node& node : nodes) finish(node, other);
      },
      [&](const Wire& other) {
        lower_budget();
        Node node;
        for (size_t i = 0; i < kSenders; ++i) other.meet(node);
        uint64_t arrivals = 0;
        for (int round = 0; round < kRounds; ++round) {
          const Note note("round", round);
          if (round != 0) sleep_ms(idle_ms);
          for (size_t i = 0; i < (round == 0 ? kSenders / 2 : kSenders); ++i) {
            node.await_arrivals(arrivals += kEach);
            receive_in_order(node, kEach, kEagerLimit);
            meet_again(other);
          }
        }
        CHECK_EQ(node.counts().sessions, kSenders);
        for (size_t i = 0; i < kSenders; ++i) finish(node, other);
      });
}

SCENARIO(messages_flow_again_after_idle_seconds, kNoRnr) { send_after_idling(2500); }
SCENARIO(messages_flow_again_after_idling_past_the_deadline, kNoRnr | kFullOnly) { send_after_idling(12000); }

// The injects exceed the budget, so some still wait at the sender when the fence is posted.
SCENARIO(messages_keep_their_order_round_a_fence, kNoRnr) {
  constexpr uint64_t kCount = 200;
  constexpr uint64_t kFenced = 150;
  run_sides(
      [](const Wire& other) {
        Node node({.caps = kMessageCaps | FI_FENCE});
        const fi_addr_t peer = other.meet(node);
        std::deque<Buffer> sources;
        for (uint64_t tag = 0; tag < kCount; ++tag) {
          Buffer& source = sources.emplace_back(kInjectSize, tag);
          if (tag == kFenced) {
            CHECK_OK(node.sendmsg({.bytes = source, .peer = peer, .tag = tag}, FI_FENCE));
          } else {
            inject_when_accepted(node, source, peer, tag);
          }
        }
        node.done(sources[kFenced]);
        finish(node, other);
      },
      [](const Wire& other) {
        lower_budget();
        Node node({.caps = kMessageCaps | FI_FENCE});
        other.meet(node);
        node.await_arrivals(kFenced);
        receive_in_order(node, kCount, kInjectSize);
        finish(node, other);
      });
}

Address under_another_address(Address name) {
  for (const HostAddress& address : host_addresses(AF_INET, on_verbs())) {
    const in_addr_t ip = inet_addr(address.ip.c_str());
    if (ip == name.v4.sin_addr.s_addr) continue;
    name.v4.sin_addr.s_addr = ip;
    break;
  }
  return name;
}

// The second entry is inserted once a session exists, and then both carry every tier, with an answer to each.
SCENARIO(messages_reach_a_peer_under_a_second_address, kNeedsSecondAddress) {
  run_sides(
      [](const Wire& other) {
        Node node;
        Address name = node.name();
        other.put(&name, sizeof name);
        other.get(&name, sizeof name);
        const auto exchange = [&](fi_addr_t peer) {
          for (const size_t size : kTierSizes) {
            node.send_and_wait(size, peer, size);
            node.receive_and_check(size, size + 1);
          }
        };
        const fi_addr_t first = node.insert(name);
        exchange(first);
        const fi_addr_t second = node.insert(under_another_address(name));
        CHECK(second != first);
        exchange(second);
        exchange(first);
        meet_again(other);
      },
      [](const Wire& other) {
        Node node;
        const fi_addr_t peer = other.meet(node);
        for (int round = 0; round < 3; ++round) {
          for (const size_t size : kTierSizes) {
            CHECK_EQ(node.receive_and_check(size, size, peer).source, peer);
            node.send_and_wait(size, peer, size + 1);
          }
        }
        meet_again(other);
      });
}

}  // namespace
}  // namespace scenarios
