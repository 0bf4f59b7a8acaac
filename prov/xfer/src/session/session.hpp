// The session with one peer: frames that are numbered, and so take effect once although connections come and go.
//
// The object lasts as long as the peer is known, and holds one session after another. session.cpp carries its frames
// and transfers, connecting.cpp dials, reconnects and ends it, resting.cpp does without a connection by agreement,
// and moving.cpp moves it between the rails and the link that stands in for them.
#pragma once

#include <memory>

#include "session/context.hpp"
#include "session/frame_queue.hpp"
#include "session/lanes.hpp"
#include "session/peer.hpp"

namespace xfer {

// A kHello or kWelcome.
struct Greeted : wire::Greeting {
  std::vector<Name> addresses;
  size_t context = 0;
};

// Why a session ends.
struct CloseReason {
  Error cause;
  bool orderly = false;  // the peer said goodbye, or we did
};

inline CloseReason closed_here() { return {{FI_ESHUTDOWN, "this endpoint is closing"}, true}; }

// How far the closing of an endpoint has come.
enum class CloseProgress : uint8_t {
  kDone,
  kCourtesy,  // only goodbyes are left, without which a peer would take us for dead
  kOwed,      // messages have yet to reach a peer
};

class Session : public ChannelEvents, public ListNode<>, public ListNode<AckDue>, Tenant {
 public:
  enum class Phase : uint8_t {
    kIdle,      // no channel; if it has begun, it dials soon, or else rests
    kDialling,  // a channel, not established
    kGreeting,  // our kHello is unanswered
    kOpen,
    kLeaving,   // the two sides have agreed to close, and nothing new is sent
    kDraining,  // the connection and its lanes are closing, and may still deliver frames
  };

  // What the protocols need of the peer, least first.
  enum class Need : uint8_t {
    kNothing,
    kRecord,    // they hold unexpected messages from it, so its record must stay
    kAnswer,    // they wait for it
    kDelivery,  // an inject has yet to reach it
    kSession,   // operations wait to be sent
  };

  // What they have under way, least first.
  enum class Work : uint8_t {
    kNone,  // or only what waits for an application
    kSome,
    kTransfers,
  };

  // The eager payload that each side may still send. That is all the protocols keep of a stored session.
  struct Allowances {
    uint64_t ours;
    uint64_t theirs;
  };

  struct Stored;

  Session(SessionContext& context, const Name& name);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session();

  [[nodiscard]] SessionContext& context() const { return context_; }
  [[nodiscard]] Peer& peer() { return peer_; }
  [[nodiscard]] const Peer& peer() const { return peer_; }

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] bool is_open() const { return phase_ == Phase::kOpen; }
  [[nodiscard]] bool has_begun() const { return state_.id != 0; }
  [[nodiscard]] bool has_been_open() const { return state_.has_been_open; }
  // It has no connection and dials none, until either side has something to send.
  [[nodiscard]] bool is_resting() const { return rests_since_.has_value(); }
  [[nodiscard]] bool is_ending() const { return end_.has_value(); }
  // Whether the last session with the peer has ended, so that a refused dial is final.
  [[nodiscard]] bool is_gone() const { return gone_; }
  [[nodiscard]] bool is_lossless() const { return state_.lossless; }
  [[nodiscard]] bool has_feature(wire::Feature feature) const { return (state_.features & feature) != 0; }
  [[nodiscard]] bool has_said_goodbye() const { return state_.goodbye != 0; }
  [[nodiscard]] uint64_t id() const { return state_.id; }
  // The peer's address at the other end of the latest connection, with port 0.
  [[nodiscard]] const Name& remote() const { return state_.remote; }
  [[nodiscard]] std::string describe() const;

  // Counts of frames. A frame's number is the count of those sent, just after it.
  [[nodiscard]] uint64_t sent() const { return state_.sent; }
  [[nodiscard]] uint64_t received() const { return state_.received; }
  [[nodiscard]] uint64_t transmitted() const { return state_.transmitted; }
  [[nodiscard]] uint64_t acknowledged() const { return state_.acknowledged; }
  // Changes whenever a frame or a transfer moves.
  [[nodiscard]] uint64_t activity() const { return state_.sent + state_.received + transfers_ended_; }

