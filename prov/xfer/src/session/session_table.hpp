// All the sessions of one endpoint: their timers, and their closing.
#pragma once

#include "session/handshake.hpp"

namespace xfer {

// What a closing endpoint still owes.
struct CloseBacklog {
  // Whether it is still there only because dials have had to wait their turn since then, here or at a peer.
  [[nodiscard]] bool is_queuing_since(const CloseBacklog& earlier) const {
    return (earlier.has_waiting_dials && sessions < earlier.sessions) || busy_replies != earlier.busy_replies;
  }

  size_t sessions = 0;
  bool has_waiting_dials = false;
  uint64_t busy_replies = 0;  // so far
};

class SessionTable : public SessionContext {
 public:
  SessionTable(EndpointConfig configured, AddressTable& addresses, PeerTable::MakeSession make)
      : SessionContext(std::move(configured), handshake_), peers_(addresses, std::move(make)) {}

  [[nodiscard]] PeerTable& peers() { return peers_; }
  [[nodiscard]] const PeerTable& peers() const { return peers_; }
  // Owns the connections that peers make.
  [[nodiscard]] ChannelEvents& callers() { return handshake_; }
  // Dials try the links in the order in which they were added.
  void add_link(Link& link);
  // Takes the host's addresses, and any rail that is new. One that has gone fails like any path, and may return.
  void on_network_changed(const LocalNetwork& network);

  [[nodiscard]] bool is_connecting() const { return !unsettled_.empty() || !paused_.empty() || cache_.has_work(); }
  [[nodiscard]] bool needs_sweeps() const {
    return !open_.empty() || !unconnected_.empty() || handshake_.has_callers();
  }
  // Changes at a sweep if a frame or a transfer has moved since the one before.
  [[nodiscard]] uint64_t activity() const { return activity_; }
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
  // At the last of those calls.
  [[nodiscard]] CloseBacklog close_backlog() const { return backlog_; }
  // Ends the sessions of a close that has taken too long.
  void cut_closing_short();
  // Ends every session at once. The links must be gone.
  void discard();

 private:
  void sweep_unconnected();

  PeerTable peers_;
  Handshake handshake_{*this, peers_};
  RunningClock clock_{settings().patience() / 10};
  CloseBacklog backlog_;
};

}  // namespace xfer
