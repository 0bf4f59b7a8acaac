// What two processes share: sealed memory files, which vanish with their last user.
#pragma once

#include <array>
#include <atomic>

#include "base/descriptor.hpp"
#include "base/mapping.hpp"
#include "link/shm/ring.hpp"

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

// One for each endpoint, on which its peers mark the parked connections that need polling again.
struct ReadyBits {
  static constexpr size_t kMarks = 4096;  // more connections than this share marks

  alignas(kLine) std::atomic<uint32_t> marked;
  std::atomic<uint32_t> sleeping;  // clear this and send a byte on the socket
  alignas(kLine) std::array<std::atomic<uint64_t>, kMarks / 64> marks;
};
static_assert(sizeof(ReadyBits) == 576);

// Zeroed, and sealed against any change of size.
Descriptor make_shared_file(size_t size);

// Throws unless the file is sealed at that size, since touching a shrunken one would raise SIGBUS.
Mapping map_shared_file(const Descriptor& file, size_t size);

}  // namespace xfer::shm
