// A fuzzer's bytes as a series of choices. Past their end, every choice is the first.
#pragma once

#include <array>
#include <cstdlib>
#include <vector>

#include "link/link.hpp"
#include "session/wire.hpp"

namespace xfer::fuzz {

inline void insist(bool condition) {
  if (!condition) std::abort();
}

class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(data, size) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  uint8_t byte() {
    if (rest_.empty()) return 0;
    const uint8_t value = rest_.front();
    rest_ = rest_.subspan(1);
    return value;
  }
  unsigned below(unsigned limit) { return byte() % limit; }

  // One byte gives the values that fields usually have. Nine give any.
  uint64_t word() {
    constexpr std::array<uint64_t, 16> kLengths{64,
                                                65,
                                                100,
                                                4096,
                                                4097,
                                                8192,
                                                8193,
                                                20000,
                                                32768,
                                                65536,
                                                70000,
                                                100000,
                                                1 << 30,
                                                uint64_t{1} << 62,
                                                UINT64_MAX - 7,
                                                UINT64_MAX};
    const uint64_t choice = byte();
    const uint64_t low = choice % 16;
    switch (choice / 16) {
      case 0 ... 5: return low;
      case 6 ... 8: return kLengths[low];
      case 9 ... 11: return (1 + low / 4) << 32 | (1 + low % 4);  // an id
      case 12: return low / 4 << kNicShift | low % 4;             // a key
      case 13: return low / 4 << 32 | low % 4;                    // two halves
      default: break;
    }
    uint64_t value = 0;
    for (int index = 0; index < 8; ++index) value = value << 8 | byte();
    return value;
  }

  // A frame of exactly its size, so that a sanitizer sees an overrun: a header, fields, and zeros.
  std::vector<std::byte> frame(Bytes start = {}) {
    const auto type = static_cast<wire::Type>(byte());
    const uint8_t flags = byte();
    std::vector<uint64_t> fields(below(24));
    for (uint64_t& field : fields) field = word();
    const size_t filled = sizeof(FrameHeader) + start.size() + fields.size() * sizeof(uint64_t);
    std::vector<std::byte> bytes(std::min<size_t>(filled + word() % (kMaxFrame + 1), kMaxFrame));
    std::byte* body = store(bytes.data(), HeaderWord::of(bytes.size(), type, flags));
    copy_payload(body, start.data(), start.size());
    copy_payload(body + start.size(), fields.data(), fields.size() * sizeof(uint64_t));
    return bytes;
  }

 private:
  std::span<const uint8_t> rest_;
};

}  // namespace xfer::fuzz
