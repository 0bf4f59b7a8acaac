// Writes whose bytes arrive after their completion, as relaxed ordering allows. The layer copies the bytes, lets an
// empty write complete in their place, and posts the copy later in a slot that the program does not know of.
// Every function needs the layer's lock.
#pragma once

#include "strict/state.hpp"

namespace strict {

// If the fault is due, keeps the bytes of `wr` and makes it empty.
void hold_back(State& state, QueuePair& pair, ibv_send_wr& wr, const Send& send);

// Posts what was held back, just before the request with this token.
void release_late_writes(State& state, QueuePair& pair, uint64_t token);

// Frees the copies that the completion of this token shows to have arrived.
void retire_late_writes(QueuePair& pair, uint64_t token);

}  // namespace strict
