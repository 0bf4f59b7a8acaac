#include "sim/world.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "engine/eager.hpp"
#include "engine/farewell.hpp"
#include "engine/unexpected.hpp"
#include "link/self/self_link.hpp"

namespace xfer::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::byte kUnwritten{0xee};

Bytes payload_of(const Sent& sent) {
  constexpr size_t kStarts = 65521;
  static const std::vector<std::byte> noise = [] {
    Dice dice(0);
    std::vector<std::byte> bytes(size_t{1} << 20);
    for (size_t offset = 0; offset < bytes.size(); offset += 8) store(&bytes[offset], dice.any());
    return bytes;
  }();
  SIM_CHECK(sent.length <= noise.size() - kStarts);
  return {&noise[sent.id * 977 % kStarts], sent.length};
}

bool takes(const Posted& posted, const Sent& sent) {
  return posted.at == sent.to && posted.tagged == sent.tagged && ((posted.tag ^ sent.tag) & ~posted.ignore) == 0 &&
         (posted.source == kAnyone || posted.source == sent.from);
}

void compare(const Posted& posted, const Arrival& arrival, const Sent& sent) {
  const fi_cq_tagged_entry& entry = arrival.entry;
  SIM_CHECK(takes(posted, sent));
  SIM_CHECK(arrival.source == kAnyone || arrival.source == sent.from);
  SIM_CHECK(entry.tag == sent.tag);
  SIM_CHECK((entry.flags & ~FI_MULTI_RECV) == (receive_flags(sent.tagged) | (sent.has_data ? FI_REMOTE_CQ_DATA : 0)));
  SIM_CHECK(!sent.has_data || entry.data == sent.id);
  SIM_CHECK(entry.len + arrival.lost_bytes == sent.length);
  if (posted.peeking) return;
  SIM_CHECK(entry.len == std::min(sent.length, posted.length));
  SIM_CHECK(entry.len == 0 || std::memcmp(arrival.bytes.data(), payload_of(sent).data(), entry.len) == 0);
}

}  // namespace

Pieces make_pieces(Dice& dice, size_t length, size_t count) {
  Pieces pieces;
  for (size_t left = length; pieces.size() < count; left -= pieces.back().size()) {
    pieces.emplace_back(pieces.size() + 1 == count ? left : dice.below(left + 1), kUnwritten);
  }
  return pieces;
}

std::vector<iovec> describe(Pieces& pieces) {
  std::vector<iovec> described;
  for (auto& piece : pieces) described.push_back({piece.data(), piece.size()});
  return described;
}

World::World(int count, const Weather& weather, Settings chosen, uint64_t seed)
    : network(weather, seed), settings(std::move(chosen)), nodes(count) {
  for (int index = 0; index < 2 * count; ++index) addresses.insert(name_of(index % count, index >= count));
  for (int node = 0; node < count; ++node) start(node);
}

Name World::name_of(int node, bool alias) {
  return {{10, static_cast<uint8_t>(alias ? 1 : 0), 0, 1}, static_cast<uint16_t>(1000 + node), 4};
}

void World::start(int node) {
  Node& self = nodes[node];
  SIM_CHECK(!self.engine);
  ++self.life;
  self.accepted_sends = 0;
  self.send_counter = {};
  const EngineConfig config{name_of(node), network.dice.any(), settings, self.auth_key};
  self.engine = std::make_unique<Engine>(config, addresses, self.regions);
  self.engine->sends = {&self.send_queue, &self.send_counter};
  self.engine->receives = {&self.receive_queue, nullptr};
  auto link = std::make_unique<SimLink>(network, std::vector{name_of(node), name_of(node, true)}, *self.engine);
  self.link = link.get();
  self.engine->links.push_back(make_self_link(config.name, reactor, *self.engine));
  self.engine->links.push_back(std::move(link));
  if (observer != nullptr) observer->on_start(node);
}

void World::forget_operations(int node) {
  nodes[node].engine.reset();
  SIM_CHECK(nodes[node].send_queue.empty() && nodes[node].receive_queue.empty());
  const auto forget = [&](auto& operation) {
    if (operation.outcome == kPending) operation.outcome = kUnreported;
    release(operation.memory);
  };
  for (Sent& sent : sends_) {
    if (sent.from == node) forget(sent);
  }
  for (Posted& posted : receives_) {
    if (posted.at == node) forget(posted);
  }
  if (observer != nullptr) observer->on_gone(node);
}

void World::kill(int node) {
  nodes[node].killed_lives.push_back(nodes[node].life);
  forget_operations(node);
}

void World::close(int node) {
  handed_over_ = true;
  begin_farewell(engine(node));
}

