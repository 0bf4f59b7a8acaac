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

// The cover of a view for the peer's card that the connection leads to, if it has one.
inline const View::Cover* own_cover(const View& view, const Connection& connection) {
  for (const View::Cover& cover : view.covers) {
    if (connection.reaches(cover.front().key)) return &cover;
  }
  return nullptr;
}

// Asks for the covers that the connection's lanes need, once. Nothing waits for the answer.
void widen_view(Peer& peer, uint64_t key);

// The card or the target has rejected the operation.
void forget_views(RemoteOperation& operation);

void on_entry(Core& core, Peer& peer, wire::Reader reader);
void on_extents(Core& core, Peer& peer, wire::Reader reader);
void on_refusal(Core& core, Peer& peer, wire::Reader reader);
void on_invalidate(Peer& peer, uint64_t key);

// The target's side.

void on_lookup(Core& core, Peer& peer, const wire::Lookup& lookup);
void on_want_extents(Core& core, Peer& peer, uint64_t key);

// Tells every peer that has fetched the region's entry to drop it.
void invalidate(Region& region);

}  // namespace xfer
