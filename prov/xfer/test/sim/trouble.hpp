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
          .cards = dice.pick({1U, 2U, 6U})};
}

inline Settings choose_settings(Dice& dice) {
  Settings settings;
  settings.eager_limit = dice.pick<size_t>({0, 100, 8192, 32768, 32768});
  settings.unexpected_budget = dice.pick<size_t>({0, 5000, 40000, 200000, 32 << 20});
  return settings;
}

inline uint64_t number_in(const char* variable, uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtoull(text, nullptr, 0) : otherwise;
}

}  // namespace xfer::sim
