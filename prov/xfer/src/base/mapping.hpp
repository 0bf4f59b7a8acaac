#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

#include "base/error.hpp"

namespace xfer {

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
