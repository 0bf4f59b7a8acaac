// For tables that grow in a burst, and give their memory back after it.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <vector>

#include "base/bytes.hpp"

namespace xfer {

// A table is left as it is up to this size, so that ordinary bursts never reach the allocator.
inline constexpr size_t kWorthShrinking = size_t{1} << 20;

// Whether a table of `capacity` items of that size, with `used` of them in use, should shrink.
constexpr bool is_oversized(size_t used, size_t capacity, size_t item_size) {
  return capacity * item_size > kWorthShrinking && used <= capacity / 4;
}

// Returns the pages of a large block to the system, since malloc may keep them for good.
template <typename T>
struct ReturningAllocator {
  using value_type = T;

  ReturningAllocator() = default;
  template <typename U>
  ReturningAllocator(const ReturningAllocator<U>& /*other*/) {}

  T* allocate(size_t count) { return std::allocator<T>().allocate(count); }
  void deallocate(T* block, size_t count) {
    const auto page = static_cast<size_t>(getpagesize());
    const uintptr_t start = round_up(reinterpret_cast<uintptr_t>(block), page);
    const uintptr_t end = reinterpret_cast<uintptr_t>(block + count) / page * page;
    if (end >= start + 4 * page) madvise(pointer_at(start), end - start, MADV_DONTNEED);
    std::allocator<T>().deallocate(block, count);
  }

  bool operator==(const ReturningAllocator&) const = default;
};

template <typename T>
using ShrinkingVector = std::vector<T, ReturningAllocator<T>>;

}  // namespace xfer