void World::release(Pieces& memory) const {
  for (auto& piece : memory) {
    SIM_CHECK(piece.empty() || !network.reaches(piece));
    std::fill(piece.begin(), piece.end(), kUnwritten);
  }
  memory.clear();
}

Sent& World::send(int from, int to, const SendOptions& options) {
  const unsigned to_life = nodes[to].engine ? nodes[to].life : 0;
  Sent& sent = sends_.emplace_back(Sent{options, sends_.size(), from, to, nodes[from].life, to_life});
  longest_ = std::max(longest_, sent.length);
  sent.memory = make_pieces(network.dice, sent.length, sent.pieces);
  const std::vector<iovec> pieces = describe(sent.memory);
  Buffer buffer;
  buffer.assign(pieces);
  buffer.write(0, payload_of(sent));

  const uint8_t flags = (sent.tagged ? wire::kTagged : 0) | (sent.has_data ? wire::kHasData : 0);
  const Intent intent{&sent, sent.tag, sent.id, flags, sent.level, sent.report, sent.inject};
  Peer& peer = *core(from).peers.at(address(to, sent.by_alias));
  ++nodes[from].accepted_sends;
  if (sent.pieces != 1 || !try_send(engine(from), peer, intent, pieces[0].iov_base, sent.length))
    queue_send(engine(from), peer, intent, pieces);
  if (sent.inject) release(sent.memory);
  if (!sent.report) sent.outcome = kUnreported;
  collect(from);
  return sent;
}

Posted& World::record(int at, const ReceiveOptions& options) {
  return receives_.emplace_back(Posted{options, at, nodes[at].life});
}

Receive& World::prepare(Posted& posted) {
  Core& core = engine(posted.at);
  posted.memory = make_pieces(network.dice, posted.length, posted.pieces);
  Receive& receive = core.receive_pool.make();
  receive.source = posted.source == kAnyone ? nullptr : core.peers.at(address(posted.source, posted.by_alias));
  receive.tag = posted.tag;
  receive.ignore = posted.ignore;
  receive.context = &posted;
  receive.tagged = posted.tagged;
  receive.report = true;
  receive.multi = posted.multi;
  receive.buffer.assign(describe(posted.memory));
  return receive;
}

Posted& World::receive(int at, const ReceiveOptions& options) {
  Posted& posted = record(at, options);
  post(engine(at), prepare(posted));
  collect(at);
  return posted;
}

Posted& World::take(int at, const ReceiveOptions& options, bool discard) {
  Posted& posted = record(at, options);
  posted.peeking = true;
  Peer* source = posted.source == kAnyone ? nullptr : core(at).peers.at(posted.source);
  peek(engine(at), {source, posted.tag, posted.ignore, &posted, true, !discard, discard});
  collect(at);
  SIM_CHECK(posted.outcome == 0 || posted.outcome == FI_ENOMSG);
  posted.claimed = !discard && posted.outcome == 0;
  return posted;
}

void World::receive_claimed(Posted& posted) {
  Unexpected* message = take_claim(engine(posted.at), &posted);
  SIM_CHECK(message != nullptr);
  posted.claimed = posted.peeking = false;
  posted.outcome = kPending;
  posted.arrivals.clear();
  deliver(engine(posted.at), *message, prepare(posted));
  collect(posted.at);
}

bool World::cancel(Posted& posted) {
  const bool found = cancel_receive(engine(posted.at), &posted);
  collect(posted.at);
  return found;
}

void World::on_send_ended(const fi_cq_tagged_entry& entry, int code) {
  Sent& sent = *static_cast<Sent*>(entry.op_context);
  SIM_CHECK(sent.outcome == (sent.report ? kPending : kUnreported));
  SIM_CHECK(code == 0 ? sent.report : sessions_may_end);
  SIM_CHECK(entry.flags == (FI_SEND | (sent.tagged ? FI_TAGGED : FI_MSG)));
  sent.outcome = code;
  release(sent.memory);
}

void World::on_receive_ended(const fi_cq_tagged_entry& entry, fi_addr_t source, size_t lost_bytes, int code) {
  Posted& posted = *static_cast<Posted*>(entry.op_context);
  SIM_CHECK(posted.outcome == kPending);
  const bool arrived = (code == 0 && (entry.flags & FI_RECV) != 0) || code == FI_ETRUNC;
  SIM_CHECK(arrived || code == 0 || code == FI_ECANCELED || code == FI_ENOMSG || sessions_may_end);
  if (arrived) {
    SIM_CHECK(code != 0 || source < nodes.size());
    Arrival arrival{code == 0 ? static_cast<int>(source) : kAnyone, entry, lost_bytes, 0, {}};
    if (!posted.peeking) {
      if (posted.multi) arrival.offset = static_cast<std::byte*>(entry.buf) - posted.memory[0].data();
      SIM_CHECK(arrival.offset + entry.len <= posted.length);
      Buffer buffer;
      buffer.assign(describe(posted.memory));
      arrival.bytes.resize(entry.len);
      buffer.read(arrival.offset, arrival.bytes.data(), entry.len);
    }
    posted.arrivals.push_back(std::move(arrival));
  }
  if (posted.multi && (entry.flags & FI_MULTI_RECV) == 0) return;
  posted.outcome = code;
  release(posted.memory);
}

