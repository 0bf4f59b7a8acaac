// Resolving keys. The initiator keeps copies of the entries of a peer's regions, and the target says when one is void.
//
// A miss is usually transient, so it forces one refresh and logs nothing. Only a second miss fails, and that one dumps.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// The initiator's side.

enum class Resolution : uint8_t { kResolved, kWaiting, kFailed };

// For the operation at the front of the backlog. Fills in the generations of its targets, or else `failure`.
Resolution resolve(Core& core, RemoteOperation& operation, Error& failure);

// The entry that a resolved target relies on, if it still stands.
const View* view_of(const Session& session, const wire::Target& target);

// The card or the target has rejected the operation.
void forget_views(RemoteOperation& operation);

void on_entry(Core& core, Peer& peer, wire::Reader reader);
void on_refusal(Core& core, Peer& peer, wire::Reader reader);
void on_invalidate(Peer& peer, uint64_t key);

// The target's side.

void on_lookup(Core& core, Peer& peer, const wire::Lookup& lookup);

// Tells every peer that has fetched the region's entry to drop it.
void invalidate(Region& region);

}  // namespace xfer
