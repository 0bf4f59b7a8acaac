#include "sim/stage.hpp"

#include <cstdlib>

namespace xfer::sim {
namespace {

using namespace std::chrono_literals;

void set(const std::string& name, const std::string& value) { setenv(("FI_XFER_" + name).c_str(), value.c_str(), 1); }

}  // namespace

Stage::Stage(int nodes, const Weather& weather, Settings chosen, uint64_t seed)
    : network(nodes, weather, seed), settings(std::move(chosen)) {
  restart_system(seed);
  set("PROGRESS_THREAD", "no");
  set("MR_BASIC", "no");
  set("PEER_DEADLINE", std::to_string(settings.peer_deadline / 1ms) + "ms");
  set("EAGER_LIMIT", std::to_string(settings.eager_limit));
  set("UNEXPECTED_BUDGET", std::to_string(settings.unexpected_budget));
  set("UNEXPECTED_MESSAGES", std::to_string(settings.unexpected_messages));
  set("MAX_CONNECTIONS", std::to_string(settings.max_connections));
  set("DUMP", settings.dump ? "yes" : "no");
}

void Stage::step(Duration passing) {
  network.move();
  work();
  present += passing;
}

void Stage::run() {
  const unsigned pace = network.weather.pace;
  // Only a step at full pace shows that nothing is left to happen.
  for (unsigned steps = 0, quiet = 0; quiet < 4; ++steps) {
    SIM_CHECK(steps < 200000);
    const uint64_t before = network.activity;
    network.weather.pace = quiet >= 2 ? 100 : pace;
    step({});
    quiet = network.activity == before ? quiet + 1 : 0;
  }
  network.weather.pace = pace;
}

// A full cache is never quiet while something waits for a peer, since it visits each in turn.
void Stage::settle_despite_visits() {
  for (Time last_entry = present; present - last_entry < 3 * settings.peer_deadline;) {
    const uint64_t before = network.entries;
    for (const Duration pause : {1ms, 10ms, 100ms, 400ms}) {
      present += pause;
      run();
    }
    if (network.entries != before) last_entry = present;
  }
}

void Stage::settle() {
  if (settings.max_connections != 0 && !network.weather.lossless) return settle_despite_visits();
  // Short at first, so that a dial is tried many times within the deadline. A probe takes two sweeps, of a second at
  // most.
  constexpr std::array<Duration, 5> kPauses{20ms, 300ms, 1s, 1s, 1s};
  for (size_t rounds = 0, quiet = 0; quiet + 1 < kPauses.size(); ++rounds) {
    SIM_CHECK(rounds < 5000);
    const uint64_t before = network.activity;
    run();
    quiet = network.activity == before && rounds != 0 ? quiet + 1 : 0;
    present += kPauses[quiet];
  }
}

}  // namespace xfer::sim
