// The bound on unexpected payload.
//
// A peer may send eager payload only as far as it has been granted an allowance out of the budget. A sender that runs
// out asks for more and waits for the answer; if the budget is spent, it offers its messages instead of sending them.
// When grants run short, idle peers are asked for what they hold.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// What a message costs, as allowance and as unexpected payload.
inline size_t budget_cost(size_t length) { return length > kEnvelopePayload ? length : 0; }

// Returns the allowance that a new session starts with.
uint64_t open_account(Core& core, Session& session);
void close_account(Core& core, Session& session);

// For an eager message that has arrived, and has been matched or queued.
void charge(Core& core, Peer& peer, const Envelope& envelope);
void require_allowance(const Peer& peer, const Envelope& envelope);

// Grants more if the peer is running low and the budget has room.
void top_up(Core& core, Peer& peer);

void ask_for_allowance(Peer& peer, size_t length);
void on_want(Core& core, Peer& peer, uint64_t length);
void on_grant(Core& core, Peer& peer, wire::Grant grant);

// Due at each sweep.
void review_accounts(Core& core);
void on_recall(Peer& peer);
void on_return(Core& core, Peer& peer, uint64_t bytes);

}  // namespace xfer
