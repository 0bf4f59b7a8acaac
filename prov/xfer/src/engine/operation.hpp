// What the engine remembers about sends, receives and messages that found no receive.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <vector>

#include "base/list.hpp"
#include "engine/buffer.hpp"
#include "engine/wire.hpp"
#include "link/link.hpp"

namespace xfer {

struct Peer;

// When a send may complete.
enum class Level : uint8_t { kInject, kTransmit, kDelivery, kMatch };

// What the application asked for. It says nothing about how: that is decided when the frames are posted.
struct Intent {
  void* context = nullptr;
  uint64_t tag = 0;
  uint64_t data = 0;
  uint8_t flags = 0;  // wire::kTagged, wire::kHasData
  Level level = Level::kInject;
  bool report = false;  // a success gets a CQ entry
  bool inject = false;  // the buffer is the caller's again on return
  bool fence = false;   // it waits for all that was posted to the peer before it
};

inline uint64_t send_action(const Intent& intent) {
  return FI_SEND | ((intent.flags & wire::kTagged) != 0 ? FI_TAGGED : FI_MSG);
}

// A send, read, write or atomic that has not completed. It is on exactly one of its peer's lists.
struct Operation : ListNode<> {
  Operation(Peer& to, const Intent& asked) : peer(&to), intent(asked), action(send_action(asked)) {}

  [[nodiscard]] bool is_remote() const { return (action & FI_SEND) == 0; }

  // Frees the caller's buffer.
  void keep_copy() {
    const size_t length = buffer.length();
    buffer.read(0, copy.allocate(length), length);
    buffer.assign(copy.data(), length);
  }

  Peer* peer;
  Intent intent;
  uint64_t action;        // the flags of its completion
  uint64_t serial = 0;    // its place in the order of posting
  uint64_t sequence = 0;  // frames of the session up to its last one
  size_t offset = 0;      // of the next byte to send

  // Once offered.
  uint64_t id = 0;
  bool reported = false;    // as complete, although its copy is still needed
  wire::Request request{};  // the one being answered
  Exposure exposure;
  std::vector<Exposure> further_exposures;  // of the same bytes, on other cards

  Buffer buffer;
  Copy copy;  // what `buffer` points at, for an inject
};

// What a receive is matched against, and what its completion reports.
struct Envelope {
  Peer* peer;
  uint64_t tag;
  uint64_t data;
  size_t length;
  uint8_t flags;
};

struct ByAge;
struct ByTag;
struct BySource;

struct Receive : ListNode<ByAge>, ListNode<ByTag> {
  Peer* source;  // null for any
  uint64_t tag;
  uint64_t ignore;
  uint64_t order;  // of posting
  void* context;
  bool tagged;
  bool report;
  bool multi = false;
  Receive* whole = nullptr;  // the multi-receive buffer that this is a slice of
  Buffer buffer;

  // If `multi`.
  size_t used;
  size_t landing;  // slices that have not completed
};

struct Unexpected : ListNode<ByAge>, ListNode<ByTag>, ListNode<BySource> {
  enum class Form : uint8_t {
    kWhole,
    kArriving,  // more frames are to come
    kOffered,   // the payload is with the sender
    kLost,      // its session ended first
  };

  Envelope envelope;
  Form form;
  bool claimed = false;
  Copy payload;  // or the wire::Offer, and as many further keys as fit

  wire::Offer offer() { return load<wire::Offer>(payload.data()); }
};
// With its share of the two hash tables, a message without payload costs at most 192 bytes.
static_assert(sizeof(Unexpected) <= 168);

struct Pull;

// One transfer of a pull.
struct PullSlice : ListNode<>, Transfer {
  PullSlice(Pull& of, size_t from) : pull(&of), offset(from) {}

  Pull* pull;
  size_t offset;  // in the message
};

// The receiving side of a matched offer. It is on one of its peer's lists.
struct Pull : ListNode<> {
  static constexpr size_t kNothing = SIZE_MAX;

  Pull(Receive& into, const Envelope& matched, uint64_t offered)
      : receive(&into), envelope(matched), offer(offered), end(std::min(matched.length, into.buffer.length())) {}

  Receive* receive;
  Envelope envelope;
  uint64_t offer;
  size_t end;
  size_t offset = 0;            // of the next byte to fetch
  size_t settled = 0;           // all before it has arrived
  size_t redo_from = kNothing;  // the first byte of a slice that failed
  List<PullSlice> slices;
  uint64_t id = 0;
  bool direct = true;
  bool framed = false;   // because the link prefers that
  bool asked = false;    // a request is unanswered
  bool stalled = false;  // which list it is on

  // What the sender has exposed.
  uint64_t origin = 0;  // the address that the first byte of the message would have
  size_t exposed_end = 0;
  Cards keyed = 0;
  Cards wanted = 0;  // that a kWantKeys has asked for
  size_t key_count = 0;
  std::array<uint64_t, kMostRails> keys;
};

}  // namespace xfer
