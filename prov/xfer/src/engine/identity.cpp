#include "engine/identity.hpp"

#include <algorithm>

namespace xfer {
namespace {

// The address is a connection's `remote`, which is a wildcard where no network is crossed.
bool is_here(const Core& core, const Name& address) {
  return address.is_wildcard() || core.config.host.has_address(address);
}

// Whether the peer is known to be on another host than the one that has greeted.
bool is_elsewhere(const Core& core, const Peer& peer, const Connection& connection, const Greeted& theirs) {
  if (!peer.session.confirmed && peer.route == peer.name) return false;
  if (connection.remote == theirs.name.with_port(0)) return false;
  const Name place = peer.session.confirmed ? peer.session.remote : peer.route.with_port(0);
  if (place == connection.remote) return false;
  if (is_here(core, place)) return is_remote(core, connection);
  return std::find(theirs.addresses.begin(), theirs.addresses.end(), place) == theirs.addresses.end();
}

// A name of the caller, at another address, that the application has inserted or used.
std::optional<Name> familiar_name(Core& core, const Connection& connection, const Greeted& hello) {
  const auto is_familiar = [&](const Name& address) {
    return core.peers.knows(address.with_port(hello.name.port)) && !is_here(core, address);
  };
  if (is_familiar(connection.remote)) return connection.remote.with_port(hello.name.port);
  const auto found = std::find_if(hello.addresses.begin(), hello.addresses.end(), is_familiar);
  return found != hello.addresses.end() ? std::optional(found->with_port(hello.name.port)) : std::nullopt;
}

}  // namespace

bool is_remote(const Core& core, const Connection& connection) { return !is_here(core, connection.remote); }

Peer& peer_of_caller(Core& core, const Connection& connection, const Greeted& hello) {
  if (Peer* known = core.peers.with_identity(hello.incarnation, hello.name)) return *known;
  Peer& named = core.peers.named(hello.name);
  const bool looks_local = is_here(core, hello.name);
  if (!is_remote(core, connection)) {
    // A caller from another host may have been taken at its word. Any other address of this host leads here too.
    const bool is_taken = looks_local && !is_here(core, named.session.remote) && !core.config.addresses.empty();
    return is_taken ? core.peers.named(core.config.addresses.front().with_port(hello.name.port)) : named;
  }
  const std::optional<Name> familiar = familiar_name(core, connection, hello);
  // A caller keeps a name that looks local where nothing else has a claim to it, since it may send that name to be
  // answered at. The taker of a connection request dials its caller, so it needs a name that leads there.
  const bool is_awaited_here = named.has_session() && !named.session.confirmed;
  const bool ambiguous = looks_local && (familiar || is_awaited_here || core.overseer != nullptr ||
                                         core.config.host.has_endpoint(hello.name));
  if (!ambiguous && !is_elsewhere(core, named, connection, hello)) return named;
  return core.peers.named(familiar.value_or(connection.remote.with_port(hello.name.port)));
}

Peer& peer_behind(Core& core, Peer& alias, const Greeted& welcome) {
  if (welcome.incarnation == core.incarnation) return core.peers.named(core.config.name);
  if (Peer* known = core.peers.with_identity(welcome.incarnation, welcome.name)) return *known;
  if (is_remote(core, *alias.connection) && is_here(core, welcome.name)) return alias;
  Peer& named = core.peers.named(welcome.name);
  return is_elsewhere(core, named, *alias.connection, welcome) ? alias : named;
}

Name route_to(const Core& core, const Peer& peer) {
  const Name& remote = peer.session.remote;
  const bool leads_astray = !is_here(core, remote) && is_here(core, peer.route);
  return leads_astray ? remote.with_port(peer.route.port) : peer.route;
}

}  // namespace xfer
