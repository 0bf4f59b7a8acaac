// The frames of a session. docs/wire-format.md is the specification.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/name.hpp"
#include "base/settings.hpp"
#include "link/frame.hpp"

namespace xfer::wire {

enum Type : uint8_t {
  // Not numbered: the first frame each way on a connection.
  kHello = 1,
  kWelcome = 2,

  // These begin a message, with its tag and CQ data if the flags say so.
  kEager = 3,       // then the payload
  kEagerFirst = 4,  // then the message's length in 8 bytes, and the start of the payload
  kOffer = 5,       // then an Offer, and further keys

  kEagerMore = 6,  // payload that continues the last kEagerFirst
  kRequest = 7,
  kWindow = 8,
  kData = 9,
  kDone = 10,
  kHandover = 11,
  kAck = 12,
  kWant = 13,
  kGrant = 14,
  kGoodbye = 15,
  kFence = 16,  // nothing but a request for a kAck

  // See proto/rma/wire.hpp.
  kLookup = 17,
  kEntry = 18,
  kRefusal = 19,
  kInvalidate = 20,
  kWrite = 21,
  kWriteFrom = 22,
  kRead = 23,
  kAtomic = 24,
  kReply = 25,
  kNotice = 26,

  kControl = 27,  // for a connected endpoint or a listener

  // For a side that has opened a lane to a NIC for which it has no key. It does not wait for the answer.
  kWantKeys = 28,
  kKeys = 29,
  kWantExtents = 30,
  kExtents = 31,

  // Only to a peer that has the feature kReclaims.
  kRecall = 32,  // asks for the unused allowance
  kReturn = 33,  // the bytes given up, in 8 bytes
  kPause = 34,   // no further message may begin
  kResume = 35,

  // Only to a peer that has the feature kRests.
  kWantRest = 36,  // asks to close the connection; in 8 bytes, whether the next one is to be deep
  kRest = 37,      // agrees. Not numbered: the last frame on a connection

  kAddresses = 38,  // only with the feature kLearnsRails: those of a greeting, anew
  kConfirm = 39,    // see proto/rma/wire.hpp

