// Reads, writes and atomics, on the side that asks for them.
//
// An operation is cut into slices. The link moves a slice by itself where the region is pinned; otherwise the target's
// CPU does, and replies. If a slice is stale or interrupted, the whole operation starts again.
#pragma once

#include "engine/arithmetic.hpp"
#include "engine/core.hpp"

namespace xfer {

// `action` is FI_READ or FI_WRITE. An inject is copied before this returns.
void queue_rma(Core& core, Peer& peer, const Intent& intent, uint64_t action, std::span<const iovec> pieces,
               std::span<const wire::Target> targets);

struct AtomicRequest {
  fi_datatype datatype;
  fi_op operation;
  Buffer operands;  // empty for FI_ATOMIC_READ
  Buffer compared;  // empty unless it compares
  Buffer results;
  bool fetches;
};

// The operands are copied before this returns.
void queue_atomic(Core& core, Peer& peer, const Intent& intent, const AtomicRequest& request,
                  std::span<const wire::Target> targets);

// Posts the operation at the front of the backlog. False if some of it must wait.
bool post_remote(Core& core, RemoteOperation& operation);

void on_slice_transfer(Core& core, Slice& slice, Transfer::Outcome outcome);
void on_reply(Core& core, Peer& peer, wire::Reader reader);

// At the end of a session, when no transfer is running.
void drop_slices(Core& core, Peer& peer);

}  // namespace xfer
