#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace xfer {

// The addresses from `start` up to, but without, `end`.
struct Range {
  uintptr_t start = 0;
  uintptr_t end = 0;

  [[nodiscard]] size_t length() const { return end - start; }
  [[nodiscard]] bool empty() const { return start >= end; }
  [[nodiscard]] bool covers(Range other) const { return start <= other.start && other.end <= end; }
  [[nodiscard]] bool overlaps(Range other) const { return !within(other).empty(); }
  [[nodiscard]] Range within(Range other) const { return {std::max(start, other.start), std::min(end, other.end)}; }

  [[nodiscard]] Range whole_pages() const {
    static const uintptr_t offset_bits = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE)) - 1;
    return {start & ~offset_bits, (end + offset_bits) & ~offset_bits};
  }

  bool operator==(const Range&) const = default;
  bool operator<(const Range& other) const { return start < other.start; }
};

inline constexpr Range kAllAddresses{0, UINTPTR_MAX};

}  // namespace xfer
