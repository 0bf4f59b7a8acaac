#pragma once

#include <sys/mman.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/error.hpp"

namespace xfer {

inline constexpr size_t kHugePage = size_t{2} << 20;

// Readable and writable pages, which a forked child does not get.
class Mapping {
 public:
  Mapping() = default;

  // Shares the file `fd`, or is private and zeroed if there is none.
  explicit Mapping(size_t length, int fd = -1) : length_(length) {
    void* start =
        mmap(nullptr, length, PROT_READ | PROT_WRITE, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (start == MAP_FAILED) throw Error::from_errno(format("mapping %zu KiB", length >> 10).c_str());
    madvise(start, length, MADV_DONTFORK);
    start_ = static_cast<std::byte*>(start);
  }

  // One reserved huge page if the host has one free, and else a range that may become a transparent one.
  static Mapping huge_page() {
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | std::countr_zero(kHugePage) << MAP_HUGE_SHIFT;
    Mapping page;
    if (void* start = mmap(nullptr, kHugePage, PROT_READ | PROT_WRITE, kFlags, -1, 0); start != MAP_FAILED) {
      madvise(start, kHugePage, MADV_DONTFORK);
      page.start_ = static_cast<std::byte*>(start);
    } else {
      page = Mapping(2 * kHugePage);
      const size_t before = -reinterpret_cast<uintptr_t>(page.start_) % kHugePage;
      munmap(page.start_, before);
      page.start_ += before;
      munmap(page.start_ + kHugePage, kHugePage - before);
      madvise(page.start_, kHugePage, MADV_HUGEPAGE);
    }
    page.length_ = kHugePage;
    return page;
  }

  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(start_, other.start_);
    std::swap(length_, other.length_);
    return *this;
  }
  ~Mapping() {
    if (start_ != nullptr) munmap(start_, length_);
  }

  [[nodiscard]] std::byte* start() const { return start_; }
  [[nodiscard]] size_t length() const { return length_; }

 private:
  std::byte* start_ = nullptr;
  size_t length_ = 0;
};

}  // namespace xfer
