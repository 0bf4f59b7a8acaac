// Another endpoint, known by its name, and the session with it.
#pragma once

#include <rdma/fabric.h>

#include <list>
#include <optional>
#include <unordered_map>

#include "engine/frame_queue.hpp"
#include "engine/region_table.hpp"
#include "engine/remote_operation.hpp"

namespace xfer {

// A kHello or kWelcome.
struct Greeted : wire::Greeting {
  std::vector<Name> addresses;
};

// How the connections of a session have ended lately.
struct Breaks {
  Time latest{};
  unsigned in_a_row = 0;
  Duration stuck_for{};      // with something to carry, and nothing carried
  uint64_t transmitted = 0;  // at the latest
  // Since the latest.
  bool transfer_ended = false;
  bool transfer_interrupted = false;
};

// What starts afresh with each session. Frames are numbered by counting them.
struct Session {
  static constexpr uint64_t kUnfenced = UINT64_MAX;

  uint64_t id = 0;
  bool confirmed = false;   // it has been open
  bool identified = false;  // the endpoint at the peer's route has said what it calls itself
  bool lossless = false;
  uint32_t features = 0;  // the peer's
  uint64_t sent = 0;
  uint64_t transmitted = 0;  // of those sent, the ones that the peer's side has
  uint64_t received = 0;
  uint64_t received_in_time = 0;  // before this endpoint began to close

  // For dialling again, by any rail.
  std::vector<Name> addresses;
  Name remote;
  Breaks breaks;

  FrameQueue queued;      // frames of the protocol, and frames to send again; they go first
  size_t replayable = 0;  // the frames at its front that may have arrived
  uint64_t goodbye = 0;   // the number of our kGoodbye, once it is queued

  // Eager payload that we may send.
  uint64_t allowance = 0;
  bool awaits_grant = false;
  bool over_budget = false;
  bool paused = false;  // no message may begin

  // Eager payload that the peer may send.
  uint64_t granted = 0;
  uint64_t grant_target = 0;
  uint64_t refused = 0;   // the length of a kWant that met a spent budget, until the next grant
  bool spending = false;  // it has used allowance or asked for some since the last review
  bool recalled = false;  // a kRecall is unanswered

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

  size_t incomplete_offers = 0;  // an inject is complete even while its offer stands
  bool fencing = false;          // the front of the backlog waits for what went before it
  uint64_t fence_frame = 0;      // the number of the kFence that is unanswered
  uint64_t fenced = 0;           // the frames sent when the last fence was passed, or kUnfenced

  // As an initiator.
  struct Lookup {
    uint64_t key;
    uint64_t number;
  };
  std::unordered_map<uint64_t, View> directory;
  std::optional<Lookup> lookup;    // the one that is unanswered
  std::optional<Refusal> refusal;  // the latest

  // As a target.
  std::unordered_map<uint64_t, Fetch> fetches;
  std::list<ServedRead> reads;
  bool skips_atomics = false;  // from a stale one until the next lookup
};

// Why a session is to end once its connection has drained.
struct Fate {
  Error cause;
  bool orderly = false;  // the peer said goodbye, or we did
};

struct AckDue;
struct Paused;
struct Unsettled;

struct Peer : ListNode<AckDue>, ListNode<Paused>, ListNode<Unsettled> {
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
  fi_xfer_peer_counts counts{};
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
  List<Operation> issued;     // remote operations whose slices have not all ended
  List<Operation> condemned;  // the backlog of a session that is ending
  List<Slice> slices;
  List<Pull> pulls;
  List<Pull> stalled_pulls;  // waiting for a connection, or for room on it

  Name name;            // by which it is known here
  Name own_name;        // what its latest incarnation calls itself
  Name route;           // where it is dialled
  std::string carrier;  // the device or link of its last channel
  Phase phase = Phase::kIdle;
  Channel* channel = nullptr;
  Connection* connection = nullptr;  // the same, once established
  uint32_t greetings_unconfirmed = 0;
  FrameQueue unconfirmed;  // collected while draining
  std::optional<Fate> fate;

  // A connection that the peer has made, which waits for the fate of `channel`.
  Connection* successor = nullptr;
  Greeted successor_hello{};

  uint64_t incarnation = 0;
  uint64_t last_void_dial = 0;  // of that incarnation: a kHello up to this number is stale
  bool gone = false;            // its last session ended, so a refusal is final
  bool left_in_order = false;
  Error last_failure;
  Duration backoff{};
  Duration silent_for{};  // before the deadline began to run
  unsigned abandoned_dials = 0;
  bool was_turned_away = false;   // since the deadline began to run
  std::optional<Time> redial_at;  // these three are set by the first tick that finds them empty
  std::optional<Time> abandon_dial_at;
  std::optional<Time> give_up_at;

  [[nodiscard]] bool has_session() const { return session.id != 0; }
  [[nodiscard]] bool is_open() const { return phase == Phase::kOpen; }

  // For messages.
  [[nodiscard]] std::string route_text() const { return carrier.empty() ? "" : " over " + carrier; }
  [[nodiscard]] std::string text() const { return "peer " + name.text() + route_text(); }
  void note_carrier() {
    if (std::string device = channel->describe_device(); !device.empty()) carrier = std::move(device);
  }
};

}  // namespace xfer