  // Only while the session is open, or is delivering a frame.
  [[nodiscard]] Connection& connection() const { return *connection_; }
  // Whether a frame may be reserved: the session is open, and no frame waits that it would overtake.
  [[nodiscard]] bool can_send() const { return is_open() && state_.queued.empty(); }
  // The connection, while can_send() and the protocols have nothing waiting: all that a new message needs to check.
  // With a `type` it is null unless the connection is of that one.
  [[nodiscard]] Connection* clear_connection(Connection::Type type = Connection::Type::kAny) const {
    return clear_[static_cast<size_t>(type)];
  }

  // Sends the frame that was reserved on the connection. Returns whether it went inside the work request.
  template <typename LinkConnection = Connection>
  [[gnu::always_inline]] bool commit(LinkConnection& connection, std::byte* frame, HeaderWord header,
                                     bool want_receipt) {
    ++state_.sent;
    return connection.commit(frame, header, want_receipt);
  }

  // While can_send(): sends a frame whose body `fill` writes. False if the connection has no room.
  template <typename Fill>
  bool try_send(wire::Type type, uint8_t flags, size_t body_size, Fill fill, bool want_receipt = false) {
    std::byte* frame = connection_->reserve(sizeof(FrameHeader) + body_size);
    if (frame == nullptr) return false;
    fill(frame + sizeof(FrameHeader));
    commit(*connection_, frame, HeaderWord::of(sizeof(FrameHeader) + body_size, type, flags), want_receipt);
    return true;
  }

  // What `work` sends or starts may share a doorbell. With `more`, ringing that is left to whatever follows.
  template <typename Work>
  [[gnu::always_inline]] void batch(bool more, Work work) {
    // The connection is not held by this call if it is not open, or an outer batch holds it.
    std::unique_ptr<Connection, LetGo> held(is_open() && !connection_->is_held() ? connection_ : nullptr);
    if (held) held->held = more ? Connection::Hold::kForMore : Connection::Hold::kForCall;
    work();
    if (!held || more) return;
    held.reset();
    connection_->release();
    if (lanes_) lanes_->release();
  }

  // Sends a frame now or as soon as there is room, ahead of waiting operations.
  void send(wire::Type type, Bytes body = {}, Bytes payload = {}, uint8_t flags = 0);
  // Sends the frames that wait, and then calls on_room. It does nothing unless the session is open.
  void pump();
  // An operation has begun to wait, so the connection is not clear until pump() finds nothing waiting.
  void hold_back() { clear_ = {}; }

  // While open: whether both sides have more rails than one.
  [[nodiscard]] bool has_rails() const { return state_.has_rails; }
  // While open: starts the transfer, on the primary or else, if it `spreads`, as much of it as suits one of the rails.
  // The primary must reach one of the places.
  Connection::Start start(Transfer& transfer, const Places& places, bool spreads) {
    const Places::Place& place = *places.reached_by(*connection_);
    transfer.address = place.address;
    transfer.key = place.key;
    transfer.local.length = std::min(transfer.local.length, connection_->max_transfer);
    return spreads && has_rails() ? start_on_rails(transfer, places) : connection_->start(transfer);
  }
  // Only from on_resumed, for a frame beyond sent(). The peer will count it, and do nothing else.
  void annul(uint64_t frame) { state_.queued.retype(frame - state_.sent - 1, wire::kFence); }
  // As for Lanes.
  [[nodiscard]] NicSet remote_lane_nics() const { return lanes_ ? lanes_->remote_nics() : 0; }
  [[nodiscard]] std::vector<Nic*> local_lane_nics() const {
    return lanes_ ? lanes_->local_nics() : std::vector<Nic*>();
  }
  // Our NICs on which a connection of this session ends.
  [[nodiscard]] std::vector<Nic*> nics() const;
  [[nodiscard]] std::string describe_rails() {
    if (connection_->is_fallback) return context_.fallback_->medium();
    return connection_->nic != nullptr ? lanes().describe() : "this host's memory";
  }

  // If it rests, it dials at the next tick.
  void wake();
  // Begins a session, or wakes the one that there is. A refused dial is tried again, since programs start in any order.
  void begin();
  // The same for a peer that is known to have been there, so that a refusal is final.
  void reach();
  // Begins a session with a peer whose last one failed, since nothing else would show whether it is back.
  void look_for_lost_peer();
  // Ends the session: at once if no connection is open, and otherwise once that has drained.
  void end(CloseReason reason);
  // Nothing may follow it in the session.
  void say_goodbye();
  // has_copies() has become false.
  void on_copies_ended();

 protected:
  // The interface to the protocols.

