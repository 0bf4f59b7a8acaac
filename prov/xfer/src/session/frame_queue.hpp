// Whole frames that wait for a connection or for room on it.
#pragma once

#include <vector>

#include "base/bytes.hpp"
#include "link/frame.hpp"

namespace xfer {

class FrameQueue {
 public:
  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] size_t size() const { return count_; }

  // Returns where the caller writes what follows the header.
  std::byte* push(HeaderWord header) {
    if (front_ > bytes_.size() / 2) {
      bytes_.erase(bytes_.begin(), bytes_.begin() + static_cast<ptrdiff_t>(front_));
      front_ = 0;
    }
    const size_t start = bytes_.size();
    bytes_.resize(start + header.size());
    ++count_;
    return store(&bytes_[start], header);
  }

  void push(Bytes frame) {
    std::memcpy(push(load<HeaderWord>(frame.data())), frame.data() + sizeof(FrameHeader),
                frame.size() - sizeof(FrameHeader));
  }

  [[nodiscard]] Bytes front() const { return {&bytes_[front_], load<FrameHeader>(&bytes_[front_]).size}; }

  // Changes the type of the frame that has `index` others before it.
  void retype(size_t index, uint8_t type) {
    size_t start = front_;
    for (; index != 0; --index) start += load<FrameHeader>(&bytes_[start]).size;
    store(&bytes_[start + offsetof(FrameHeader, type)], type);
  }

  void pop() {
    front_ += front().size();
    if (--count_ == 0 && bytes_.capacity() > kMaxFrame) *this = {};
  }

 private:
  std::vector<std::byte> bytes_;
  size_t front_ = 0;
  size_t count_ = 0;
};

}  // namespace xfer
