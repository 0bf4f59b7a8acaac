// Messages that arrived before their receive: holding them, peeking, claiming and discarding.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// Queues a message, with room for its payload or its offer.
Unexpected& hold(Core& core, const Envelope& envelope, Unexpected::Form form);

// Ends the wait of a message that was arriving or offered.
void resolve(Unexpected& message, Unexpected::Form form);

// Gives a held message to a receive that is not posted, and forgets the message.
void deliver(Core& core, Unexpected& message, Receive& receive);

// Forgets a held message, and tells a waiting sender so.
void drop(Core& core, Unexpected& message);

// Turns an offered inject into a whole message.
void take_handover(Core& core, Unexpected& message, Bytes payload);

// At the end of a session: what has not arrived never will.
void drop_unresolved(Core& core, Peer& peer);

struct Peek {
  Peer* source;
  uint64_t tag;
  uint64_t ignore;
  void* context;
  bool report;
  bool claim;
  bool discard;
};

// Always ends at once, with a completion or an FI_ENOMSG error entry.
void peek(Core& core, const Peek& request);

// The message that a peek claimed under `context`, which the caller delivers or discards. Null if there is none.
Unexpected* take_claim(Core& core, void* context);
void discard(Core& core, Unexpected& message, void* context, bool report);

}  // namespace xfer
