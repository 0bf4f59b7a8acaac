// A packet that holds several frames, each at a multiple of kPackAlignment.
#pragma once

#include "base/bytes.hpp"
#include "link/frame.hpp"

namespace xfer::verbs {

inline constexpr size_t kPackAlignment = 8;

// Calls `deliver(header, frame)` for each. Returns false at the first that does not lie within the packet.
template <typename Deliver>
bool unpack(Bytes packet, Deliver deliver) {
  for (size_t start = 0; start < packet.size();) {
    const size_t left = packet.size() - start;
    const auto header = left >= sizeof(FrameHeader) ? load<HeaderWord>(&packet[start]) : HeaderWord{};
    if (header.size() < sizeof header || header.size() > left) return false;
    deliver(header, &packet[start]);
    start = round_up(start + header.size(), kPackAlignment);
  }
  return true;
}

}  // namespace xfer::verbs
