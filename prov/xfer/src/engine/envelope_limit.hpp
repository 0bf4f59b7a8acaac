// The bound on the number of unexpected messages.
//
// At the limit, the peers whose messages make up the pile are asked to pause. What is on its way is still held.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// After a message of the peer's has been held, at or past the limit.
[[gnu::cold]] void pause_sender(Core& core, Peer& peer);

// After a message of the peer's has been taken, while some peer is paused.
[[gnu::cold]] void resume_senders(Core& core, Peer& peer);

// Due at each sweep.
void review_pauses(Core& core);

void on_pause(Core& core, Peer& peer, bool paused);

}  // namespace xfer
