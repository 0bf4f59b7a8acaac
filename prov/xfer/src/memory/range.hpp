#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace xfer {

inline uintptr_t page_size() {
  static const auto size = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  return size;
}

// The addresses from `start` up to, but without, `end`.
struct Range {
  uintptr_t start = 0;
  uintptr_t end = 0;

  [[nodiscard]] size_t length() const { return end - start; }
  [[nodiscard]] bool empty() const { return start >= end; }
  [[nodiscard]] bool covers(Range other) const { return start <= other.start && other.end <= end; }
  [[nodiscard]] bool overlaps(Range other) const { return !within(other).empty(); }
  [[nodiscard]] Range within(Range other) const { return {std::max(start, other.start), std::min(end, other.end)}; }

  // The pages that it touches, and those that it fills.
  [[nodiscard]] Range whole_pages(uintptr_t page = page_size()) const {
    return {start & -page, (end + page - 1) & -page};
  }
  [[nodiscard]] Range inner_pages(uintptr_t page = page_size()) const {
    return {(start + page - 1) & -page, end & -page};
  }

  bool operator==(const Range&) const = default;
  bool operator<(const Range& other) const { return start < other.start; }
};

inline constexpr Range kAllAddresses{0, UINTPTR_MAX};

}  // namespace xfer