  // A session begins. Returns the eager payload that the peer may send at first.
  virtual uint64_t on_begin() = 0;
  // It is open for the first time, and this side may send so much eager payload.
  virtual void on_first_open(uint64_t allowance) = 0;
  // It is open again. The peer has the frames up to sent(), and the rest are about to be sent again. With
  // `views_are_doubtful`, nothing would tell this side that an entry of the peer's regions has gone stale.
  virtual void on_resumed(bool views_are_doubtful) = 0;
  // The last chance to send before a rest, and the first after one.
  virtual void on_leaving() = 0;
  virtual void on_rested() = 0;
  // It rests and is not needed, and this object is about to go. Empty if the protocols still have more to remember.
  [[nodiscard]] virtual std::optional<Allowances> on_store() const = 0;
  virtual void on_restored(Allowances allowances) = 0;
  // May throw a wire::Violation.
  virtual void on_protocol_frame(HeaderWord header, wire::Reader reader) = 0;
  // Frames may be sent. Returns whether nothing waits that a new message would overtake.
  virtual bool on_room() = 0;
  // transmitted() or acknowledged() has grown.
  virtual void on_receipts() = 0;
  // What is posted from now on is for the next session.
  virtual void on_ending() = 0;
  // No transfer is running, nor a copy that a frame or a transfer has begun. `reason` names the peer.
  virtual void on_ended(const CloseReason& reason) = 0;
  // The peer has proved to be the one that `other` is with, before this session was ever open.
  virtual void on_merged(Session& other) = 0;
  // The endpoint is closing, and hands over what the application has been told is sent.
  virtual void on_closing() = 0;
  virtual void on_sweep() = 0;
  [[nodiscard]] virtual Need need() const = 0;
  [[nodiscard]] virtual Work work() const = 0;
  // Whether a GPU is copying for them. The session drains until it has finished.
  [[nodiscard]] virtual bool has_copies() const = 0;
  // Takes over a kAck of what has arrived so far, if some of that may not have reached a GPU yet.
  virtual bool defers_ack() = 0;

  void on_frame(Connection& connection, HeaderWord header, const std::byte* frame) override;

  void count_received() { ++state_.received; }

  // Counts a frame and runs its handler. One that throws ends the session.
  template <typename Handler>
  [[gnu::always_inline]] void receive(Handler handler) {
    count_received();
    try {
      handler();
    } catch (...) {
      on_bad_frame();
    }
  }

 private:
  friend class Handshake;
  friend class PeerTable;
  friend class SessionTable;

  struct LetGo {
    void operator()(Connection* connection) const { connection->held = Connection::Hold::kNo; }
  };

  // What starts afresh with each session.
  struct State {
    uint64_t id = 0;
    uint64_t sent = 0;
    uint64_t received = 0;
    uint64_t transmitted = 0;       // of those sent, the ones that the peer's side has
    uint64_t acknowledged = 0;      // and the ones that its CPU has handled
    uint64_t received_in_time = 0;  // before this endpoint began to close
    uint64_t received_at_sweep = 0;
    uint64_t goodbye = 0;          // the number of our kGoodbye, once it is queued
    uint64_t first_allowance = 0;  // for our greetings
    uint32_t features = 0;         // the peer's
    bool has_been_open = false;
    bool identified = false;  // the endpoint at the peer's route has said what it calls itself
    bool lossless = false;
    bool has_rails = false;
    bool has_greeted = false;
    bool has_rested = false;     // since it was last open
    bool has_forgotten = false;  // it has been stored, and the peer may not have heard so
    bool wants_depth = false;
    bool is_on_fallback = false;  // it was last open there
    bool has_warned = false;      // of that
    uint8_t rails_told = 0;       // of ours, that the peer knows of
    FrameQueue queued;            // frames that found no room, and frames to send again; they go first
    size_t replayable = 0;        // the frames at its front that may have arrived
    std::vector<Name> addresses;  // the peer's, for dialling by any rail
    Name remote;
    BreakHistory breaks;
  };

  // Of the dial that is under way.
  struct Attempt {
    Time began{};
    size_t paths = 0;     // from which it was chosen
    bool is_sure = true;  // the dialled address is known to be the peer's, so a refusal there is the peer's
    bool is_fallback = false;
  };

  // Of the choice between the rails and the fallback.
  struct Choice {
    enum Next : uint8_t { kByPaths, kRails, kFallback };