void World::collect(int node) {
  Node& self = nodes[node];
  const auto read = [](CompletionQueue& queue, auto handle) {
    while (!queue.empty()) {
      if (queue.readable() != 0) {
        const Completion completion = queue.pop();
        handle(completion.entry, completion.source, 0, 0);
      } else {
        const Failure failure = queue.pop_failure();
        handle(failure.entry, FI_ADDR_NOTAVAIL, failure.lost_bytes, failure.error.code());
      }
    }
  };
  read(self.send_queue, [&](auto& entry, fi_addr_t, size_t, int code) { on_send_ended(entry, code); });
  read(self.receive_queue,
       [&](auto& entry, fi_addr_t source, size_t lost, int code) { on_receive_ended(entry, source, lost, code); });
  if (observer != nullptr) observer->on_collect(node);

  Core& core = *self.engine;
  SIM_CHECK(handed_over_ || core.granted + core.counts.unexpected_bytes <= settings.unexpected_budget);
  SIM_CHECK(sessions_may_end || total_counts(core).peer_failures == 0);
  uint64_t granted = 0;
  size_t open = 0;
  core.peers.for_each([&](Peer& peer) {
    granted += peer.session.granted;
    open += peer.is_open() ? 1 : 0;
    if (peer.route == core.config.name) return;
    for (Channel* channel : std::array<Channel*, 4>{peer.channel, peer.connection, peer.clear, peer.successor}) {
      SIM_CHECK(channel == nullptr || !static_cast<End*>(channel)->is_gone());
    }
  });
  SIM_CHECK(granted == core.granted && open == core.open_sessions);
}

void World::step(Duration passing) {
  network.move();
  for (int node = 0; node < static_cast<int>(nodes.size()); ++node) {
    if (!nodes[node].engine || nodes[node].stopped) continue;
    if (engine(node).poll()) ++network.activity;
    engine(node).tick(clock);
    collect(node);
    if (engine(node).closing && continue_farewell(engine(node)) == Farewell::kDone) {
      forget_operations(node);
      ++network.activity;
    }
  }
  clock += passing;
}

void World::run() {
  const unsigned pace = network.weather.pace;
  // Only a step at full pace shows that nothing is left to happen.
  for (unsigned steps = 0, quiet = 0; quiet < 4; ++steps) {
    SIM_CHECK(steps < 200000);
    const uint64_t before = network.activity;
    network.weather.pace = quiet >= 2 ? 100 : pace;
    step({});
    quiet = network.activity == before ? quiet + 1 : 0;
  }
  network.weather.pace = pace;
}

void World::settle() {
  const auto is_dialling = [](const Node& node) {
    return node.engine && !node.stopped && !node.engine->unsettled.empty();
  };
  // A probe takes two sweeps, of a second at most.
  for (unsigned rounds = 0, quiet = 0; quiet < 3; ++rounds) {
    SIM_CHECK(rounds < 5000);
    const uint64_t before = network.activity;
    run();
    const bool dialling = std::any_of(nodes.begin(), nodes.end(), is_dialling);
    quiet = network.activity == before && !dialling ? quiet + 1 : 0;
    clock += dialling ? 20ms : 1000ms;
  }
}

void World::check_idle(int node) {
  Core& core = engine(node);
  const Node& self = nodes[node];
  SIM_CHECK(self.send_counter.successes() + self.send_counter.errors() == self.accepted_sends);
  SIM_CHECK(sessions_may_end || self.send_counter.errors() == 0);
  SIM_CHECK(core.counts.unexpected_bytes == 0 && core.claims.empty());
  core.peers.for_each([&](Peer& peer) {
    const Session& session = peer.session;
    SIM_CHECK(peer.backlog.empty() && peer.awaiting_transmit.empty() && peer.awaiting_ack.empty());
    SIM_CHECK(peer.offered.empty() && peer.answering.empty() && peer.condemned.empty());
    SIM_CHECK(peer.pulls.empty() && peer.stalled_pulls.empty());
    SIM_CHECK(peer.issued.empty() && peer.slices.empty() && session.reads.empty() && !session.lookup);
    SIM_CHECK(peer.directed == 0 && peer.messages == 0 && peer.queued_inject_bytes == 0);
    SIM_CHECK(session.unresolved == 0 && session.offered_injects.empty() && session.pulled_injects.empty());
    SIM_CHECK(!session.inbound.unfinished() && !peer.fate && peer.successor == nullptr);
    SIM_CHECK(!peer.has_session() || peer.is_open());
    if (sessions_may_end || !peer.is_open()) return;
    const Session& theirs = this->peer(peer.name.port - name_of(0).port, node).session;
    SIM_CHECK(session.queued.empty() && session.id == theirs.id && session.sent == theirs.received);
    SIM_CHECK(session.allowance == theirs.granted);
  });
}

