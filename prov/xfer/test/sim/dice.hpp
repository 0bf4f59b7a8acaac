#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace xfer::sim {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  uint64_t any() { return random_(); }
  uint64_t below(uint64_t limit) { return random_() % limit; }
  bool chance(unsigned percent) { return percent >= 100 || (percent != 0 && below(100) < percent); }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace xfer::sim
