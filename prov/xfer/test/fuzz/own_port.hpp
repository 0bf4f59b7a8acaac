// For fuzzers of a real link, which must call nobody but themselves.
#pragma once

#include <unistd.h>

#include "fuzz/victim.hpp"

namespace xfer::fuzz {

// A port on loopback that this process holds.
template <typename Port, typename... Options>
std::pair<Name, std::unique_ptr<Port>> own_port(Options... options) {
  for (Name name{{127, 0, 0, 1}, static_cast<uint16_t>(20000 + getpid() % 10000), 4};; ++name.port) {
    try {
      return {name, std::make_unique<Port>(name, options...)};
    } catch (const Error& cause) {
      insist(cause.code() == FI_EADDRINUSE);
    }
  }
}

// Stands before the real link, so that the victim dials nothing.
struct NoWayOut final : Link {
  Channel* dial(const Dial& /*dial*/, ChannelEvents& /*owner*/, Error& why_not) override {
    why_not = {FI_ECONNREFUSED, "nobody is there"};
    return nullptr;
  }
};

}  // namespace xfer::fuzz
