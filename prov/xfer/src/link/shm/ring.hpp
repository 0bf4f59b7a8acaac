// A queue of frames in shared memory, with one writer and one reader.
//
// Frames start on cache lines, and the reader polls the next line for a header with the stamp of that position: a
// small message costs one line and no locked instruction. A frame that starts near the end runs on into slack.
#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/bytes.hpp"
#include "link/frame.hpp"

namespace xfer::shm {

inline constexpr size_t kLine = 64;
inline constexpr size_t kRingSize = 128 << 10;
inline constexpr size_t kRingBytes = round_up(kRingSize + kMaxFrame, 4096);

// Never 0, and different on each lap.
inline uint32_t stamp_at(uint64_t position) { return static_cast<uint32_t>(position >> 5) | 1; }

inline uint64_t position_after(uint64_t position, size_t frame_size) {
  if (frame_size <= kLine) [[likely]]
    return position + kLine;
  return std::min<uint64_t>(position + round_up(frame_size, kLine), (position | (kRingSize - 1)) + 1);
}

inline std::atomic_ref<uint64_t> header_word(std::byte* frame) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(frame));
}

class RingWriter {
 public:
  RingWriter() = default;
  RingWriter(std::byte* ring, const std::atomic<uint64_t>& consumed) : ring_(ring), consumed_(&consumed) {}

  // By what was last seen of the reader. One line more stays free for the next header.
  [[nodiscard]] bool has_room(size_t frame_size) const { return position_ + frame_size + 2 * kLine <= limit_; }
  void look_at_reader() { limit_ = consumed_->load(std::memory_order_acquire) + kRingSize; }
  void shut() { limit_ = 0; }

  // Then any of its bytes may become zeros, which are no header.
  [[nodiscard]] bool is_read_out() const { return consumed_->load(std::memory_order_acquire) == position_; }

  [[nodiscard]] uint64_t position() const { return position_; }
  [[nodiscard]] std::byte* next_frame() const { return ring_ + position_ % kRingSize; }

  // `frame` is next_frame().
  [[gnu::always_inline]] void publish(std::byte* frame, HeaderWord header) {
    const size_t size = header.size();
    const uint64_t position = position_;
    const uint64_t next = position_ = position_after(position, size);
    // Where the last lap left payload, it could pass for the next header.
    if (next - payload_from_ < payload_length_) [[unlikely]]
      header_word(ring_ + next % kRingSize).store(0, std::memory_order_relaxed);
    if (size > kLine) [[unlikely]] {
      if (next >= payload_from_ + payload_length_) payload_from_ = position + kRingSize;
      payload_length_ = next + kRingSize - payload_from_;
    }
    header_word(frame).store(stamp_at(position) | header.bits, std::memory_order_release);
  }

 private:
  std::byte* ring_ = nullptr;
  const std::atomic<uint64_t>* consumed_ = nullptr;
  uint64_t position_ = 0;
  uint64_t limit_ = kRingSize;
  uint64_t payload_from_ = 0;  // these two cover the positions that have payload a lap before them
  uint64_t payload_length_ = 0;
};

class RingReader {
 public:
  RingReader() = default;
  RingReader(std::byte* ring, std::atomic<uint64_t>& consumed) : ring_(ring), frame_(ring), consumed_(&consumed) {}

  // Whether a frame has arrived, and if so a private copy of its header, which is not yet checked.
  [[gnu::always_inline]] bool peek(HeaderWord& header) const {
    header.bits = header_word(frame_).load(std::memory_order_acquire);
    return static_cast<uint32_t>(header.bits) == stamp_;
  }
  [[nodiscard]] const std::byte* frame() const { return frame_; }
  [[nodiscard]] uint64_t position() const { return position_; }

  // Returns whether it told the writer of new room, which it does a quarter of the ring at a time.
  [[gnu::always_inline]] bool consume(size_t frame_size) {
    position_ = position_after(position_, frame_size);
    frame_ = ring_ + position_ % kRingSize;
    stamp_ = stamp_at(position_);
    if (position_ < next_report_) [[likely]]
      return false;
    consumed_->store(position_, std::memory_order_release);
    next_report_ = position_ + kRingSize / 4;
    return true;
  }

  void report_all() {
    if (consumed_->load(std::memory_order_relaxed) != position_) consumed_->store(position_, std::memory_order_release);
  }

 private:
  std::byte* ring_ = nullptr;
  std::byte* frame_ = nullptr;  // these two follow from the position, and make an idle poll shorter
  uint32_t stamp_ = stamp_at(0);
  std::atomic<uint64_t>* consumed_ = nullptr;
  uint64_t position_ = 0;
  uint64_t next_report_ = kRingSize / 4;
};

}  // namespace xfer::shm
