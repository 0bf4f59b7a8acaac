// What the sessions of one endpoint share.
#pragma once

#include <rdma/fi_endpoint.h>

#include <algorithm>
#include <map>
#include <random>

#include "memory/gpu/copier.hpp"
#include "session/connection_cache.hpp"
#include "session/deadline.hpp"
#include "session/paths.hpp"
#include "session/scouts.hpp"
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
  bool is_datagram = false;
  bool has_triggers = false;
  size_t context = 0;      // its number within a scalable endpoint
  uint64_t order = 0;      // the FI_ORDER_* bits that it has asked for, beyond those that always hold
  LocalNetwork network{};  // at first
  bool (*host_has_endpoint)(const Name&) = [](const Name&) { return true; };
  GpuMemory* gpus = nullptr;  // the domain's, if that has FI_HMEM
  GpuOptions gpu_options{};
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
      : config(std::move(configured)), greeter_(greeter), random_(config.seed), incarnation_(random()) {
    if (config.gpus != nullptr) copier = std::make_unique<Copier>(*config.gpus, config.gpu_options, counts);
  }

  [[nodiscard]] const Settings& settings() const { return config.settings; }
  [[nodiscard]] uint64_t incarnation() const { return incarnation_; }
  [[nodiscard]] size_t open_sessions() const { return open_sessions_; }
  // From then on no message is received.
  [[nodiscard]] bool is_closing() const { return closing_; }
  [[nodiscard]] const LocalNetwork& network() const { return network_; }
  // The connections of a listener or a connected endpoint are not cached.
  [[nodiscard]] bool has_room_for_caller() const { return config.is_connected || cache_.has_room_for_caller(); }
  [[nodiscard]] uint32_t features() const {
    const uint32_t kinds =
        (config.context != 0 ? wire::kIsContext : 0U) | (config.is_datagram ? wire::kIsDatagram : 0U);
    return (wire::kKnownFeatures | kinds) & ~(fallback_ != nullptr ? 0U : wire::kTakesFallback) &
           ~(copier && copier->options.uses_handles() ? 0U : wire::kOpensHandles);
  }
  uint64_t random() { return random_(); }

  // Whether the address is one of this host's. A wildcard is, since it stands where no network is crossed.
  [[nodiscard]] bool is_here(const Name& address) const {
    return network_.addresses.empty() || address.is_wildcard() || address.is_loopback() ||
           std::ranges::count(network_.addresses, address.with_port(0)) != 0;
  }

  // Those of this endpoint's rails, as its peers are told them.
  [[nodiscard]] std::vector<Name> own_addresses() const {
    std::vector<Name> addresses;
    for (const LocalAddress& rail : network_.rails) {
      const Name& address = rail.interface.address;
      if (address.ip_version == config.name.ip_version && addresses.size() < kMostRails) addresses.push_back(address);
    }
    return addresses;
  }

  const EndpointConfig config;
  fi_xfer_counts counts{};  // but for those that peers, rails and protocols keep
  Dumps dumps{config.settings.dump, counts};
  std::unique_ptr<Copier> copier;  // null without FI_HMEM

 private:
  friend class Session;
  friend class SessionTable;

  Greeter& greeter_;
  std::mt19937_64 random_;
  const uint64_t incarnation_;
  std::vector<Link*> links_;  // in order of preference
  Link* rails_ = nullptr;     // two of those
  Link* fallback_ = nullptr;
  LocalNetwork network_ = config.network;
  Paths paths_{config.name, network_.rails};
  Scouts scouts_{paths_};
  ConnectionCache cache_{place_patience(settings()), config.seed};

  // A session is on the one of these that says what time may change for it, or else on none. So no timer walks them
  // all.
  List<Session> unsettled_;               // each tick: their connections are being made or closed
  std::multimap<Time, Session*> paused_;  // between two dials, until then
  List<Session> open_;                    // each sweep
  List<Session> unconnected_;             // some at each sweep: they rest, or have not begun

  List<Session, struct AckDue> acks_due_;
  size_t open_sessions_ = 0;
  uint64_t busy_replies_ = 0;
  uint64_t activity_ = 0;  // changes after any session's has
  Time time_{};            // at the last tick, by a clock that stands still while this process does
  bool closing_ = false;
  bool wakes_for_goodbye_ = false;
};

}  // namespace xfer
