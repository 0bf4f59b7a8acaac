// The frames of RMA, atomics and the region directory. docs/wire-format.md is the specification.
#pragma once

#include "session/wire.hpp"

namespace xfer::wire {

// A range of a region, as the initiator last knew the region.
struct Target {
  uint64_t key;
  uint64_t generation;
  uint64_t address;
  uint64_t length;
};
static_assert(sizeof(Target) == 32);

struct Lookup {
  uint64_t key;
  uint64_t address;
  uint64_t length;
  uint32_t access;    // kRemoteRead, kRemoteWrite
  uint32_t describe;  // refuse in any case, so that the initiator has something to dump
};
static_assert(sizeof(Lookup) == 32);

struct RegionInfo {
  uint64_t key;
  uint64_t generation;
  uint64_t base;
  uint64_t length;
  uint32_t access;
  uint32_t counted;  // the accesses that are events at the target

  [[nodiscard]] bool covers(uint64_t address, uint64_t bytes) const {
    return address >= base && address - base <= length && bytes <= length - (address - base);
  }
  [[nodiscard]] bool allows(unsigned wanted) const { return (wanted & ~access) == 0; }
};
static_assert(sizeof(RegionInfo) == 40);

// kEntry and kExtents are a RegionInfo and a cover for each NIC on which the region is pinned, if any, the
// connection's own first. A cover is an Extent for each piece, in order, over all of the region. kWantExtents is a key.
// With the flag kWatched, the target's count of changes comes before the covers, in 8 bytes.
inline constexpr size_t kMostPieces = 256;  // in all

// kRefusal is the number of regions in 8 bytes, and a RegionInfo for each of those with the nearest keys.
inline constexpr size_t kMostDescribed = 64;

// kInvalidate is a key.

// Begins kWrite (then payload), kWriteFrom (then an Extent) and kRead (then perhaps an Extent by a handle, which the
// target may copy into). In a kWrite, the target is all that is left of the slice.
struct Transaction {
  uint64_t slice;
  Target target;
  uint64_t event_length;  // with kEvent
  uint64_t data;          // with kHasData
};
static_assert(sizeof(FrameHeader) + sizeof(Transaction) <= kMaxFrameHeaders);

// Then the targets, the operands unless it only reads, and the values to compare with if it compares.
struct Atomic {
  uint64_t slice;
  uint64_t data;  // with kHasData
  uint16_t datatype;
  uint16_t operation;
  uint16_t fetches;
  uint16_t targets;
};
static_assert(sizeof(Atomic) == 24);

enum Status : uint64_t {
  kPerformed = 0,
  kMore = 1,        // payload of a read, with further replies to come
  kStale = 2,       // the target does not stand
  kSkipped = 3,     // an atomic behind a stale one, which it must not overtake
  kUnreadable = 4,  // the extent of a kWriteFrom
  kMisaligned = 5,
  kUnmapped = 6,  // the target has no pages there that allow the access
  kMoved = 7,     // in answer to a kConfirm
  kFailed = 8,    // the target's GPU has failed. Then the cause, as text
  kCopied = 9,    // a read, into its extent
};

// A transfer by a watched entry has found another count of changes at the target. It asks whether it has reached the
// region's pages all the same.
struct Confirm {
  uint64_t slice;
  uint64_t key;
  uint64_t generation;
  uint64_t changes;  // as in the entry
};
static_assert(sizeof(Confirm) == 32);

// Then what was read or fetched.
struct Reply {
  uint64_t slice;
  Status status;
};
static_assert(sizeof(Reply) == 16);

// An event for an operation whose bytes have all moved. Then a Touched for each key that it used.
struct Notice {
  uint64_t length;
  uint64_t data;  // with kHasData
  uint64_t access;
};
static_assert(sizeof(Notice) == 24);

struct Touched {
  uint64_t key;
  uint64_t generation;  // 0 for an empty range, which is never resolved
};
static_assert(sizeof(Touched) == 16);

}  // namespace xfer::wire

namespace xfer::rma {

// The remote side of a read, write or atomic.
struct Targets {
  void add(const wire::Target& target) {
    storage[count++] = target;
    length += target.length;
  }
  std::span<wire::Target> all() { return {storage.data(), count}; }
  [[nodiscard]] std::span<const wire::Target> all() const { return {storage.data(), count}; }

  size_t count = 0;
  size_t length = 0;
  std::array<wire::Target, kIovLimit> storage;
};

}  // namespace xfer::rma
