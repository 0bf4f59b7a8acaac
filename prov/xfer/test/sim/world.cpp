#include "sim/world.hpp"

#include <algorithm>
#include <sstream>

#include "base/log.hpp"

namespace xfer::sim {
namespace {

uint64_t kind_of(bool tagged) { return tagged ? FI_TAGGED : FI_MSG; }

bool takes(const Posted& posted, const Sent& sent) {
  return posted.at == sent.to && posted.tagged == sent.tagged && ((posted.tag ^ sent.tag) & ~posted.ignore) == 0 &&
         (posted.source == kAnyone || posted.source == sent.from);
}

void compare(const Posted& posted, const Arrival& arrival, const Sent& sent) {
  const fi_cq_tagged_entry& entry = arrival.entry;
  SIM_CHECK(takes(posted, sent));
  SIM_CHECK(arrival.source == kAnyone || arrival.source == sent.from);
  SIM_CHECK(entry.tag == sent.tag);
  SIM_CHECK((entry.flags & ~FI_MULTI_RECV) ==
            (FI_RECV | kind_of(sent.tagged) | (sent.has_data ? FI_REMOTE_CQ_DATA : 0)));
  SIM_CHECK(!sent.has_data || entry.data == sent.id);
  SIM_CHECK(entry.len + arrival.lost_bytes == sent.length);
  if (posted.peeking) return;
  SIM_CHECK(entry.len == std::min(sent.length, posted.length));
  SIM_CHECK(entry.len == 0 ||
            std::memcmp(arrival.bytes.data(), payload_of(sent.id, sent.length).data(), entry.len) == 0);
}

}  // namespace

Node::Node(Network& network, int node, bool counts_remote) : Process(network, node, FI_EP_RDM) {
  fi_av_attr attributes{};
  fid_av* vector = nullptr;
  SIM_CHECK(fi_av_open(domain.get(), &attributes, &vector, nullptr) == 0);
  addresses.reset(vector);
  if (counts_remote) remote_counter = open_counter();
}

fi_addr_t Node::address_of(int node, bool alias) {
  if (alias) address_of(node);  // which completions then report
  const auto [entry, is_new] = inserted_.try_emplace(name_of(node, alias));
  const SocketAddress address = entry->first.to_sockaddr();
  SIM_CHECK(!is_new || fi_av_insert(addresses.get(), &address, 1, &entry->second, 0, nullptr) == 1);
  return entry->second;
}

int Node::node_at(fi_addr_t address) const {
  SocketAddress found{};
  size_t size = sizeof found;
  SIM_CHECK(fi_av_lookup(addresses.get(), address, &found, &size) == 0);
  const Name name = Name::from_sockaddr(&found).value_or(Name{});
  SIM_CHECK(name == name_of(node_of(name)));
  return node_of(name);
}

World::World(int count, const Weather& weather, Settings chosen, uint64_t seed, bool counts_remote)
    : Stage(count, weather, std::move(chosen), seed) {
  for (int node = 0; node < count; ++node) {
    nodes.emplace_back(network, node, counts_remote);
    start(node);
  }
}

End& World::end(int node, int other) const {
  End* found = network.open_end(node, other);
  SIM_CHECK(found != nullptr);
  return *found;
}

void World::start(int node) {
  Node& self = nodes[node];
  SIM_CHECK(is_gone(node));
  ++self.life;
  self.accepted_sends = 0;
  self.send_counter = self.open_counter();
  self.access_counter = self.open_counter();
  self.info.ep_attr->auth_key = self.auth_key.data();
  self.info.ep_attr->auth_key_size = self.auth_key.size();
  self.endpoint = self.open_endpoint(self.info);
  const auto bind = [&](fid& object, uint64_t flags) { SIM_CHECK(fi_ep_bind(self.endpoint, &object, flags) == 0); };
  bind(self.addresses->fid, 0);
  bind(self.send_counter->fid, FI_SEND);
  bind(self.access_counter->fid, FI_READ | FI_WRITE);
  if (self.remote_counter) bind(self.remote_counter->fid, FI_REMOTE_READ | FI_REMOTE_WRITE);
  SIM_CHECK(fi_enable(self.endpoint) == 0);
}

void World::forget_operations(int node) {
  nodes[node].closing.reset();
  SIM_CHECK(!nodes[node].read_queue());
  const auto forget = [&](auto& operation) {
    if (operation.outcome == kPending) operation.outcome = kUnreported;
    operation.memory.release(network);
  };
  for (Sent& sent : sends_) {
    if (sent.from == node) forget(sent);
  }
  for (Posted& posted : receives_) {
    if (posted.at == node) forget(posted);
  }
  if (observer != nullptr) observer->on_gone(node);
  ++network.activity;
}

void World::begin_closing(int node) {
  Node& self = nodes[node];
  self.closing.emplace([endpoint = std::exchange(self.endpoint, nullptr)] { Closer()(endpoint); });
}

void World::end_at_once(int node) {
  nodes[node].die([&] {
    if (is_usable(node)) begin_closing(node);
    Process::wait_for(*nodes[node].closing);
  });
  nodes[node].closing.reset();
}

void World::kill(int node) {
  nodes[node].killed_lives.push_back(nodes[node].life);
  end_at_once(node);
  forget_operations(node);
}

void World::close(int node) {
  handed_over_ = true;
  begin_closing(node);
  if (nodes[node].closing->has_returned()) forget_operations(node);
}

void World::halt() {
  for (int node = 0; node < static_cast<int>(nodes.size()); ++node) {
    if (!is_gone(node)) end_at_once(node);
  }
}

Memory World::make_memory(int node, size_t length, size_t pieces, uint64_t access, size_t unit) {
  Memory memory(network.dice, length, pieces, unit);
  if (network.dice.chance(registered_buffers)) memory.register_with(nodes[node], access);
  return memory;
}

Sent* World::try_send(int from, int to, const SendOptions& options) {
  Node& self = nodes[from];
  const unsigned to_life = is_gone(to) ? 0 : nodes[to].life;
  Sent* sent = &sends_.emplace_back(Sent{options, sends_.size(), from, to, self.life, to_life});
  longest_ = std::max(longest_, options.length);
  sent->memory = make_memory(from, options.length, options.pieces, FI_SEND);
  sent->memory.write(0, payload_of(sent->id, options.length));
  if (!options.report) sent->outcome = kUnreported;

  nodes[to].address_of(from);
  const fi_addr_t address = self.address_of(to, options.by_alias);
  const ssize_t result =
      self.hear([&] { return post_send(network.dice, self.endpoint, address, options, sent->memory, sent->id, sent); });
  SIM_CHECK(result == 0 || (result == -FI_EAGAIN && options.inject));
  if (options.inject) sent->memory.release(network);
  if (result == 0) {
    ++self.accepted_sends;
  } else {
    sends_.pop_back();
    sent = nullptr;
  }
  collect(from);
  return sent;
}

Sent& World::send(int from, int to, const SendOptions& options) {
  Sent* sent = try_send(from, to, options);
  SIM_CHECK(sent != nullptr);
  return *sent;
}

Posted& World::record(int at, const ReceiveOptions& options) {
  Posted& posted = receives_.emplace_back(Posted{options, at, nodes[at].life});
  posted.context.posted = &posted;
  return posted;
}

void World::post(Posted& posted, uint64_t flags) {
  Node& self = nodes[posted.at];
  if (!posted.peeking) posted.memory = make_memory(posted.at, posted.length, posted.pieces, FI_RECV);
  const fi_addr_t source = posted.source == kAnyone ? FI_ADDR_UNSPEC : self.address_of(posted.source, posted.by_alias);
  self.hear([&] {
    SIM_CHECK(post_receive(network.dice, self.endpoint, source, posted, posted.memory, &posted.context, flags) == 0);
  });
  collect(posted.at);
}

Posted& World::receive(int at, const ReceiveOptions& options) {
  Posted& posted = record(at, options);
  post(posted, 0);
  return posted;
}

Posted& World::take(int at, const ReceiveOptions& options, bool discard) {
  Posted& posted = record(at, options);
  posted.peeking = true;
  post(posted, FI_PEEK | (discard ? FI_DISCARD : FI_CLAIM));
  SIM_CHECK(posted.outcome == 0 || posted.outcome == FI_ENOMSG);
  posted.claimed = !discard && posted.outcome == 0;
  return posted;
}

void World::receive_claimed(Posted& posted) {
  posted.claimed = posted.peeking = false;
  posted.outcome = kPending;
  posted.arrivals.clear();
  post(posted, FI_CLAIM);
}

void World::cancel(Posted& posted) {
  SIM_CHECK(fi_cancel(&nodes[posted.at].endpoint->fid, &posted.context) == 0);
  collect(posted.at);
}

void World::on_send_ended(const Ended& ended) {
  if (ended.entry.op_context == nullptr) {
    SIM_CHECK(ended.code != 0 && sessions_may_end);  // of a call that takes no context
    return;
  }
  Sent& sent = *static_cast<Sent*>(ended.entry.op_context);
  SIM_CHECK(sent.outcome == (sent.report ? kPending : kUnreported));
  SIM_CHECK(ended.code == 0 ? sent.report : sessions_may_end);
  SIM_CHECK(ended.entry.flags == (FI_SEND | kind_of(sent.tagged)));
  sent.outcome = ended.code;
  sent.memory.release(network);
}

void World::on_receive_ended(const Ended& ended) {
  const auto& [entry, source, lost_bytes, code] = ended;
  Posted& posted = *static_cast<Posted::Context*>(entry.op_context)->posted;
  SIM_CHECK(posted.outcome == kPending);
  const bool arrived = (code == 0 && (entry.flags & FI_RECV) != 0) || code == FI_ETRUNC;
  SIM_CHECK(arrived || code == 0 || code == FI_ECANCELED || code == FI_ENOMSG || sessions_may_end);
  if (arrived) {
    Arrival arrival{code == 0 ? nodes[posted.at].node_at(source) : kAnyone, entry, lost_bytes, 0, {}};
    if (posted.multi)
      arrival.offset = static_cast<char*>(entry.buf) - static_cast<char*>(posted.memory.pieces().front().iov_base);
    if (!posted.peeking) arrival.bytes = posted.memory.read(arrival.offset, entry.len);
    posted.arrivals.push_back(std::move(arrival));
  }
  if (posted.multi && (entry.flags & FI_MULTI_RECV) == 0) return;
  posted.outcome = code;
  posted.memory.release(network);
}

void World::collect(int node) {
  while (const std::optional<Ended> ended = nodes[node].read_queue()) {
    SIM_CHECK(is_usable(node));
    if ((ended->entry.flags & (FI_RMA | FI_ATOMIC)) != 0) {
      SIM_CHECK(observer != nullptr);
      observer->on_entry(node, *ended);
    } else if ((ended->entry.flags & FI_SEND) != 0) {
      on_send_ended(*ended);
    } else {
      on_receive_ended(*ended);
    }
  }
  if (!is_usable(node)) return;
  if (observer != nullptr) observer->on_collect(node);
  const fi_xfer_counts now = counts(node);
  SIM_CHECK(handed_over_ || network.granted_by(node) + now.unexpected_bytes <= settings.unexpected_budget);
  SIM_CHECK(sessions_may_end || now.peer_failures == 0);
}

bool World::deliver(End& end) {
  const uint64_t before = network.activity;
  Node& self = nodes[end.node()];
  network.favoured = &end;
  self.hear([&] { self.poll(); });
  network.favoured = nullptr;
  const bool any = network.activity != before;
  collect(end.node());
  return any;
}

void World::tick(int node) {
  nodes[node].poll();
  collect(node);
}

void World::work() {
  for (int node = 0; Node & self : nodes) {
    if (!is_gone(node) && !self.stopped) {
      self.hear([&] { self.closing ? self.closing->resume() : self.poll(); });
      collect(node);
      if (self.closing && self.closing->has_returned()) forget_operations(node);
    }
    ++node;
  }
}

void World::check_idle(int node) {
  const Node& self = nodes[node];
  SIM_CHECK(total_of(self.send_counter) == self.accepted_sends);
  SIM_CHECK(sessions_may_end || fi_cntr_readerr(self.send_counter.get()) == 0);
  SIM_CHECK(counts(node).unexpected_bytes == 0);
  if (const std::string pending = pending_at(self.endpoint); !pending.empty())
    broken(("nothing is left of this:\n" + pending).c_str(), __FILE__, __LINE__);
  for (const End* end : network.ends_of(node)) {
    SIM_CHECK(!end->is_calling() && !end->is_kept_waiting());
    if (sessions_may_end || !end->is_open()) continue;
    const Wiretap& tap = end->tap();
    SIM_CHECK(tap.ours->session == tap.theirs->session && tap.account().sent == tap.peer_account().received);
  }
}

// Posts a receive for each message that `pending` lists, oldest first. Returns whether there was any.
bool World::receive_unexpected(int node) {
  constexpr std::string_view kMessage = "message of ";
  bool any = false;
  std::istringstream pending(pending_at(nodes[node].endpoint));
  for (std::string line; std::getline(pending, line);) {
    if (!line.ends_with("waits for a receive here")) continue;
    const bool tagged = line.find("tagged") != std::string::npos;
    const size_t length = std::stoull(line.substr(line.find(kMessage) + kMessage.size()));
    receive(node, {.length = std::min(longest_, length), .ignore = tagged ? UINT64_MAX : 0, .tagged = tagged});
    any = true;
  }
  return any;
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
      while (is_usable(node) && receive_unexpected(node)) {
      }
    }
  }
  for (Posted& posted : receives_) {
    if (posted.outcome == kPending && is_current(posted)) cancel(posted);
    SIM_CHECK(posted.outcome != kPending);
  }
  for (const Sent& sent : sends_) SIM_CHECK(sent.outcome != kPending);
  for (int node = 0; node < count; ++node) {
    SIM_CHECK(!nodes[node].closing);
    if (is_usable(node)) check_idle(node);
  }
  SIM_CHECK(network.exposures() == 0);
  audit();
}

