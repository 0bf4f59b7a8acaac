#include "session/identity.hpp"

namespace xfer {
namespace {

// Whether the session's peer is known to be on another host than the one that has greeted from `remote`.
bool is_elsewhere(const Session& session, const Name& remote, const Greeted& theirs) {
  const Peer& peer = session.peer();
  if (!session.has_been_open() && peer.route() == peer.name()) return false;
  if (remote == theirs.name.with_port(0)) return false;
  const Name place = session.has_been_open() ? session.remote() : peer.route().with_port(0);
  if (place == remote) return false;
  if (session.context().is_here(place)) return !session.context().is_here(remote);
  return std::ranges::count(theirs.addresses, place) == 0;
}

// A name of the caller, at another address, that the application has inserted or used.
std::optional<Name> familiar_name(const SessionContext& context, const PeerTable& peers, const Name& remote,
                                  const Greeted& hello) {
  const auto is_familiar = [&](const Name& address) {
    return peers.knows(address.with_port(hello.name.port)) && !context.is_here(address);
  };
  if (is_familiar(remote)) return remote.with_port(hello.name.port);
  const auto found = std::ranges::find_if(hello.addresses, is_familiar);
  return found != hello.addresses.end() ? std::optional(found->with_port(hello.name.port)) : std::nullopt;
}

}  // namespace

Session& session_of_caller(const SessionContext& context, PeerTable& peers, const Connection& connection,
                           const Greeted& hello) {
  if (Session* known = peers.with_identity(hello.incarnation, hello.name)) return *known;
  Session& named = peers.named(hello.name);
  const Name& remote = connection.path.to;
  const bool looks_local = context.is_here(hello.name);
  if (context.is_here(remote)) {
    // A caller from another host may hold that name already. Any other address of this host leads to the caller too.
    const bool is_taken = looks_local && !context.is_here(named.remote());
    const std::vector<Name> others = is_taken ? context.own_addresses() : std::vector<Name>();
    return others.empty() ? named : peers.named(others.front().with_port(hello.name.port));
  }
  const std::optional<Name> familiar = familiar_name(context, peers, remote, hello);
  // A caller keeps a name that looks local where nothing else has a claim to it, since it may send that name to be
  // answered at. The taker of a connection request dials its caller, so it needs a name that leads there.
  const bool is_awaited_here = named.has_begun() && !named.has_been_open();
  const bool ambiguous = looks_local && (familiar || is_awaited_here || context.config.is_connected ||
                                         context.config.host_has_endpoint(hello.name));
  if (!ambiguous && !is_elsewhere(named, remote, hello)) return named;
  return peers.named(familiar.value_or(remote.with_port(hello.name.port)));
}

Session& session_behind(PeerTable& peers, Session& alias, const Greeted& welcome) {
  const SessionContext& context = alias.context();
  const Name& remote = alias.connection().path.to;
  if (welcome.incarnation == context.incarnation()) return peers.named(context.config.name);
  if (Session* known = peers.with_identity(welcome.incarnation, welcome.name)) return *known;
  if (!context.is_here(remote) && context.is_here(welcome.name)) return alias;
  Session& named = peers.named(welcome.name);
  return is_elsewhere(named, remote, welcome) ? alias : named;
}

}  // namespace xfer
