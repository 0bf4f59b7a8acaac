// What travels on a TCP connection besides frames. docs/wire-format.md is the specification.
#pragma once

#include "link/frame.hpp"
#include "link/version.hpp"

namespace xfer::tcp {

// The first bytes each way.
struct Preamble {
  enum Flag : uint16_t {
    kShifted = 1,           // the dialled port is the one after that of the acceptor's name
    kLacksDescriptors = 2,  // so the acceptor hangs up
    kBusy = 4,              // the same, but it may have room later
  };

  uint32_t magic = kWireMagic;
  uint16_t version = kWireVersion;
  uint16_t flags = 0;
};
static_assert(sizeof(Preamble) == 8);

// Records follow it. One is a frame, or has this type and is the link's own.
inline constexpr uint8_t kOwnType = 0;

// The flags of the link's own records. Payload is inside its record, or else follows that.
enum Kind : uint8_t {
  kReceipt = 0,   // only a header, and the one record that is not counted
  kRead = 1,      // a Span
  kWrite = 2,     // a Span, and payload
  kData = 3,      // the payload of the oldest kRead
  kRejected = 4,  // the sender could not perform the next record, and ignores all that follows that
};

struct Span {
  uint64_t key;
  uint64_t offset;
  uint64_t length;
};
static_assert(sizeof(Span) == 24);

// A record's link_word has the count of records that its sender has handled, and this bit to ask for a receipt.
inline constexpr uint32_t kWantsReceipt = uint32_t{1} << 31;
inline constexpr uint32_t kCountMask = kWantsReceipt - 1;

inline constexpr size_t kMostReads = 64;
inline constexpr size_t kLargestTransfer = size_t{4} << 20;
// All that a caller may send before it has been accepted.
inline constexpr size_t kLargestGreeting = 1024;

inline bool is_own(HeaderWord header, Kind kind) { return header.is(kOwnType, kind); }

}  // namespace xfer::tcp
