// What the engine remembers about reads, writes and atomics, as their initiator and as their target.
#pragma once

#include <optional>
#include <vector>

#include "engine/operation.hpp"
#include "engine/wire_remote.hpp"

namespace xfer {

struct Slice;

// An operation whose `action` has FI_RMA or FI_ATOMIC. Its `buffer` is the source of a write and the destination of a
// read or a fetch. The operands of an atomic are in its `copy`.
struct RemoteOperation : Operation {
  enum class Stage : uint8_t {
    kIssuing,     // on the backlog
    kIssued,      // waiting for its slices
    kNoticing,    // on the backlog again, to tell the target
    kDescribing,  // on the backlog again, to fail with a dump
  };

  using Operation::Operation;

  std::span<wire::Target> targets() { return {target_storage.data(), target_count}; }

  unsigned access = 0;  // that it needs
  size_t length = 0;    // of all its targets
  size_t target_count = 0;
  uint64_t lookups_before = 0;  // a later lookup is a refresh for this operation too

  Stage stage = Stage::kIssuing;
  size_t slices = 0;           // that have not ended
  Slice* streaming = nullptr;  // a write whose frames have not all gone
  bool counted = false;
  bool direct = true;  // the link may move its bytes
  bool lacked_cover = false;
  bool notice_due = false;
  bool repeat = false;
  bool stale = false;
  bool was_stale = false;
  bool misaligned = false;

  wire::Atomic atomic{};
  size_t operand_bytes = 0;
  std::array<wire::Target, kIovLimit> target_storage;
};

// A part of a remote operation that is one transfer, or one request to the target's CPU.
struct Slice : ListNode<>, Transfer {
  Slice(RemoteOperation& of, size_t from, size_t bytes) : operation(&of), offset(from), end(from + bytes) {
    is_slice = true;
  }

  RemoteOperation* operation;
  size_t offset;  // in the operation: of the next byte that a reply brings
  size_t end;
  uint64_t id = 0;  // if it awaits a reply
};

// The initiator's copy of one entry of a peer's directory.
struct View {
  using Cover = std::vector<wire::Extent>;

  wire::RegionInfo info;
  std::vector<Cover> covers;  // one for each card, and none if the target's CPU serves the region
  Cards known = 0;            // that have a cover, or have been asked about
};

// What a peer said when it could not resolve a request.
struct Refusal {
  uint64_t key;
  uint64_t lookup;  // its number
  uint64_t region_count;
  std::vector<wire::RegionInfo> nearest;
};

// A read that the target's CPU has yet to send all of.
struct ServedRead {
  wire::Transaction request;
  bool event;
};

}  // namespace xfer
