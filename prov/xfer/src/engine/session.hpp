// The life of a session: dialling, losing a connection, and the end.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// For a peer that has none.
void begin_session(Core& core, Peer& peer);

// Begins a session unless there is one. The peer is known to have been there, so a refusal is final.
void reach(Core& core, Peer& peer);
void send_control(Core& core, Peer& peer, Bytes body, Bytes payload);

// For a peer that has a session and no channel.
void dial(Core& core, Peer& peer);

// The peer is alive, although there is no connection to it yet.
void renew_deadline(Peer& peer);

// Stops listening to a channel that carries no numbered frames. Its link or its other end closes it.
void ignore(Channel& channel);
bool is_ignored(const Channel& channel);

// Gives up the peer's dial or greeting, if there is one.
void hang_up(Peer& peer);

// Closes the open connection. Whatever is to follow happens in on_channel_closed.
void drain(Core& core, Peer& peer);

// Ends the session: at once if no connection is open, and otherwise once that has drained.
void end_session(Core& core, Peer& peer, Fate fate);

// After a dial that came to nothing.
void retry(Core& core, Peer& peer, Ending ending, const Error& cause);

void on_channel_closed(Core& core, Peer& peer, Ending ending, const Error& cause);
void on_goodbye(Core& core, Peer& peer, uint64_t received);

// Dials again and gives up, as the time in which this process runs passes.
void tick_sessions(Core& core, Time now);

// How often probe_peers is due.
Duration sweep_interval(const Settings& settings);

// Probes the silent peers that owe us something.
void probe_peers(Core& core);

}  // namespace xfer
