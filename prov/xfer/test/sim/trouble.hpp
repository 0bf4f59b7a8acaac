// What the seeded random runs have in common.
#pragma once

#include <cstdlib>

#include "base/settings.hpp"
#include "sim/network.hpp"

namespace xfer::sim {

struct Trouble {
  bool lossless = false;
  bool cuts = false;
  bool closes = false;
  bool kills = false;
  bool bursts = false;  // of injects to a stopped peer, until -FI_EAGAIN
};

inline Weather choose_weather(Dice& dice, const Trouble& trouble) {
  const auto now_and_then = [&] { return dice.pick({0U, 0U, 10U, 50U}); };
  return {.lossless = trouble.lossless,
          .credits = dice.pick<size_t>({1, 2, 3, 8, 64}),
          .transfer_slots = dice.pick<size_t>({1, 2, 8}),
          .max_transfer = dice.pick<size_t>({5000, 20000, 1 << 30}),
          .pace = dice.pick({20U, 50U, 80U, 95U}),
          .stray_receipts = now_and_then(),
          .last_receipts = now_and_then(),
          .silent_failures = dice.pick({0U, 50U, 100U}),
          .failed_dials = trouble.cuts || trouble.lossless ? dice.pick({0U, 25U}) : 0,
          .refused_exposures = now_and_then(),
          .refused_transfers = now_and_then(),
          .rejected_transfers = trouble.cuts ? now_and_then() : 0,
          .nics = dice.pick({1U, 2U, 6U})};
}

inline Settings choose_settings(Dice& dice) {
  Settings settings;
  settings.eager_limit = dice.pick<size_t>({4096, 5000, 8192, 32768, 32768});
  settings.unexpected_budget = dice.pick<size_t>({0, 5000, 40000, 200000, 32 << 20});
  settings.max_connections = dice.pick<size_t>({0, 0, 1, 1, 2});
  return settings;
}

inline uint64_t number_in(const char* variable, uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtoull(text, nullptr, 0) : otherwise;
}

// Plays seeds 1 to `usual`. XFER_SIM_SEED=N plays that seed alone, and XFER_SIM_SEEDS=N plays N of them, from that one
// or from 1. Returns how many it has played.
template <typename Play>
uint64_t for_each_seed(uint64_t usual, Play play) {
  const uint64_t first = number_in("XFER_SIM_SEED", 1);
  const uint64_t seeds = number_in("XFER_SIM_SEEDS", std::getenv("XFER_SIM_SEED") != nullptr ? 1 : usual);
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    situation = "XFER_SIM_SEED=" + std::to_string(seed);
    play(seed);
  }
  return seeds;
}

// Fails one of the node's connections, if it has any.
inline void cut_one(Dice& dice, const Network& network, int node) {
  const std::vector<End*> ends = network.ends_of(node);
  if (!ends.empty()) ends[dice.below(ends.size())]->cut();
}

}  // namespace xfer::sim
