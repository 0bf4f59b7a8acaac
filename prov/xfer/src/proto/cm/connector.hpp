// The connection of an FI_EP_MSG endpoint, which is a session with one peer.
//
// Every endpoint has a name of its own, so the listener only introduces two endpoints to each other: the caller asks
// it, and hears either a rejection or the name of the endpoint that has taken the request. It joins
// that one, which accepts.
#pragma once

#include "proto/core.hpp"

namespace xfer {

// The body of a kControl frame. Connection data may follow.
struct Control {
  enum Kind : uint32_t { kRequest = 1, kReject = 2, kTaken = 3, kJoin = 4, kAccept = 5 };

  uint64_t token;  // the caller's random number for this connection
  Kind kind;
  Name taker;  // kTaken only
};
static_assert(sizeof(Control) == 32);

inline constexpr size_t kMaxConnectionData = 256;

// A request that a listener has handed to an endpoint.
struct Introduction {
  Name listener;
  Name caller;
  uint64_t token;
};

// Where the events of a connection go.
class CmEvents {
 public:
  virtual void report(uint32_t type, Bytes data) = 0;
  virtual void report_failure(const Error& cause) = 0;
  virtual void report_rejection(Bytes data) = 0;

 protected:
  ~CmEvents() = default;
};

// Hears connection requests, and carries no messages.
class Listener : CmHandler {
 public:
  void attach(Core& core) { (core_ = &core)->protocols_.cm = this; }
  // Tells the caller of a rejection or of the taker, unless it has gone. `session` is as on_request gave it.
  void answer(const Name& caller, uint64_t session, const Control& control, Bytes data);

 protected:
  ~Listener() = default;
  virtual void on_request(const Introduction& introduction, uint64_t session, Bytes data) = 0;

 private:
  void on_control(Session& session, wire::Reader reader) override;
  [[nodiscard]] bool admits(const Peer& /*peer*/) const override { return false; }

  Core* core_ = nullptr;
};

class Connector final : public CmHandler {
 public:
  // The peer has this address from FI_CONNECTED until FI_SHUTDOWN.
  static constexpr fi_addr_t kPeer = 0;

  void introduce(const Introduction& introduction);
  void attach(Core& core) { (core_ = &core)->protocols_.cm = this; }
  void bind(CmEvents& events) { events_ = &events; }
  AddressTable& addresses() { return addresses_; }

  void connect(const Name& listener, Bytes data);
  void accept(Bytes data);
  // The caller then closes the sessions.
  void shut_down();

  // As over a socket, the accepting end goes by the listener's name.
  [[nodiscard]] std::optional<Name> borrowed_name() const;
  [[nodiscard]] Name peer_name() const;

 private:
  enum class State : uint8_t { kFresh, kAsking, kReferred, kIntroduced, kAccepting, kConnected, kEnded };

  void on_control(Session& session, wire::Reader reader) override;
  void on_session_ended(const Peer& peer, const CloseReason& reason) override;
  void on_renamed(const Name& alias, const Name& name) override;
  [[nodiscard]] bool admits(const Peer& peer) const override;
  [[nodiscard]] bool awaits(const Peer& peer) const override;

  void require_state(State state, const char* otherwise) const;
  Session& partner() { return core_->sessions_.peers().named(partner_); }
  void send(Control::Kind kind, Bytes data);
  void finish_accepting();
  void end(const Error& for_receives);

  Core* core_ = nullptr;
  CmEvents* events_ = nullptr;
  AddressTable addresses_;
  State state_ = State::kFresh;
  bool accepts_ = false;
  bool joined_ = false;
  std::vector<std::byte> acceptance_;  // connection data that waits for the caller to join
  Introduction names_{};
  Name partner_;  // the listener or the peer, whichever it waits for
};

}  // namespace xfer
