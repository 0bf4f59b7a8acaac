// Another endpoint, known by its name, and the session with it.
#pragma once

#include <rdma/fabric.h>

#include <optional>
#include <unordered_map>

#include "engine/frame_queue.hpp"
#include "engine/operation.hpp"

namespace xfer {

// What starts afresh with each session. Frames are numbered by counting them.
struct Session {
  uint64_t id = 0;
  bool confirmed = false;  // it has been open
  bool lossless = false;
  uint64_t sent = 0;
  uint64_t transmitted = 0;  // of those sent, the ones that the peer's side has
  uint64_t received = 0;
  uint64_t received_in_time = 0;  // before this endpoint began to close

  FrameQueue queued;      // frames of the protocol, and frames to send again; they go first
  size_t replayable = 0;  // the frames at its front that may have arrived
  uint64_t goodbye = 0;   // the number of our kGoodbye, once it is queued

  // Eager payload that we may send.
  uint64_t allowance = 0;
  bool awaits_grant = false;
  bool over_budget = false;

  // Eager payload that the peer may send.
  uint64_t granted = 0;
  uint64_t grant_target = 0;

  // The message whose frames are arriving. It goes to `receive` or to `unexpected`, or else nowhere.
  struct {
    Envelope envelope{};
    size_t offset = 0;
    Receive* receive = nullptr;
    Unexpected* unexpected = nullptr;

    [[nodiscard]] bool unfinished() const { return offset != envelope.length; }
  } inbound;

  size_t unresolved = 0;                                      // unexpected messages that are arriving or offered
  std::unordered_map<uint64_t, Unexpected*> offered_injects;  // those that a kHandover may name
  std::unordered_map<uint64_t, Pull*> pulled_injects;

  uint64_t received_at_sweep = 0;
};

// Why a session is to end once its connection has drained.
struct Fate {
  Error cause;
  bool orderly = false;  // the peer said goodbye, or we did
};

struct AckDue;
struct Unsettled;

struct Peer : ListNode<AckDue>, ListNode<Unsettled> {
  enum class Phase : uint8_t {
    kIdle,      // no channel; it dials at `redial_at` if there is a session
    kDialling,  // a channel, not established
    kGreeting,  // our kHello is unanswered
    kOpen,
    kDraining,  // the connection is closing, and may still deliver frames
  };

  explicit Peer(const Name& known_as) : name(known_as), route(known_as) {}

  // The connection, while it is open and no frame or operation waits for it: all that a send needs to check.
  Connection* clear = nullptr;
  uint64_t* link_sends = nullptr;        // the count for its link
  fi_addr_t address = FI_ADDR_NOTAVAIL;  // that completions report
  Session session;

  // What keeps this object.
  size_t addresses = 0;
  size_t directed = 0;  // posted receives
  size_t messages = 0;  // unexpected

  List<Operation> backlog;  // in order of posting
  size_t queued_inject_bytes = 0;
  List<Operation> awaiting_transmit;
  List<Operation> awaiting_ack;
  List<Operation> offered;
  List<Operation> answering;  // offers with a request to serve
  List<Operation> condemned;  // the backlog of a session that is ending
  List<Pull> pulls;
  List<Pull> stalled_pulls;  // waiting for a connection, or for room on it

  Name name;
  Name route;  // where it is dialled
  Phase phase = Phase::kIdle;
  Channel* channel = nullptr;
  Connection* connection = nullptr;  // the same, once established
  uint32_t greetings_unconfirmed = 0;
  FrameQueue unconfirmed;  // collected while draining
  std::optional<Fate> fate;

  // A connection that the peer has made, which waits for the fate of `channel`.
  Connection* successor = nullptr;
  wire::Greeting successor_hello{};

  uint64_t incarnation = 0;
  uint64_t last_void_dial = 0;  // of that incarnation: a kHello up to this number is stale
  bool gone = false;            // its last session ended, so a refusal is final
  bool left_in_order = false;
  Error last_failure;
  Duration backoff{};
  std::optional<Time> redial_at;  // these two are set by the first tick that finds them empty
  std::optional<Time> give_up_at;

  [[nodiscard]] bool has_session() const { return session.id != 0; }
  [[nodiscard]] bool is_open() const { return phase == Phase::kOpen; }
};

}  // namespace xfer