// Whether the sender has been promised that it arrives, at an endpoint that is still there.
bool World::is_owed(const Sent& sent) const {
  if (!sessions_may_end) return true;
  if (is_gone(sent.to) || nodes[sent.to].life != sent.to_life) return false;
  if (sent.outcome == 0 && sent.level != Level::kInject) return true;
  const auto& killed = nodes[sent.from].killed_lives;
  const bool closed = (is_gone(sent.from) || nodes[sent.from].life != sent.from_life) && killed.empty();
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
      const bool came_once_and_in_order = found != nullptr && (named == nullptr || found == named);
      SIM_CHECK(came_once_and_in_order);
      states[found->id] = State::kReceived;
      compare(posted, *arrival, *found);
    }
  }
  for (const Sent& sent : sends_) {
    if (states[sent.id] == State::kReceived || !is_owed(sent)) continue;
    const std::string lost =
        format("message %lu arrives (%zu bytes from %d to %d, alias %d, level %#lx, inject %d, outcome %d)", sent.id,
               sent.length, sent.from, sent.to, sent.by_alias ? 1 : 0, static_cast<uint64_t>(sent.level),
               sent.inject ? 1 : 0, sent.outcome);
    broken(lost.c_str(), __FILE__, __LINE__);
  }
}

}  // namespace xfer::sim
