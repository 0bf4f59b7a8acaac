// All the sessions of one endpoint: their timers, and their closing.
#pragma once

#include "session/handshake.hpp"

namespace xfer {

class SessionTable : public SessionContext {
 public:
  SessionTable(EndpointConfig configured, AddressTable& addresses, PeerTable::MakeSession make)
      : SessionContext(std::move(configured), handshake_), peers_(addresses, std::move(make)) {}

  [[nodiscard]] PeerTable& peers() { return peers_; }
  [[nodiscard]] const PeerTable& peers() const { return peers_; }
  // Owns the connections that peers make.
  [[nodiscard]] ChannelEvents& callers() { return handshake_; }
  // Dials try the links in the order in which they were added.
  void add_link(Link& link) { links_.push_back(&link); }

  [[nodiscard]] bool is_connecting() const { return !unsettled_.empty(); }
  [[nodiscard]] bool needs_sweeps() const { return open_sessions() != 0 || handshake_.has_callers(); }
  [[nodiscard]] bool has_acks_due() const { return !acks_due_.empty(); }

  // One cumulative acknowledgement to each peer that asked for any.
  void send_acks();
  // Dials again and gives up, as time passes.
  void tick(Time now);
  // Due every sweep_interval(). It may destroy sessions that nothing refers to.
  void sweep(Time now);

  // From here on no message is received.
  void begin_closing();
  CloseProgress continue_closing();
  // Ends the sessions of a close that has taken too long.
  void cut_closing_short();
  // Ends every session at once. The links must be gone.
  void discard();

 private:
  PeerTable peers_;
  Handshake handshake_{*this, peers_};
  RunningClock clock_{greeting_patience(settings()) / 10};
};

}  // namespace xfer