  kHandle = 40,    // only with the feature kOpensHandles, within a host: a SharedAllocation, for the next extent
  kWithdraw = 41,  // only with the feature kKnowsGpus: a pull's number, and why its payload cannot be read
};

enum Flag : uint8_t {
  kTagged = 1,
  kHasData = 2,
  kAckWanted = 4,  // valid on every numbered frame
  kClosing = 8,    // eager payload that the sender has no allowance for, since it cannot wait
  kInjected = 16,  // an offer that may be followed by a kHandover
  kEvent = 32,     // a read or write that is the whole operation, so that the target counts it
  kWatched = 64,   // an entry whose extents stand only while its target's count of changes does
  kOnGpu = 128,    // an entry of GPU memory
};

// The header, tag and CQ data of a message.
constexpr uint32_t head_size(uint8_t flags) {
  return sizeof(FrameHeader) + ((flags & kTagged) != 0 ? 8 : 0) + ((flags & kHasData) != 0 ? 8 : 0);
}
static_assert(head_size(kTagged | kHasData) == 24);

enum Verdict : uint32_t {
  kAccepted = 0,
  kCrossed = 1,         // the acceptor's own dial wins
  kAlias = 2,           // dial again, under the name in this frame
  kUnknownSession = 3,  // the acceptor has given the session up, or is a new incarnation
  kWrongKey = 4,
  kWrongFeatures = 5,
};

// The body of kHello and kWelcome. The sender's addresses follow, each a Name. Anything after them is ignored.
struct Greeting {
  uint64_t incarnation;        // of the sending endpoint, random
  uint64_t session;            // random
  uint64_t dial;               // kHello: this dial's number. kWelcome: the last number that the acceptor has used
  uint64_t received;           // numbered frames of the session that the sender has
  uint64_t allowance;          // eager payload granted at the start of a session
  uint32_t features;           // that the sender can use
  uint32_t required_features;  // that it cannot do without
  Name name;                   // the sender's own
  Name dialled;
  Verdict verdict;  // kWelcome only
  uint8_t resumes;  // kHello only: the session has been open before
  uint8_t auth_key_size;
  uint8_t address_count;
  uint8_t has_forgotten;                          // which entries of its regions the peer has fetched
  std::array<uint8_t, kMaxAuthKeySize> auth_key;  // kHello only
};
static_assert(sizeof(Greeting) == 160);

enum Feature : uint32_t {
  kReclaims = 1,  // it gives its allowance back, and pauses, when it is asked to
  kRests = 2,     // it closes a connection by agreement, and keeps the session
  kLearnsRails = 4,
  kFencesWrites = 8,    // its fences hold although a NIC lets writes pass each other
  kChecksChanges = 16,  // it takes entries with kWatched, and the status kUnmapped
  kTakesFallback = 32,  // it listens on TCP
  kKnowsGpus = 64,      // it takes kWithdraw, entries with kOnGpu, and the status kFailed
  kOpensHandles = 128,  // of GPU memory
  // These two say what the sender is, not what it can do.
  kIsContext = 256,   // of a scalable endpoint, and not its first. The greeting's last 8 bytes are its number
  kIsDatagram = 512,  // it is of type FI_EP_DGRAM, and its peer must be too
};
inline constexpr uint32_t kKnownFeatures =
    kReclaims | kRests | kLearnsRails | kFencesWrites | kChecksChanges | kTakesFallback | kKnowsGpus | kOpensHandles;

// A part of a message that the receiver may read directly. It starts where the receiver has got to.
struct Extent {
  uint64_t address;
  uint64_t key;
  uint64_t length;  // 0 for none
};

// In place of a key, with the id of an allocation that a kHandle has described.
inline constexpr uint64_t kByHandle = uint64_t{1} << 63;

struct Offer {
  uint64_t length;
  uint64_t offer;
  Extent extent;
};
static_assert(sizeof(Offer) == 40);

// What will do in answer to a request, besides frames.
enum Directness : uint64_t { kOnlyFrames = 0, kAnyWindow = 1, kHandleToo = 2 };

struct Request {
  uint64_t offer;
  uint64_t pull;
  uint64_t offset;
  uint64_t end;
  uint64_t direct;  // a Directness
};
static_assert(sizeof(Request) == 40);

struct Window {
  uint64_t pull;
  Extent extent;
};
static_assert(sizeof(Window) == 32);

// Further keys, to the end of the frame, open the same extent on other NICs. They also follow a Window, and the pull's
// number in a kKeys.
struct WantKeys {
  uint64_t offer;
  uint64_t pull;
};
static_assert(sizeof(WantKeys) == 16);

// kData is a pull's number, and payload. kHandover is an offer's number, and the whole payload.
// kDone is an offer's number. kAck and kGoodbye are a count of frames received. kWant is a message's length.

enum GrantKind : uint64_t { kUnasked = 0, kEnough = 1, kBudgetSpent = 2 };

struct Grant {
  uint64_t bytes;
  GrantKind kind;
};
static_assert(sizeof(Grant) == 16);

// Thrown while handling a frame. It ends that session only.
class Violation : public Error {
 public:
  explicit Violation(const char* what) : Error(FI_EIO, std::string("it broke the protocol: ") + what) {}
};

[[noreturn, gnu::cold]] inline void violated(const char* what) { throw Violation(what); }

inline void require(bool condition, const char* otherwise) {
  if (!condition) [[unlikely]]
    violated(otherwise);
}

// Takes private copies of a frame's fields, in order, since the peer may be able to change the frame meanwhile.
class Reader {
 public:
  Reader(HeaderWord header, const std::byte* frame)
      : next_(frame + sizeof header), left_(header.size() - sizeof header) {}

  explicit Reader(Bytes fields) : next_(fields.data()), left_(fields.size()) {}

  template <typename T>
  T take() {
    require(left_ >= sizeof(T), "a frame is too short for its type");
    const T value = load<T>(next_);
    next_ += sizeof(T);
    left_ -= sizeof(T);
    return value;
  }

  [[nodiscard]] Bytes rest() const { return {next_, left_}; }

 private:
  const std::byte* next_;
  size_t left_;
};

// Why something has failed, as the rest of a frame.
inline constexpr size_t kLongestCause = 200;
inline Bytes text_of(const Error& cause) {
  return std::as_bytes(std::span(cause.what(), std::min(std::strlen(cause.what()), kLongestCause)));
}
inline std::string take_text(Reader reader) {
  return quoted(
      std::string(reinterpret_cast<const char*>(reader.rest().data()), std::min(reader.rest().size(), kLongestCause)));
}

// The addresses of a peer's rails.
inline std::vector<Name> take_addresses(Reader reader, size_t count) {
  std::vector<Name> addresses;
  while (addresses.size() < std::min(count, kMostRails)) {
    addresses.push_back(reader.take<Name>().with_port(0));
    require(addresses.back().with_port(1).is_complete(), "one of its addresses is impossible");
  }
  return addresses;
}

}  // namespace xfer::wire
