// What sets one device apart from the others: the speed of its ports, and a call that fails on it.
// Every function but `fails` needs the layer's lock.
#pragma once

#include <string_view>

#include "strict/state.hpp"

namespace strict {

// Each is false, and changes nothing, for what strict_verbs.h does not list.
bool set_speed(State& state, std::string_view device, unsigned gigabits);
bool fail_call(State& state, std::string_view device, std::string_view call, int error, uint64_t count);

// The same, from the text of STRICT_VERBS_SPEEDS and STRICT_VERBS_FAIL.
bool read_speeds(State& state, std::string_view text);
bool read_failures(State& state, std::string_view text);

void apply_speed(State& state, const ibv_device& device, ibv_port_attr& port);

// Whether the call is to fail this time. If so, errno is set.
bool fails(const ibv_device& device, std::string_view call);

}  // namespace strict
