// The first frame each way on a connection, which begins a session or resumes it.
#pragma once

#include "engine/core.hpp"

namespace xfer {

Greeted read_greeting(wire::Reader reader);

// Our dial is established.
void on_dial_established(Core& core, Peer& peer, Connection& connection);

// On a connection that a peer has made.
void on_hello(Core& core, Connection& connection, const Greeted& hello);

// Judges a parked connection again, now that what it waited for may have happened.
void admit_successor(Core& core, Peer& peer);

void on_welcome(Core& core, Peer& peer, const Greeted& welcome);

}  // namespace xfer
