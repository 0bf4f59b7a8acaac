#include "strict/cards.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace strict {
namespace {

// With the codes that ibv_query_port gives for the width and for one lane's speed.
constexpr std::array<Speed, 8> speeds{
    {{10, 1, 4}, {25, 1, 32}, {40, 2, 4}, {50, 16, 32}, {56, 2, 16}, {100, 2, 32}, {200, 2, 64}, {400, 2, 128}}};

constexpr std::array<std::string_view, 6> calls{"ibv_open_device",         "ibv_alloc_pd",  "ibv_reg_mr",
                                                "ibv_create_comp_channel", "ibv_create_cq", "ibv_create_qp"};

// Removes the first field from `text`.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

// 0 for an unknown name.
int error_named(std::string_view name) {
  for (int error = 1; error <= EHWPOISON; ++error)
    if (const char* known = strerrorname_np(error); known != nullptr && name == known) return error;
  return 0;
}

}  // namespace

bool set_speed(State& state, std::string_view device, unsigned gigabits) {
  const auto* speed = std::ranges::find(speeds, gigabits, &Speed::gigabits);
  if (speed != speeds.end()) state.speeds[std::string(device)] = *speed;
  if (gigabits == 0) state.speeds.erase(std::string(device));
  return speed != speeds.end() || gigabits == 0;
}

bool fail_call(State& state, std::string_view device, std::string_view call, int error, uint64_t count) {
  if (std::ranges::find(calls, call) == calls.end() || error <= 0) return false;
  state.faults.calls[std::string(device)] = {std::string(call), error, count};
  return true;
}

bool read_speeds(State& state, std::string_view text) {
  while (!text.empty()) {
    std::string_view item = take(text, ',');
    const std::string_view device = take(item, ':');
    unsigned gigabits = 0;
    const auto [end, error] = std::from_chars(item.begin(), item.end(), gigabits);
    if (error != std::errc() || end != item.end() || !set_speed(state, device, gigabits)) return false;
  }
  return true;
}

bool read_failures(State& state, std::string_view text) {
  while (!text.empty()) {
    std::string_view item = take(text, ',');
    const std::string_view device = take(item, ':');
    const std::string_view call = take(item, ':');
    if (!fail_call(state, device, call, error_named(item), STRICT_VERBS_FOREVER)) return false;
  }
  return true;
}

void apply_speed(State& state, const ibv_device& device, ibv_port_attr& port) {
  const Speed* speed = find(state.speeds, device.name);
  if (speed == nullptr) return;
  port.active_width = speed->width;
  port.active_speed = speed->lane;
  [](auto& attr) {
    if constexpr (requires { attr.active_speed_ex; }) attr.active_speed_ex = 0;
  }(port);
}

bool fails(const ibv_device& device, std::string_view call) {
  const Locked state;
  FailingCall* failing = find(state->faults.calls, device.name);
  if (failing == nullptr || failing->name != call || !strikes(*state, failing->remaining)) return false;
  errno = failing->error;
  return true;
}

}  // namespace strict
