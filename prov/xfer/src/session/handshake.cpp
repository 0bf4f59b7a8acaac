#include "session/handshake.hpp"

#include "session/identity.hpp"

namespace xfer {
namespace {

using Phase = Session::Phase;

Error restarted() { return {FI_ECONNRESET, "it has been restarted, or has given up on us"}; }

void log_dropped(const char* cause) { XFER_WARN(FI_LOG_EP_CTRL, "dropped an incoming connection: %s", cause); }

// It takes the same time wherever they differ.
bool has_key(const wire::Greeting& hello, std::span<const uint8_t> key) {
  volatile size_t difference = hello.auth_key_size ^ key.size();
  for (size_t index = 0; index < key.size(); ++index) difference = difference | (key[index] ^ hello.auth_key[index]);
  return difference == 0;
}

uint32_t unknown_needs(const wire::Greeting& theirs) {
  return theirs.required_features & ~(wire::kKnownFeatures | wire::kIsDatagram);
}

Greeted read_greeting(wire::Type expected, HeaderWord header, wire::Reader reader) {
  wire::require(header.type() == expected, "its first frame is no greeting");
  const auto greeting = reader.take<wire::Greeting>();
  Greeted greeted{greeting, wire::take_addresses(reader, greeting.address_count)};
  if ((greeting.features & wire::kIsContext) == 0) return greeted;
  const Bytes rest = reader.rest();
  greeted.context = wire::Reader(rest.last(std::min(rest.size(), sizeof(uint64_t)))).take<uint64_t>();
  wire::require(greeted.context < kMostContexts, "its context's number is impossible");
  return greeted;
}

}  // namespace

// `session` is null for a refusal.
wire::Greeting Handshake::greeting(const Session* session) const {
  wire::Greeting result{};
  result.incarnation = context_.incarnation();
  result.dial = dials_;
  result.features = context_.features();
  result.required_features = result.features & wire::kIsDatagram;
  result.name = context_.config.name;
  if (session == nullptr) return result;
  result.session = session->id();
  result.received = session->received();
  result.allowance = session->state_.first_allowance;
  result.has_forgotten = session->state_.has_forgotten ? 1 : 0;
  return result;
}

// A new connection lacks room only if it is failing or out of memory, and is then closed.
void Handshake::send(Connection& connection, wire::Type type, wire::Greeting body, bool with_addresses) const {
  const auto addresses = with_addresses && !connection.lossless ? context_.own_addresses() : std::vector<Name>();
  body.address_count = static_cast<uint8_t>(addresses.size());
  const size_t end = sizeof(FrameHeader) + sizeof body + addresses.size() * sizeof(Name);
  const bool is_context = (body.features & wire::kIsContext) != 0;
  const auto header = HeaderWord::of(end + (is_context ? sizeof(uint64_t) : 0), type);
  std::byte* frame = connection.reserve(header.size());
  if (frame == nullptr) return connection.close();
  copy_payload(store(frame + sizeof header, body), addresses.data(), addresses.size() * sizeof(Name));
  if (is_context) store(frame + end, uint64_t{context_.config.context});
  connection.commit(frame, header, false);
}

bool Handshake::is_of_another_type(const Greeted& theirs) const {
  return ((theirs.features & wire::kIsDatagram) != 0) != context_.config.is_datagram;
}

void Handshake::open(Session& session, const Greeted& theirs) {
  peers_.identify(session, theirs.incarnation, theirs.name, theirs.dial);
  peers_.set_context(session.peer(), theirs.context);
  session.open(theirs);
}

// The side that dials.

// The acceptor takes a kHello only under its own name. Each session asks for that anew, since the route may by now
// lead to an endpoint that another peer stands for.
const Name& Handshake::name_to_dial(const Session& session) {
  return session.state_.identified ? session.peer().own_name() : session.peer().route();
}

void Handshake::greet(Session& session) {
  ++dials_;
  wire::Greeting hello = greeting(&session);
  if (session.connection().loops_back) return open(session, {hello, {}, context_.config.context});
  session.state_.has_greeted = true;
  hello.dialled = name_to_dial(session);
  hello.resumes = session.has_been_open() ? 1 : 0;
  hello.auth_key_size = static_cast<uint8_t>(context_.config.auth_key.size());
  std::ranges::copy(context_.config.auth_key, hello.auth_key.begin());
  send(session.connection(), wire::kHello, hello, true);
}

void Handshake::dial_again_later(Session& session, const char* why) {
  session.hang_up();
  session.retry(Ending::kBroken, {FI_ETIMEDOUT, why});
}

void Handshake::on_answer(Session& session, HeaderWord header, wire::Reader reader) {
  const Greeted welcome = read_greeting(wire::kWelcome, header, reader);
  switch (welcome.verdict) {
    case wire::kAccepted:
      wire::require(welcome.session == session.id() && session.agrees(welcome), "its welcome is for another session");
      wire::require(unknown_needs(welcome) == 0, "it needs features that were not offered");
      if (const size_t meant = session.peer().context(); meant != 0 && meant != welcome.context) {
        peers_.set_context(session.peer(), 0);
        return session.end({{FI_EADDRNOTAVAIL, format("it is not context %zu of a scalable endpoint", meant),
                             "give fi_rx_addr an index below the peer's rx_ctx_cnt"}});
      }
      return open(session, welcome);
    case wire::kCrossed:
      // Its dial is on its way. Ours is tried again in case that one fails.
      return dial_again_later(session, "it chose to dial us, and never got through");
    case wire::kAlias:
      if (!session.has_been_open()) return on_alias(session, welcome);
      [[fallthrough]];
    case wire::kUnknownSession:
      // A peer that has read our goodbye no longer knows the session, and only the receipt was lost.
      return session.end({restarted(), session.has_said_goodbye()});
    case wire::kWrongKey:
      return session.end({{FI_EACCES, "it refused us, since the two auth_key values differ",
                           "give every endpoint of the job the same auth_key, or FI_XFER_AUTH_KEY"}});
    case wire::kWrongFeatures:
      return session.end({{FI_EOPNOTSUPP, is_of_another_type(welcome) ? "only one of the two is of type FI_EP_DGRAM"
                                                                      : "it lacks features that we need"}});
    default: wire::violated("its welcome has an unknown verdict");
  }
}

// The peer was dialled under another of its host's addresses, and has answered with its own name.
void Handshake::on_alias(Session& alias, const Greeted& welcome) {
  wire::require(welcome.name.is_complete(), "its name is impossible");
  if (welcome.name == name_to_dial(alias))
    return alias.end(
        {{FI_EADDRINUSE, "it has the same name as this endpoint", "give each host an address of its own"}});
  Session& other = session_behind(peers_, alias, welcome);
  const bool is_alone = &other == &alias;
  // Nothing may follow a goodbye, so the alias waits for that session to end.
  if (!is_alone && other.has_said_goodbye()) return dial_again_later(alias, "it did not take our goodbye");
  // It also waits until the session under the other name has shown whom it leads to. That one has its own deadline.
  if (!is_alone && other.has_begun() && other.peer().incarnation() != welcome.incarnation &&
      other.peer().name() != context_.config.name) {
    if (!other.has_been_open()) alias.deadline_.renew();
    if (other.is_open()) other.connection().probe();
    return dial_again_later(alias, "another endpoint that we are in touch with has its name");
  }
  peers_.identify(other, welcome.incarnation, welcome.name);
  const bool was_identified = std::exchange(other.state_.identified, true);
  if (!is_alone) return merge(alias, other);
  if (!was_identified) alias.deadline_.reset_backoff();
  dial_again_later(alias, "it answers to none of its names");
}

// One peer stands for both names from now on.
void Handshake::merge(Session& alias, Session& session) {
  Peer& peer = session.peer();
  const bool is_far = !context_.is_here(alias.connection().path.to);
  // The route outlasts the session, and ties the peer to its host where its name may not.
  const bool needs_route = !session.has_begun() || (is_far && session.remote() != peer.name().with_port(0));
  if (is_far && context_.is_here(peer.name())) {
    peers_.swap_names(alias.peer(), peer);  // a name that belongs to this host would mislead once the session has ended
  } else if (needs_route && peer.name() != context_.config.name) {
    PeerTable::take_route(peer, alias.peer());
  }
  peers_.merge(alias, session);
  alias.merge_into(session);
}

// The side that is called.

void Handshake::on_frame(Connection& connection, HeaderWord header, const std::byte* frame) {
  if (std::exchange(callers_.at(&connection).has_greeted, true)) return;
  try {
    const Greeted hello = read_greeting(wire::kHello, header, {header, frame});
    wire::require(hello.name.is_complete() && hello.session != 0, "its greeting is impossible");
    on_hello(connection, hello);
  } catch (...) {
    log_dropped(current_error().what());
    connection.close();
  }
}

// The dialler closes the connection, so that it is sure to have read why. One without the key learns nothing else.
void Handshake::refuse(Connection& connection, wire::Verdict verdict) {
  wire::Greeting welcome = verdict == wire::kWrongKey ? wire::Greeting{} : greeting(nullptr);
  welcome.verdict = verdict;
  // A dialler that has found an alias must tell this host from others that have the same name.
  send(connection, wire::kWelcome, welcome, verdict == wire::kAlias);
}

void Handshake::on_hello(Connection& connection, const Greeted& hello) {
  const EndpointConfig& config = context_.config;
  if (!has_key(hello, config.auth_key)) {
    XFER_WARN(FI_LOG_EP_CTRL, "refused %s, whose auth_key is not ours", hello.name.text().c_str());
    return refuse(connection, wire::kWrongKey);
  }
  if (unknown_needs(hello) != 0) {
    XFER_WARN(FI_LOG_EP_CTRL, "refused %s, which needs the features %#x", hello.name.text().c_str(),
              hello.required_features);
    return refuse(connection, wire::kWrongFeatures);
  }
  if (is_of_another_type(hello)) {
    XFER_WARN(FI_LOG_EP_CTRL, "refused %s: only one of the two is of type FI_EP_DGRAM", hello.name.text().c_str());
    return refuse(connection, wire::kWrongFeatures);
  }
  if (hello.dialled != config.name || (hello.name == config.name && context_.is_here(connection.path.to)))
    return refuse(connection, wire::kAlias);

  Session& session = session_of_caller(context_, peers_, connection, hello);
  if (session.peer().is_overtaken(hello.incarnation, hello.dial)) return refuse(connection, wire::kCrossed);
  if (session.phase() >= Phase::kOpen) return park(session, connection, hello);

  const bool same_session = hello.session == session.id();
  if (!same_session && hello.resumes != 0) return refuse(connection, wire::kUnknownSession);
  if (!same_session && session.has_been_open()) session.end({restarted()});

  // Of two greetings that cross, the one from the lower name wins. That of a session which has not been open counts
  // even between tries, so that the two sides cannot each adopt the other's. A dial that has yet to greet always
  // yields, since it may wait long for a place at either end.
  const bool is_new = session.has_begun() && !session.has_been_open() && !same_session;
  if (session.phase() != Phase::kIdle || is_new) {
    ++context_.counts.crossed_dials;
    const bool contends = session.phase() == Phase::kGreeting || (is_new && session.state_.has_greeted);
    if (contends && std::pair(config.name, context_.incarnation()) < std::pair(hello.name, hello.incarnation)) {
      refuse(connection, wire::kCrossed);
      if (session.phase() == Phase::kIdle) session.dial();
      return;
    }
    // Had the peer accepted ours, frames that it counts as delivered would be on their way.
    if (session.phase() == Phase::kGreeting) return park(session, connection, hello);
  }
  if (context_.is_closing() && !session.has_begun()) return connection.close();
  accept(session, connection, hello);
}

void Handshake::accept(Session& session, Connection& connection, const Greeted& hello) {
  if (const auto older = unpark(session)) refuse(*older->connection, wire::kCrossed);
  callers_.erase(&connection);
  session.accept(connection, hello.session);
  if (!session.agrees(hello)) return session.end({wire::Violation("its count of frames is impossible")});
  send(connection, wire::kWelcome, greeting(&session), true);
  open(session, hello);
}

void Handshake::park(Session& session, Connection& connection, const Greeted& hello) {
  if (const auto other = parked_.find(&session); other != parked_.end()) {
    const Greeted& theirs = other->second.hello;
    if (hello.incarnation == theirs.incarnation && hello.dial < theirs.dial) return refuse(connection, wire::kCrossed);
    refuse(*unpark(session)->connection, wire::kCrossed);
  }
  parked_.emplace(&session, Parked{&connection, hello});
  callers_.at(&connection).parked_for = &session;
  session.drain();
}

std::optional<Handshake::Parked> Handshake::unpark(const Session& session) {
  auto node = parked_.extract(&session);
  if (!node) return std::nullopt;
  callers_.at(node.mapped().connection).parked_for = nullptr;
  return std::move(node.mapped());
}

void Handshake::admit_parked(Session& session) {
  if (const auto parked = unpark(session)) on_hello(*parked->connection, parked->hello);
}

void Handshake::on_closed(Channel& channel, Ending ending, const Error& cause) {
  const auto caller = callers_.extract(&channel);
  if (caller) parked_.erase(caller.mapped().parked_for);
  // The link has found it malformed, and there is no session whose end would say so.
  if (ending == Ending::kFatal && cause.code() == FI_EIO) log_dropped(cause.what());
}

size_t Handshake::drop_silent_callers(Time now) {
  size_t slow = 0;
  for (auto& [channel, caller] : callers_) {
    if (!caller.since || caller.parked_for != nullptr) caller.since = now;
    const bool is_counted = !channel->path.to.is_wildcard() && !channel->is_fallback;
    if (now - *caller.since > place_patience(context_.settings()) && is_counted) ++slow;
    if (now - *caller.since < context_.settings().patience()) continue;
    if (!std::exchange(caller.has_greeted, true)) log_dropped("it did not greet within FI_XFER_PEER_DEADLINE");
    channel->close();
  }
  return slow;
}

}  // namespace xfer
