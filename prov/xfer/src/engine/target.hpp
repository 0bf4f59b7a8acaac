// Reads, writes and atomics, on the side whose CPU performs them, and the events that they cause there.
//
// Every frame is checked against the region as it is now, so nothing here outlives a region's closing.
#pragma once

#include "engine/core.hpp"

namespace xfer {

void on_write(Core& core, Peer& peer, uint8_t flags, wire::Reader reader);
void on_write_from(Core& core, Peer& peer, uint8_t flags, wire::Reader reader);
void on_read(Core& core, Peer& peer, uint8_t flags, wire::Reader reader);
void on_atomic(Core& core, Peer& peer, uint8_t flags, wire::Reader reader);
void on_notice(Core& core, Peer& peer, uint8_t flags, wire::Reader reader);

// Sends what has been asked for, as far as the connection has room.
void serve_reads(Core& core, Peer& peer);

}  // namespace xfer
