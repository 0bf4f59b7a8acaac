// The layout of the files that two processes share.
#pragma once

#include <array>
#include <atomic>

#include "base/shared_file.hpp"
#include "link/shm/ring.hpp"
#include "memory/range.hpp"

namespace xfer::shm {

// What one end of a connection tells the other.
struct Side {
  alignas(kLine) std::atomic<uint32_t> parked;  // it no longer polls this connection: clear this and wake it
  std::atomic<uint32_t> closed;
  std::atomic<uint64_t> cookie;        // stands at the address in each of its keys, for as long as its offers do
  std::atomic<uint32_t> served;        // it answers requests even if its application makes no call
  std::atomic<uint32_t> poll_due;      // set by the other end: it finds no more room in its ring until it has polled
  std::atomic<uint32_t> likes_frames;  // large payload reaches it faster through the ring than by the kernel's copy
  alignas(kLine) std::atomic<uint64_t> consumed;
};
static_assert(sizeof(Side) == 128);

// One for each connection. Index 0 is the dialler's side, and the ring that it writes.
struct Segment {
  std::array<Side, 2> sides;
  alignas(4096) std::array<std::array<std::byte, kRingBytes>, 2> rings;
};
static_assert(sizeof(Segment) == 4096 + 2 * 143360);

// The pages of a mapped segment that hold nothing but that ring. Pages above 4 KiB leave some of each ring out.
inline Range pages_of_ring(uintptr_t segment, size_t index, uintptr_t page = page_size()) {
  const uintptr_t start = segment + offsetof(Segment, rings) + index * kRingBytes;
  const bool is_last = index == 1;
  return Range{start, is_last ? round_up(start + kRingBytes, page) : start + kRingBytes}.inner_pages(page);
}

// One for each endpoint, on which its peers mark the parked connections that need polling again.
struct ReadyBits {
  static constexpr size_t kMarks = 4096;  // more connections than this share marks

  alignas(kLine) std::atomic<uint32_t> marked;
  std::atomic<uint32_t> sleeping;  // clear this and send a byte on the socket
  alignas(kLine) std::array<std::atomic<uint64_t>, kMarks / 64> marks;
};
static_assert(sizeof(ReadyBits) == 576);

}  // namespace xfer::shm
