// The connection of an FI_EP_MSG endpoint, which is a session with one peer.
//
// Every endpoint has a name of its own, so the listener only introduces two endpoints to each other: the caller asks
// it, and hears either a rejection or the name of the endpoint that has taken the request. It joins
// that one, which accepts.
#pragma once

#include "api/event_queue.hpp"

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

// Throws if it is too long.
Bytes check_connection_data(const void* data, size_t length);

// A request that a listener has handed to an endpoint.
struct Introduction {
  Name listener;
  Name caller;
  uint64_t token;
};

// Its calls need the domain's lock.
class Connector final : public Overseer {
 public:
  // The peer has this address from FI_CONNECTED until FI_SHUTDOWN.
  static constexpr fi_addr_t kPeer = 0;

  void introduce(const Introduction& introduction);
  void attach(Core& core) { (core_ = &core)->overseer = this; }

  void connect(const Name& listener, Bytes data);
  void accept(Bytes data);
  // The caller then says farewell.
  void shut_down();

  // As over a socket, the accepting end goes by the listener's name.
  [[nodiscard]] std::optional<Name> borrowed_name() const;
  [[nodiscard]] Name peer_name() const;

  AddressTable addresses;
  std::optional<EventQueue::Binding> events;

 private:
  enum class State : uint8_t { kFresh, kAsking, kReferred, kIntroduced, kAccepting, kConnected, kEnded };

  void on_control(Peer& peer, wire::Reader reader) override;
  void on_session_ended(Peer& peer, const Fate& fate) override;
  void on_renamed(const Name& alias, const Name& name) override;
  [[nodiscard]] bool admits(const Peer& peer) const override;

  void require_state(State state, const char* otherwise) const;
  void finish_accepting(Peer& peer);
  void end(const Error& for_receives);

  Core* core_ = nullptr;
  State state_ = State::kFresh;
  bool accepts_ = false;
  bool joined_ = false;
  std::vector<std::byte> acceptance_;  // connection data that waits for the caller to join
  Introduction names_{};
  Name partner_;  // the listener or the peer, whichever it waits for
};

}  // namespace xfer
