#include "engine/handshake.hpp"

#include <tuple>

#include "engine/budget.hpp"
#include "engine/identity.hpp"
#include "engine/receive.hpp"
#include "engine/rendezvous.hpp"
#include "engine/session.hpp"
#include "engine/transmit.hpp"

namespace xfer {
namespace {

using Phase = Peer::Phase;

wire::Greeting greeting(const Core& core) {
  wire::Greeting result{};
  result.incarnation = core.incarnation;
  result.dial = core.dials;
  result.features = wire::kKnownFeatures;
  result.name = core.config.name;
  return result;
}

wire::Greeting greeting(const Core& core, const Session& session) {
  wire::Greeting result = greeting(core);
  result.session = session.id;
  result.received = session.received;
  result.allowance = session.granted;
  return result;
}

// A new connection lacks room only if it is failing or out of memory, and is then closed.
void greet(Connection& connection, wire::Type type, wire::Greeting body, std::span<const Name> addresses = {}) {
  if (connection.lossless) addresses = {};
  body.address_count = static_cast<uint8_t>(addresses.size());
  const FrameHeader header = frame_header(type, sizeof header + sizeof body + addresses.size_bytes());
  std::byte* frame = connection.reserve(header.size);
  if (frame == nullptr) return connection.close();
  copy_payload(store(frame + sizeof header, body), addresses.data(), addresses.size_bytes());
  connection.commit(header, false);
}

// The dialler closes the connection, so that it is sure to have read why.
void refuse(Core& core, Connection& connection, wire::Verdict verdict) {
  wire::Greeting welcome = greeting(core);
  welcome.verdict = verdict;
  ignore(connection);
  // A dialler that has found an alias must tell this host from others that have the same name.
  greet(connection, wire::kWelcome, welcome,
        verdict == wire::kAlias ? std::span(core.config.addresses) : std::span<const Name>());
}

bool has_our_key(const Core& core, const wire::Greeting& hello) {
  const auto& key = core.config.auth_key;
  return hello.auth_key_size == key.size() && std::equal(key.begin(), key.end(), hello.auth_key.begin());
}

uint64_t& sends_on(fi_xfer_counts& counts, LinkKind kind) {
  return kind == LinkKind::kShm ? counts.shm_sends : kind == LinkKind::kVerbs ? counts.verbs_sends : counts.self_sends;
}

bool agrees(const Session& session, const wire::Greeting& theirs) {
  return theirs.received >= session.sent && theirs.received - session.sent <= session.replayable;
}

// Both sides have drained any earlier connection, so `theirs` says exactly which frames need sending again.
void open(Core& core, Peer& peer, const Greeted& theirs) {
  Session& session = peer.session;
  const uint64_t arrived = theirs.received - session.sent;
  for (uint64_t frame = 0; frame < arrived; ++frame) session.queued.pop();
  session.sent += arrived;
  core.counts.replayed_frames += std::exchange(session.replayable, 0) - arrived;
  ++(session.confirmed ? peer.counts.reconnects : core.counts.sessions);
  if (!session.confirmed) session.allowance = theirs.allowance;
  session.confirmed = true;
  session.features = theirs.features;
  session.lossless = peer.connection->lossless;
  session.addresses = peer.connection->peer_addresses = theirs.addresses;
  peer.connection->peer_port = peer.name.port;
  session.remote = peer.connection->remote;

  peer.note_carrier();
  peer.link_sends = &sends_on(core.counts, peer.connection->kind);
  core.peers.identify(peer, theirs.incarnation, theirs.name);
  peer.last_void_dial = theirs.dial;
  peer.gone = false;
  peer.phase = Phase::kOpen;
  ++core.open_sessions;
  core.unsettled.remove_if_held(peer);
  on_transmitted(core, peer, arrived);
  pump(core, peer);
  if (!core.closing) resume_pulls(core, peer);
}

void adopt(Peer& peer, Connection& connection) {
  connection.user = &peer;
  peer.channel = peer.connection = &connection;
  peer.phase = Phase::kGreeting;
  peer.greetings_unconfirmed = 1;
}

void accept(Core& core, Peer& peer, Connection& connection, const Greeted& hello) {
  hang_up(peer);
  if (peer.successor != nullptr) refuse(core, *std::exchange(peer.successor, nullptr), wire::kCrossed);
  if (!peer.has_session()) open_account(core, peer.session);
  peer.session.id = hello.session;
  adopt(peer, connection);
  if (!agrees(peer.session, hello)) {
    end_session(core, peer, {wire::Violation("its count of frames is impossible")});
    return;
  }
  greet(connection, wire::kWelcome, greeting(core, peer.session), core.config.addresses);
  open(core, peer, hello);
}

// The connection waits until the open one has drained, or until our own kHello is answered.
void park(Core& core, Peer& peer, Connection& connection, const Greeted& hello) {
  if (peer.successor != nullptr) {
    const bool stale = hello.incarnation == peer.successor_hello.incarnation && hello.dial < peer.successor_hello.dial;
    if (stale) return refuse(core, connection, wire::kCrossed);
    refuse(core, *peer.successor, wire::kCrossed);
  }
  connection.user = &peer;
  peer.successor = &connection;
  peer.successor_hello = hello;
  drain(core, peer);
}

// The acceptor takes a kHello only under its own name. Each session asks for that anew, since the route may by now
// lead to an endpoint that another peer stands for.
const Name& name_to_dial(const Peer& peer) { return peer.session.identified ? peer.own_name : peer.route; }

// The peer was dialled under another of its addresses. One object stands for it from now on.
void merge(Core& core, Peer& alias, Peer& peer) {
  const bool remote = is_remote(core, *alias.connection);
  // The route outlasts the session, and ties the peer to its host where its name may not.
  const bool needs_route = !peer.has_session() || (remote && peer.session.remote != peer.name.with_port(0));
  if (remote && core.config.host.has_address(peer.name)) {
    core.peers.swap_names(alias, peer);  // a name that belongs to this host would mislead once the session has ended
  } else if (needs_route && peer.name != core.config.name) {
    peer.route = alias.route;
  }
  core.peers.merge(alias, peer);
  for (Matcher& matcher : core.matchers) matcher.redirect(alias, peer);
  peer.directed += std::exchange(alias.directed, 0);
  match_again(core, peer);
  if (core.overseer != nullptr) core.overseer->on_renamed(alias.name, peer.name);
  // Before a session opens, only an overseer has frames for it.
  for (FrameQueue& frames = alias.session.queued; !frames.empty(); frames.pop()) {
    send_control(core, peer, frames.front().subspan(sizeof(FrameHeader)), {});
  }
  for (Operation& operation : alias.backlog) {
    leave_backlog(operation);
    operation.peer = &peer;
    enqueue(core, operation);
  }
  end_session(core, alias, {{FI_EADDRINUSE, "it is known as " + peer.name.text()}, true});
}

void dial_again_later(Core& core, Peer& peer, const char* why) {
  hang_up(peer);
  retry(core, peer, Ending::kBroken, {FI_ETIMEDOUT, why});
}

void on_alias(Core& core, Peer& alias, const Greeted& welcome) {
  wire::require(welcome.name.is_complete(), "its name is impossible");
  if (welcome.name == name_to_dial(alias)) {
    return end_session(
        core, alias,
        {{FI_EADDRINUSE, "it has the same name as this endpoint", "give each host an address of its own"}});
  }
  Peer& peer = peer_behind(core, alias, welcome);
  if (&peer == &alias) {
    if (!alias.session.identified) alias.backoff = {};
    core.peers.identify(alias, welcome.incarnation, welcome.name);
    return dial_again_later(core, alias, "it answers to none of its names");
  }
  // Nothing may follow a goodbye, so the alias waits for that session to end.
  if (peer.session.goodbye != 0) return dial_again_later(core, alias, "it did not take our goodbye");
  // So it does until the session under the other name has shown whom it leads to. That one has its own deadline.
  if (peer.has_session() && peer.incarnation != welcome.incarnation && peer.name != core.config.name) {
    if (!peer.session.confirmed) renew_deadline(alias);
    if (peer.is_open()) peer.connection->probe();
    return dial_again_later(core, alias, "another endpoint that we are in touch with has its name");
  }
  core.peers.identify(peer, welcome.incarnation, welcome.name);
  merge(core, alias, peer);
}

}  // namespace

Greeted read_greeting(wire::Reader reader) {
  Greeted result{reader.take<wire::Greeting>(), {}};
  for (size_t index = 0; index < std::min<size_t>(result.address_count, kMostRails); ++index) {
    const auto address = reader.take<Name>();
    wire::require(address.with_port(1).is_complete(), "one of its addresses is impossible");
    result.addresses.push_back(address.with_port(0));
  }
  return result;
}

void on_dial_established(Core& core, Peer& peer, Connection& connection) {
  adopt(peer, connection);
  ++core.dials;
  wire::Greeting hello = greeting(core, peer.session);
  if (connection.kind == LinkKind::kSelf) return open(core, peer, {hello, {}});
  hello.dialled = name_to_dial(peer);
  hello.resumes = peer.session.confirmed ? 1 : 0;
  hello.auth_key_size = static_cast<uint8_t>(core.config.auth_key.size());
  std::copy(core.config.auth_key.begin(), core.config.auth_key.end(), hello.auth_key.begin());
  greet(connection, wire::kHello, hello, core.config.addresses);
}

void on_hello(Core& core, Connection& connection, const Greeted& hello) {
  if (!has_our_key(core, hello)) {
    XFER_WARN(FI_LOG_EP_CTRL, "refused %s, whose auth_key is not ours", hello.name.text().c_str());
    return refuse(core, connection, wire::kWrongKey);
  }
  if ((hello.required_features & ~wire::kKnownFeatures) != 0) {
    XFER_WARN(FI_LOG_EP_CTRL, "refused %s, which needs the features %#x", hello.name.text().c_str(),
              hello.required_features);
    return refuse(core, connection, wire::kWrongFeatures);
  }
  if (hello.dialled != core.config.name || (hello.name == core.config.name && !is_remote(core, connection)))
    return refuse(core, connection, wire::kAlias);

  Peer& peer = peer_of_caller(core, connection, hello);
  Session& session = peer.session;
  if (hello.incarnation == peer.incarnation && hello.dial <= peer.last_void_dial)
    return refuse(core, connection, wire::kCrossed);
  if (peer.is_open() || peer.phase == Phase::kDraining) return park(core, peer, connection, hello);

  const bool same_session = hello.session == session.id;
  if (!same_session && hello.resumes != 0) return refuse(core, connection, wire::kUnknownSession);
  if (!same_session && session.confirmed) {
    end_session(core, peer, {{FI_ECONNRESET, "it has been restarted, or has given up on us"}});
  }
  // Of two dials that cross, the one from the lower name wins. A session that has not been open counts as a dial
  // even between tries, so that the two sides cannot each adopt the other's.
  if (peer.channel != nullptr || (peer.has_session() && !session.confirmed && !same_session)) {
    ++core.counts.crossed_dials;
    if (std::tie(core.config.name, core.incarnation) < std::tie(hello.name, hello.incarnation)) {
      refuse(core, connection, wire::kCrossed);
      if (peer.channel == nullptr) dial(core, peer);
      return;
    }
    // Had the peer accepted ours, frames that it counts as delivered would be on their way.
    if (peer.phase == Phase::kGreeting) return park(core, peer, connection, hello);
  }
  if (core.closing && !peer.has_session()) {
    ignore(connection);
    return connection.close();
  }
  accept(core, peer, connection, hello);
}

void admit_successor(Core& core, Peer& peer) {
  if (peer.successor != nullptr) on_hello(core, *std::exchange(peer.successor, nullptr), Greeted(peer.successor_hello));
}

void on_welcome(Core& core, Peer& peer, const Greeted& welcome) {
  switch (welcome.verdict) {
    case wire::kAccepted:
      wire::require(welcome.session == peer.session.id && agrees(peer.session, welcome),
                    "its welcome is for another session");
      wire::require((welcome.required_features & ~wire::kKnownFeatures) == 0,
                    "it needs features that were not offered");
      return open(core, peer, welcome);
    case wire::kCrossed:
      // Its dial is on its way. Ours is tried again in case that one fails.
      return dial_again_later(core, peer, "it chose to dial us, and never got through");
    case wire::kAlias:
      if (peer.session.confirmed) break;
      return on_alias(core, peer, welcome);
    case wire::kUnknownSession: break;
    case wire::kWrongKey:
      return end_session(core, peer,
                         {{FI_EACCES, "it refused us, since the two auth_key values differ",
                           "give every endpoint of the job the same auth_key"}});
    case wire::kWrongFeatures: return end_session(core, peer, {{FI_EOPNOTSUPP, "it lacks features that we need"}});
    default: wire::violated("its welcome has an unknown verdict");
  }
  // A peer that has read our goodbye no longer knows the session, and only the receipt was lost.
  const bool said_goodbye = peer.session.goodbye != 0;
  end_session(core, peer, {{FI_ECONNRESET, "it has been restarted, or has given up on us"}, said_goodbye});
}

}  // namespace xfer
