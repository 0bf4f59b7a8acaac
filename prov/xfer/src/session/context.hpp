// What the sessions of one endpoint share.
#pragma once

#include <rdma/fi_endpoint.h>

#include <algorithm>
#include <random>

#include "session/paths.hpp"
#include "session/wire.hpp"

namespace xfer {

class Session;

struct EndpointConfig {
  Name name;
  uint64_t seed = 0;  // must differ between incarnations
  Settings settings;
  std::vector<uint8_t> auth_key{};
  unsigned remote_access = kRemoteRead | kRemoteWrite;  // what peers may do through this endpoint
  uint32_t traffic_class = FI_TC_UNSPEC;
  bool is_connected = false;  // it is of type FI_EP_MSG, or a listener
  std::vector<LocalAddress> rails{};
  std::vector<Name> host_addresses{};  // with port 0. Empty if all endpoints share this host
  bool (*host_has_endpoint)(const Name&) = [](const Name&) { return true; };
};

// The handshake, as a session sees it. As ChannelEvents it owns the connections that peers have made.
class Greeter : public ChannelEvents {
 public:
  // The session's dial is established.
  virtual void greet(Session& session) = 0;
  // The first frame on that connection. It may throw a wire::Violation.
  virtual void on_answer(Session& session, HeaderWord header, wire::Reader reader) = 0;
  // The session has lost or settled its own connection, so a caller that has waited for that is judged again.
  virtual void admit_parked(Session& session) = 0;
};

class SessionContext {
 public:
  SessionContext(EndpointConfig configured, Greeter& greeter)
      : config(std::move(configured)), greeter_(greeter), random_(config.seed), incarnation_(random()) {}

  [[nodiscard]] const Settings& settings() const { return config.settings; }
  [[nodiscard]] uint64_t incarnation() const { return incarnation_; }
  [[nodiscard]] size_t open_sessions() const { return open_sessions_; }
  // From then on no message is received.
  [[nodiscard]] bool is_closing() const { return closing_; }
  uint64_t random() { return random_(); }

  // Whether the address is one of this host's. A wildcard is, since it stands where no network is crossed.
  [[nodiscard]] bool is_here(const Name& address) const {
    return config.host_addresses.empty() || address.is_wildcard() || address.is_loopback() ||
           std::ranges::count(config.host_addresses, address.with_port(0)) != 0;
  }

  const EndpointConfig config;
  fi_xfer_counts counts{};  // but for those that peers, rails and protocols keep
  Dumps dumps{config.settings.dump, counts};

 private:
  friend class Session;
  friend class SessionTable;

  Greeter& greeter_;
  std::mt19937_64 random_;
  const uint64_t incarnation_;
  std::vector<Link*> links_;  // in order of preference
  Paths paths_{config.name, config.rails};
  List<Session> unsettled_;  // those that have begun and are not open
  List<Session, struct AckDue> acks_due_;
  size_t open_sessions_ = 0;
  Time time_{};  // at the last tick, by a clock that stands still while this process does
  bool closing_ = false;
};

}  // namespace xfer
