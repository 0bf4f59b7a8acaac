// Frames for tests to forge.
#pragma once

#include <vector>

#include "proto/rma/wire.hpp"

namespace xfer::sim {

using Frame = std::vector<std::byte>;

// The fields are followed by `payload` bytes of zero.
template <typename... Fields>
Frame frame_of(uint8_t type, uint8_t flags, size_t payload, const Fields&... fields) {
  const size_t size = (sizeof(FrameHeader) + ... + sizeof fields) + payload;
  Frame frame(size);
  [[maybe_unused]] std::byte* next = store(frame.data(), FrameHeader{0, static_cast<uint16_t>(size), type, flags});
  ((next = store(next, fields)), ...);
  return frame;
}

}  // namespace xfer::sim
