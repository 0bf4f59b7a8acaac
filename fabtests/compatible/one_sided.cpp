// RMA and atomics between two releases. Both sides check what the target's memory holds.
#include <vector>

#include "../scenarios/fixture/region.hpp"
#include "sides.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kKey = 7;
constexpr size_t kWindow = 2 * kMiB;
constexpr auto kSizes = std::to_array<size_t>({1, kSmall, 3000, kFramePayload + 1, kEagerLimit + 1, kLarge, kWindow});

SCENARIO(rma_writes_and_reads_every_size, kOneSided | kNoRnr) {
  run_sides(
      [](const Wire& other) {
        Node node(kOneSidedOptions);
        const Remote window = {other.meet(node), 0, kKey};
        for (const size_t size : kSizes) {
          const Note note("size", size);
          write_and_wait(node, size, window, size);
          other.signal();
          other.await();
          read_and_check(node, size, window, size + 1);
        }
        if (on_verbs()) CHECK_GE(node.counts().rma_direct, 1);
        meet_again(other);
      },
      [](const Wire& other) {
        const Node node(kOneSidedOptions);
        Buffer window(kWindow);
        const Region region(node, window, kKey);
        other.meet(node);
        for (const size_t size : kSizes) {
          other.await();
          window.check_prefix(size, size);
          fill(window.data(), size, size + 1);
          other.signal();
        }
        meet_again(other);
      });
}

SCENARIO(rma_writes_bring_their_data_to_the_targets_queue, kOneSided) {
  run_sides(
      [](const Wire& other) {
        Node node(kOneSidedOptions);
        const Remote window = {other.meet(node), 0, kKey};
        for (const size_t size : kSizes) {
          Buffer source(size, size);
          CHECK_OK(writemsg(node, source, window, FI_REMOTE_CQ_DATA, size));
          node.done(source);
          meet_again(other);
        }
      },
      [](const Wire& other) {
        Node node(kOneSidedOptions);
        Buffer window(kWindow);
        const Region region(node, window, kKey);
        other.meet(node);
        for (const size_t size : kSizes) {
          CHECK_EQ(node.next().data, size);
          window.check_prefix(size, size);
          meet_again(other);
        }
      });
}

// The initiator holds the key of the first region when the target closes it and gives the key to another.
SCENARIO(rma_follows_a_key_to_its_new_region, kOneSided) {
  constexpr uint64_t kRegions = 3;
  run_sides(
      [](const Wire& other) {
        Node node(kOneSidedOptions);
        const Remote window = {other.meet(node), 0, kKey};
        for (uint64_t round = 0; round < kRegions; ++round) {
          other.await();
          write_and_wait(node, kLarge, window, round);
          other.signal();
        }
        CHECK_EQ(node.counts().dumps, 0);
        meet_again(other);
      },
      [](const Wire& other) {
        const Node node(kOneSidedOptions);
        std::vector<Buffer> windows(kRegions, Buffer(kLarge));
        other.meet(node);
        for (Buffer& window : windows) {
          const Region region(node, window, kKey);
          meet_again(other);
        }
        for (uint64_t round = 0; round < kRegions; ++round) windows[round].check_holds(round);
        meet_again(other);
      });
}

SCENARIO(rma_is_done_before_a_fenced_message_arrives, kOneSided) {
  constexpr uint64_t kRounds = 3;
  run_sides(
      [](const Wire& other) {
        Node node({.caps = kOneSidedCaps});
        const Remote window = {other.meet(node), 0, kKey};
        for (uint64_t round = 0; round < kRounds; ++round) {
          Buffer source(kWindow, round);
          Buffer read_back(kWindow);
          start_write(node, source, window);
          CHECK_OK(node.sendmsg({.peer = window.peer, .tag = round, .context = context(0)}, FI_FENCE));
          CHECK_OK(readmsg(node, read_back, window, FI_FENCE));
          node.drain(3);
          read_back.check_holds(round);
          meet_again(other);
        }
      },
      [](const Wire& other) {
        Node node({.caps = kOneSidedCaps});
        Buffer window(kWindow);
        const Region region(node, window, kKey);
        other.meet(node);
        for (uint64_t round = 0; round < kRounds; ++round) {
          node.receive_and_check(0, round);
          window.check_holds(round);
          meet_again(other);
        }
      });
}

SCENARIO(atomics_of_each_family_take_effect_once_and_in_order, kOneSided | kNoRnr) {
  constexpr uint64_t kAdds = 200;
  constexpr uint64_t kSwapped = 0x0123456789abcdef;
  struct Memory {
    uint64_t total = 0;
    std::array<double, 64> sums{};
  };
  run_sides(
      [&](const Wire& other) {
        Node node(kOneSidedOptions);
        const Remote at = {other.meet(node), 0, kKey};
        std::array<uint64_t, kAdds> fetched{};
        for (uint64_t& result : fetched) start_fetch_add(node, &result, at);
        node.drain(kAdds);
        for (uint64_t i = 0; i < kAdds; ++i) CHECK_EQ(fetched[i], i);

        // The first comparison misses.
        for (const uint64_t expected : {kAdds + 1, kAdds}) {
          uint64_t found = 0;
          CHECK_OK(fi_compare_atomic(node.ep, &kSwapped, 1, nullptr, &expected, nullptr, &found, nullptr, at.peer, 0,
                                     kKey, FI_UINT64, FI_CSWAP, &found));
          node.done(&found);
          CHECK_EQ(found, kAdds);
        }

        Memory operands;
        for (size_t i = 0; i < operands.sums.size(); ++i) operands.sums[i] = 0.5 * static_cast<double>(i);
        for (int round = 0; round < 2; ++round) {
          CHECK_OK(fi_atomic(node.ep, operands.sums.data(), operands.sums.size(), nullptr, at.peer,
                             offsetof(Memory, sums), kKey, FI_DOUBLE, FI_SUM, context(0)));
          node.done(context(0));
        }
        meet_again(other);
      },
      [&](const Wire& other) {
        const Node node(kOneSidedOptions);
        Memory memory;
        const Region region(node, {reinterpret_cast<uint8_t*>(&memory), sizeof memory}, kKey);
        other.meet(node);
        other.await();
        CHECK_EQ(memory.total, kSwapped);
        for (size_t i = 0; i < memory.sums.size(); ++i) CHECK(memory.sums[i] == static_cast<double>(i));
        other.signal();
      });
}

}  // namespace
}  // namespace scenarios
