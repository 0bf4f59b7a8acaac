// Failing a test in a way that can be repeated.
#pragma once

#include <string>

namespace xfer::sim {

// What a failure report starts with, such as the seed.
inline std::string situation;

// Fails the running test, even from within a blocking call.
[[noreturn]] void broken(const char* what, const char* file, int line);
#define SIM_CHECK(condition) ((condition) ? void() : ::xfer::sim::broken(#condition, __FILE__, __LINE__))

}  // namespace xfer::sim
