// Closing an endpoint without losing what the application has been told is sent.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// From here on nothing is reported, and no message is received. Injects are handed over whatever the peer's budget.
void begin_farewell(Core& core);

// The same, but what has not completed ends in an error entry.
void begin_shutdown(Core& core);

// Ends the sessions of a farewell that has taken too long.
void cut_farewell_short(Core& core);

// Nothing may follow it in the session.
void say_goodbye(Peer& peer);

enum class Farewell : uint8_t {
  kDone,
  kCourtesy,  // only goodbyes are left, without which a peer would take us for dead
  kOwed,      // messages have yet to reach a peer
};

// Says goodbye to each peer that has everything.
Farewell continue_farewell(Core& core);

// Destroys what is left. The links must be gone.
void discard_everything(Core& core);

}  // namespace xfer