    Next next = kByPaths;
    bool are_rails_hopeless = true;  // so that the fallback's failure may be final
    unsigned failures = 0;           // in a row, on one of the two
    unsigned climbs = 0;             // and falls, since it last stayed on the rails for long
    Error rails_failure;
    Time moved{};  // to the link that it is on
    Time next_climb{};
    uint64_t activity = 0;  // at the last look for a rail
  };

  // Of the connection.
  struct Parting {
    std::optional<Time> asked_at;  // by the peer
    bool we_asked = false;
    bool has_left = false;  // it was in kLeaving
    bool sent_rest = false;
    bool heard_rest = false;
  };

  void on_turn(Duration waited) override;
  bool was_used() override;
  [[nodiscard]] bool is_busy() const override;
  void on_evicted() override;

  void on_lane(Connection& lane) override;
  void on_host_reply(const Channel& dial, HostReply reply) override;
  void on_established(Connection& connection) override;
  void on_transmitted(uint32_t count) override;
  void on_writable() override { pump(); }
  void on_transfer(Connection& connection, Transfer& transfer, Transfer::Outcome outcome) override;
  void on_unconfirmed(Bytes frame) override;
  void on_closed(Channel& channel, Ending ending, const Error& cause) override;

  void send_waiting();
  void on_numbered_frame(HeaderWord header, wire::Reader reader);
  [[gnu::cold]] void on_bad_frame();
  Lanes& lanes();
  Connection::Start start_on_rails(Transfer& transfer, const Places& places);

  // For the handshake.
  void adopt(Connection& connection);
  void accept(Connection& connection, uint64_t id);
  [[nodiscard]] bool agrees(const wire::Greeting& theirs) const;
  void open(const Greeted& theirs);
  void merge_into(Session& other);

  // For the table.
  void acknowledge();
  void tick(Duration elapsed);
  void sweep();
  void stop_receiving();
  CloseProgress continue_closing();
  void forget_channels();
  [[nodiscard]] bool is_overdue_for_visit() const;

  // For the peers' table.
  [[nodiscard]] std::optional<Stored> store() const;
  void restore(Stored stored);
  void on_address_removed();

  // Null for none of the context's lists.
  void shelve(List<Session>* shelf);
  void learn_addresses(std::vector<Name> addresses);
  [[nodiscard]] bool can_rest() const;
  void on_want_rest(bool deep);
  void on_rest();
  void leave();
  void continue_leaving();
  void rest();

  [[nodiscard]] bool can_fall_back() const;
  [[nodiscard]] bool has_other_link() const;
  [[nodiscard]] std::vector<Path> rail_paths() const;
  bool passes_over_rails();
  void on_failed_dial(Ending ending, const Error& cause, bool was_established);
  [[nodiscard]] Error with_advice(const Error& cause) const;
  void on_link(bool is_first);
  void warn_of_fallback();
  void look_for_rail();

  [[nodiscard]] Name address_to_dial() const;
  Dial choose_dial(const Link& link);
  void dial();
  void hang_up();
  void retry(Ending ending, const Error& cause);
  void drain();
  [[nodiscard]] bool has_drained() const;
  void on_drained();
  void finish();

  std::array<Connection*, Connection::kTypes> clear_{};
  SessionContext& context_;
  Peer peer_;
  State state_;
  Phase phase_ = Phase::kIdle;
  Channel* channel_ = nullptr;
  Connection* connection_ = nullptr;  // the same, once established
  std::unique_ptr<Lanes> lanes_;
  bool awaits_rail_ = false;  // a transfer waits for another to end
  bool greeting_unconfirmed_ = false;
  FrameQueue unconfirmed_;                          // collected while draining
  std::tuple<Ending, Error, Duration> drained_by_;  // and the silence. Kept until the lanes have closed too
  std::optional<CloseReason> end_;
  bool gone_ = false;
  bool left_in_order_ = false;
  uint64_t transfers_ended_ = 0;
  Attempt attempt_;
  Choice choice_;
  size_t refusals_ = 0;  // dials in a row that ended with kRefusedOnPath or kNoRoute
  Deadline deadline_{context_.settings()};
  Parting parting_;
  std::optional<Time> rests_since_;
  uint64_t activity_seen_ = 0;
  uint64_t received_at_open_ = 0;
  List<Session>* shelf_ = nullptr;
  std::optional<std::multimap<Time, Session*>::iterator> pause_;
};

// All that is left of a resting session that nothing refers to.
struct Session::Stored {
  Peer peer;
  State state;
  Allowances allowances;
};

}  // namespace xfer
