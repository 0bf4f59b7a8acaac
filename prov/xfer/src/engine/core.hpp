// The state of one endpoint, which the protocol's steps share. Each step is a file of functions over it.
//
// Nothing in engine/ reads a clock or makes a system call, so that a seeded simulation can drive it.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <vector>

#include "base/dumps.hpp"
#include "base/id_table.hpp"
#include "base/pool.hpp"
#include "base/settings.hpp"
#include "engine/completion.hpp"
#include "engine/matcher.hpp"
#include "engine/peer_table.hpp"

namespace xfer {

// What the engine may ask about the host that it runs on. By default all endpoints share that host.
struct HostView {
  [[nodiscard]] bool has_address(const Name& name) const {
    return addresses.empty() || name.is_loopback() ||
           std::find(addresses.begin(), addresses.end(), name.with_port(0)) != addresses.end();
  }

  std::vector<Name> addresses;  // of all interfaces when the endpoint was enabled, with port 0
  bool (*has_endpoint)(const Name&) = [](const Name&) { return true; };
};

struct EngineConfig {
  Name name;
  uint64_t seed = 0;  // must differ between incarnations
  Settings settings;
  std::vector<uint8_t> auth_key;
  unsigned remote_access = kRemoteRead | kRemoteWrite;  // what peers may do through this endpoint
  std::vector<Name> addresses{};                        // of its rails, with port 0
  HostView host{};
};

// Decides who the peers of a connected endpoint or of a listener are. No call may end another peer's session.
class Overseer {
 public:
  // May throw a wire::Violation.
  virtual void on_control(Peer& peer, wire::Reader reader) = 0;
  virtual void on_session_ended(Peer& /*peer*/, const Fate& /*fate*/) {}
  virtual void on_renamed(const Name& /*alias*/, const Name& /*name*/) {}
  // Whether the peer may send more than kControl.
  [[nodiscard]] virtual bool admits(const Peer& peer) const = 0;

 protected:
  ~Overseer() = default;
};

struct Core {
  Core(EngineConfig configured, AddressTable& addresses, RegionTable& exposed)
      : config(std::move(configured)), regions(exposed), peers(addresses), random(config.seed), incarnation(random()) {}

  Matcher& matcher(bool tagged) { return matchers[tagged ? 1 : 0]; }

  EngineConfig config;
  RegionTable& regions;
  size_t single_frame_limit = std::min<size_t>(config.settings.eager_limit, kMaxFramePayload);
  size_t min_multi_receive = 64;
  Outlet sends;
  Outlet receives;
  Outlet reads;
  Outlet writes;
  Outlet remote_reads;
  Outlet remote_writes;
  fi_xfer_counts counts{};  // but for those that total_counts() gathers
  Dumps dumps{config.settings.dump, counts};

  Pool<Operation> operation_pool;
  Pool<Receive> receive_pool;
  Pool<Unexpected> unexpected_pool;
  Pool<Pull> pull_pool;
  Pool<PullSlice> pull_slice_pool;
  Pool<RemoteOperation> remote_pool;
  Pool<Slice> slice_pool;
  IdTable<Slice> slice_ids;
  IdTable<Operation> operation_ids;
  IdTable<Pull> pull_ids;

  std::array<Matcher, 2> matchers;
  std::unordered_map<void*, Unexpected*> claims;  // by the caller's context

  PeerTable peers;
  List<Peer, AckDue> acks_due;
  List<Peer, Unsettled> unsettled;  // peers with a session that is not open
  List<Peer, Paused> paused;        // by us
  size_t open_sessions = 0;
  uint64_t granted = 0;           // over all sessions; with counts.unexpected_bytes it stays within the budget
  bool grants_ran_short = false;  // since the last review
  bool warned_of_envelopes = false;

  Time time{};  // at the last tick, by a clock that stands still while this process does
  std::mt19937_64 random;
  uint64_t incarnation;
  uint64_t dials = 0;
  uint64_t serials = 0;
  uint64_t transfers_ended = 0;
  bool closing = false;
  bool reports_strangers = false;  // FI_SOURCE_ERR
  Overseer* overseer = nullptr;

  std::vector<std::unique_ptr<Link>> links;  // in order of preference
};

}  // namespace xfer