void World::finish() {
  const int count = static_cast<int>(nodes.size());
  const auto is_current = [&](const Posted& posted) {
    return is_usable(posted.at) && posted.life == nodes[posted.at].life;
  };
  for (Posted& posted : receives_) {
    if (posted.claimed && is_current(posted)) receive_claimed(posted);
  }
  for (size_t before = SIZE_MAX; std::exchange(before, receives_.size()) != receives_.size();) {
    settle();
    for (int node = 0; node < count; ++node) {
      for (const bool tagged : {false, true}) {
        while (is_usable(node) && !engine(node).matcher(tagged).messages().empty()) {
          const size_t length = std::min(longest_, engine(node).matcher(tagged).messages().front().envelope.length);
          receive(node, {.length = length, .ignore = tagged ? UINT64_MAX : 0, .tagged = tagged});
        }
      }
    }
  }
  for (Posted& posted : receives_) {
    if (posted.outcome == kPending && is_current(posted)) cancel(posted);
    SIM_CHECK(posted.outcome != kPending);
  }
  for (const Sent& sent : sends_) SIM_CHECK(sent.outcome != kPending);
  for (int node = 0; node < count; ++node) {
    if (nodes[node].engine) check_idle(node);
  }
  SIM_CHECK(network.exposures() == 0);
  audit();
}

// Whether the sender has been promised that it arrives, at an endpoint that is still there.
bool World::is_owed(const Sent& sent) const {
  if (!sessions_may_end) return true;
  if (!nodes[sent.to].engine || nodes[sent.to].life != sent.to_life) return false;
  if (sent.outcome == 0 && sent.level != Level::kInject) return true;
  const auto& killed = nodes[sent.from].killed_lives;
  const bool closed = (!nodes[sent.from].engine || nodes[sent.from].life != sent.from_life) && killed.empty();
  const bool accepted = sent.outcome == 0 || (sent.inject && sent.outcome == kUnreported);
  return closed && accepted && sent.to_life == 1;
}

// Taken in the order of posting, each receive has the oldest message from its sender that it matches.
void World::audit() const {
  enum class State : uint8_t { kUnseen, kReceived, kOvertaken };
  std::vector<State> states(sends_.size());
  std::vector<std::vector<const Sent*>> sends_to(nodes.size());
  for (const Sent& sent : sends_) sends_to[sent.to].push_back(&sent);

  for (const Posted& posted : receives_) {
    std::vector<const Arrival*> arrivals;
    for (const Arrival& arrival : posted.arrivals) arrivals.push_back(&arrival);
    std::stable_sort(arrivals.begin(), arrivals.end(), [](const Arrival* one, const Arrival* other) {
      return std::pair(one->offset, one->entry.len) < std::pair(other->offset, other->entry.len);
    });
    for (const Arrival* arrival : arrivals) {
      const Sent* named = nullptr;
      if ((arrival->entry.flags & FI_REMOTE_CQ_DATA) != 0) {
        SIM_CHECK(arrival->entry.data < sends_.size());
        named = &sends_[arrival->entry.data];
      }
      const Sent* found = nullptr;
      for (const Sent* sent : sends_to[posted.at]) {
        const bool same_sender = named != nullptr ? sent->from == named->from && sent->from_life == named->from_life
                                                  : sent->from == arrival->source || arrival->source == kAnyone;
        if (!same_sender || states[sent->id] != State::kUnseen || !takes(posted, *sent)) continue;
        if (!sessions_may_end || sent == named) {
          found = sent;
          break;
        }
        states[sent->id] = State::kOvertaken;
      }
      SIM_CHECK(found != nullptr);
      states[found->id] = State::kReceived;
      compare(posted, *arrival, *found);
    }
  }
  for (const Sent& sent : sends_) {
    if (states[sent.id] == State::kReceived || !is_owed(sent)) continue;
    const std::string lost =
        format("message %lu arrives (%zu bytes from %d to %d, alias %d, level %d, inject %d, outcome %d)", sent.id,
               sent.length, sent.from, sent.to, sent.by_alias ? 1 : 0, static_cast<int>(sent.level),
               sent.inject ? 1 : 0, sent.outcome);
    broken(lost.c_str(), __FILE__, __LINE__);
  }
}

}  // namespace xfer::sim
