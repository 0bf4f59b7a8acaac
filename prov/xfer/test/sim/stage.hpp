// A network, the provider's settings, and the passing of time. There is one at a time.
#pragma once

#include "base/settings.hpp"
#include "sim/network.hpp"
#include "sim/system.hpp"

namespace xfer::sim {

class Stage {
 public:
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  // Lets the network and each running process work once, and then advances the clock.
  void step(Duration passing = std::chrono::microseconds(100));
  // Until nothing more happens, with the clock standing still.
  void run();
  // Until nothing more happens, however long one waits.
  void settle();

  Network network;
  const Settings settings;

 protected:
  // The limits, the deadline and `dump` reach the provider, through the environment.
  Stage(int nodes, const Weather& weather, Settings chosen, uint64_t seed);
  ~Stage() = default;

  // Gives each running process its turn.
  virtual void work() = 0;

 private:
  void settle_despite_visits();
};

}  // namespace xfer::sim
