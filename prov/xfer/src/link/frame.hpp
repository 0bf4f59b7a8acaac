// What every link carries: frames that start with one header. docs/wire-format.md is the specification.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace xfer {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian, and nothing swaps bytes");

struct FrameHeader {
  uint32_t link_word;  // the link's own: a ring's stamp, or credits
  uint16_t size;       // of the whole frame
  uint8_t type;
  uint8_t flags;
};
static_assert(sizeof(FrameHeader) == 8);

// The same eight bytes as one integer. Compilers keep this in a register, and do not do so with the structure.
struct HeaderWord {
  [[nodiscard]] size_t size() const { return static_cast<uint16_t>(bits >> 32); }
  [[nodiscard]] uint8_t type() const { return static_cast<uint8_t>(bits >> 48); }
  [[nodiscard]] uint8_t flags() const { return static_cast<uint8_t>(bits >> 56); }
  [[nodiscard]] bool is(uint8_t type, uint8_t flags) const { return bits >> 48 == (type | uint64_t{flags} << 8); }

  static HeaderWord of(size_t size, uint8_t type, uint8_t flags = 0) {
    return {size << 32 | uint64_t{type} << 48 | uint64_t{flags} << 56};
  }

  uint64_t bits;
};

inline constexpr uint32_t kMaxFramePayload = 8192;
inline constexpr uint32_t kMaxFrameHeaders = 64;
inline constexpr uint32_t kMaxFrame = kMaxFramePayload + kMaxFrameHeaders;

}  // namespace xfer
