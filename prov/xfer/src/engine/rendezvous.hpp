// Messages whose payload moves only once they are matched.
//
// The sender offers a message, with an extent of it that the receiver may read directly. The receiver asks for
// whatever it cannot reach, and gets a further extent or frames of payload. When it has enough, it says done.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// The sending side, in offer.cpp.

// Posts the send at the front of the backlog. False if it must wait.
bool post_offer(Core& core, Operation& operation);
void on_request(Core& core, Peer& peer, const wire::Request& request);
void on_want_keys(Core& core, Peer& peer, const wire::WantKeys& want);
void answer_requests(Peer& peer);
void on_done(Core& core, Peer& peer, uint64_t offer);

// The receiving side, in pull.cpp.

void on_offer(Core& core, Peer& peer, uint8_t flags, wire::Reader reader);
void begin_pull(Core& core, Receive& receive, const Envelope& envelope, wire::Reader offer);
void on_window(Core& core, Peer& peer, wire::Reader reader);
void on_keys(Core& core, Peer& peer, wire::Reader reader);
void on_data(Core& core, Peer& peer, wire::Reader reader);
void on_handover(Core& core, Peer& peer, wire::Reader reader);
void on_pull_transfer(Core& core, PullSlice& slice, Transfer::Outcome outcome);
void resume_pulls(Core& core, Peer& peer);

// No transfer of the peer's may be running.
void fail_pulls(Core& core, Peer& peer, const Error& cause);

}  // namespace xfer
