#include "sim/connected_world.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>

namespace xfer::sim {
namespace {

using State = Party::State;
using Answer = Call::Answer;

// An fi_eq_cm_entry without its data.
struct EventHead {
  fid* endpoint;
  fi_info* info;
};

// The connection data of a request is the call's id. That of its answer is this.
uint64_t answer_to(const Call& call) { return ~call.id; }

bool holds(Bytes data, uint64_t number) {
  return data.size() == sizeof number && load<uint64_t>(data.data()) == number;
}

bool is_caller(const Party& party) { return &party == &*party.call.caller; }

Bytes message_of(const Party& sender, uint64_t number) {
  return payload_of(sender.call.id * 7919 + (is_caller(sender) ? 0 : 4999) + number,
                    sender.sends[number].options.length);
}

void drop_request(Call& call) { fi_freeinfo(std::exchange(call.request, nullptr)); }

}  // namespace

Party* Party::other() const {
  std::optional<Party>& found = is_caller(*this) ? call.taker : call.caller;
  return found ? &*found : nullptr;
}

Host::Host(Network& network, int node) : Process(network, node, FI_EP_MSG) {
  fi_eq_attr attributes{};
  fid_eq* queue = nullptr;
  SIM_CHECK(fi_eq_open(fabric.get(), &attributes, &queue, nullptr) == 0);
  events.reset(queue);
}

ConnectedWorld::ConnectedWorld(int count, const Weather& weather, Settings chosen, uint64_t seed)
    : Stage(count, weather, std::move(chosen), seed) {
  for (int node = 0; node < count; ++node) hosts.emplace_back(network, node);
}

ConnectedWorld::~ConnectedWorld() {
  for (int node = 0; node < static_cast<int>(hosts.size()); ++node) kill(node);
}

void ConnectedWorld::listen(int node) {
  Host& host = hosts[node];
  SIM_CHECK(fi_passive_ep(host.fabric.get(), &host.info, &host.listener, nullptr) == 0);
  SIM_CHECK(fi_pep_bind(host.listener, &host.events->fid, 0) == 0);
  SIM_CHECK(fi_listen(host.listener) == 0);
}

void ConnectedWorld::close_listener(int node) {
  for (Call& call : calls) {
    if (call.to == node) drop_request(call);
  }
  Host& host = hosts[node];
  host.closing_listener.emplace([listener = std::exchange(host.listener, nullptr)] { Closer()(listener); });
}

void ConnectedWorld::kill(int node) {
  Host& host = hosts[node];
  std::vector<Party*> victims;
  std::copy_if(parties.begin(), parties.end(), std::back_inserter(victims), [&](const Party* party) {
    return party->node == node && (party->endpoint != nullptr || party->blocked);
  });
  for (Party* party : victims) party->was_killed = party->has_left = true;
  host.die([&] {
    if (host.listener != nullptr) close_listener(node);
    if (host.closing_listener) Process::wait_for(*host.closing_listener);
    host.closing_listener.reset();
    for (Party* party : victims) {
      if (party->blocked) Process::wait_for(*party->blocked);
      if (party->endpoint != nullptr) close(*party);
      if (party->blocked) Process::wait_for(*party->blocked);
      check_return(*party);
    }
  });
  collect(node);
}

void ConnectedWorld::open(Party& party, fi_info& info) {
  Host& host = hosts[party.node];
  parties.push_back(&party);
  party.send_counter = host.open_counter();
  party.endpoint = host.open_endpoint(info, &party);
  SIM_CHECK(fi_ep_bind(party.endpoint, &host.events->fid, 0) == 0);
  SIM_CHECK(fi_ep_bind(party.endpoint, &party.send_counter->fid, FI_SEND) == 0);
  SIM_CHECK(fi_enable(party.endpoint) == 0);
}

Call& ConnectedWorld::connect(int from, int to, bool by_alias) {
  Call& call = calls.emplace_back();
  call.id = calls.size() - 1;
  call.to = to;
  fi_info info = hosts[from].info;
  info.src_addr = nullptr;  // for any port
  info.src_addrlen = 0;
  open(call.caller.emplace(call, from, State::kWaiting), info);
  const SocketAddress address = name_of(to, by_alias).to_sockaddr();
  SIM_CHECK(fi_connect(call.caller->endpoint, &address, &call.id, sizeof call.id) == 0);
  collect(from);
  return call;
}

void ConnectedWorld::reject(Call& call) {
  const uint64_t data = answer_to(call);
  SIM_CHECK(fi_reject(hosts[call.to].listener, call.request->handle, &data, sizeof data) == 0);
  call.answer = Answer::kRejected;
  drop_request(call);
}

Party& ConnectedWorld::take(Call& call) {
  open(call.taker.emplace(call, call.to, State::kIntroduced), *call.request);
  call.answer = Answer::kTaken;
  drop_request(call);
  return *call.taker;
}

void ConnectedWorld::accept(Party& party) {
  const uint64_t data = answer_to(party.call);
  SIM_CHECK(fi_accept(party.endpoint, &data, sizeof data) == 0);
  party.call.answer = Answer::kAccepted;
  party.state = State::kWaiting;
  collect(party.node);
}

void ConnectedWorld::shut_down(Party& party) {
  party.has_left = true;
  if (party.state != State::kConnected) party.state = State::kEnded;  // with no event
  party.blocked.emplace([endpoint = party.endpoint] { SIM_CHECK(fi_shutdown(endpoint, 0) == 0); });
  collect(party.node);
  check_return(party);
}

void ConnectedWorld::close(Party& party) {
  party.has_left = true;
  party.blocked.emplace([endpoint = std::exchange(party.endpoint, nullptr)] { Closer()(endpoint); });
  check_return(party);
}

// fi_shutdown has ended every operation by the time it returns, and fi_close has forgotten them.
void ConnectedWorld::check_return(Party& party) {
  if (!party.blocked || !party.blocked->has_returned()) return;
  party.blocked.reset();
  ++network.activity;
  const bool is_closed = party.endpoint == nullptr;
  SIM_CHECK(is_closed || party.state == State::kEnded);
  for (auto* operations : {&party.sends, &party.receives}) {
    for (Party::Operation& operation : *operations) {
      SIM_CHECK(is_closed || operation.outcome != kPending || operation.is_late);
      if (!is_closed) continue;
      if (operation.outcome == kPending) operation.outcome = kUnreported;
      operation.memory.release(network);
    }
  }
}

ssize_t ConnectedWorld::send(Party& party, SendOptions options) {
  Host& host = hosts[party.node];
  options.has_data = true;
  options.tagged = false;
  const uint64_t number = party.sends.size();
  Party::Operation& sent = party.sends.emplace_back(Party::Operation{
      &party, options, Memory(network.dice, options.length, options.pieces), options.report ? kPending : kUnreported});
  sent.memory.write(0, message_of(party, number));
  if (network.dice.chance(20)) sent.memory.register_with(host, FI_SEND);
  const bool was_connected = party.state == State::kConnected;
  const ssize_t result =
      host.hear([&] { return post_send(network.dice, party.endpoint, 0, options, sent.memory, number, &sent); });
  if (options.inject || result != 0) sent.memory.release(network);
  if (result != 0) party.sends.pop_back();
  collect(party.node);
  if (!was_connected) SIM_CHECK(result == -FI_ENOTCONN);
  SIM_CHECK(result == 0 || (result == -FI_EAGAIN && options.inject) ||
            (result == -FI_ENOTCONN && party.state != State::kConnected));
  return result;
}

void ConnectedWorld::receive(Party& party, size_t length) {
  const ReceiveOptions options{.length = length, .tagged = false, .pieces = network.dice.pick<size_t>({1, 1, 3})};
  Party::Operation& posted =
      party.receives.emplace_back(Party::Operation{&party, {}, Memory(network.dice, length, options.pieces)});
  posted.is_late = party.state == State::kEnded;
  if (network.dice.chance(20)) posted.memory.register_with(hosts[party.node], FI_RECV);
  SIM_CHECK(post_receive(network.dice, party.endpoint, FI_ADDR_UNSPEC, options, posted.memory, &posted) == 0);
  collect(party.node);
}

void ConnectedWorld::on_request(int node, fi_info* request, Bytes data) {
  SIM_CHECK(data.size() == sizeof(uint64_t) && load<uint64_t>(data.data()) < calls.size());
  Call& call = calls[load<uint64_t>(data.data())];
  SIM_CHECK(call.to == node && call.answer == Answer::kUnheard && hosts[node].listener != nullptr);
  call.answer = Answer::kHeard;
  call.request = request;
}

void ConnectedWorld::on_connected(Party& party, Bytes data) {
  SIM_CHECK(party.state == State::kWaiting && party.call.answer == Answer::kAccepted);
  SIM_CHECK(is_caller(party) ? holds(data, answer_to(party.call)) : data.empty());
  party.state = State::kConnected;
  party.was_connected = true;
}

void ConnectedWorld::on_failed(Party& party, const fi_eq_err_entry& error) {
  SIM_CHECK(party.state == State::kWaiting && error.err > 0);
  party.state = State::kEnded;
  const Call& call = party.call;
  const Bytes data(static_cast<const std::byte*>(error.err_data), error.err_data_size);
  const bool is_rejection = error.err == FI_ECONNREFUSED && holds(data, answer_to(call));
  SIM_CHECK(is_rejection ? call.answer == Answer::kRejected : parties_may_leave || hosts[call.to].listener == nullptr);
}

// Returns whether there was one.
bool ConnectedWorld::read_event(int node) {
  fid_eq* queue = hosts[node].events.get();
  std::array<std::byte, sizeof(fi_eq_cm_entry) + 64> buffer;
  uint32_t type = 0;
  const ssize_t size = fi_eq_read(queue, &type, buffer.data(), buffer.size(), 0);
  if (size == -FI_EAGAIN) return false;
  ++network.activity;
  if (size == -FI_EAVAIL) {
    fi_eq_err_entry error{};
    SIM_CHECK(fi_eq_readerr(queue, &error, 0) == sizeof error);
    on_failed(*static_cast<Party*>(error.context), error);
    return true;
  }
  SIM_CHECK(size >= static_cast<ssize_t>(sizeof(fi_eq_cm_entry)));
  const auto head = load<EventHead>(buffer.data());
  const Bytes data = Bytes(buffer).first(size).subspan(sizeof(fi_eq_cm_entry));
  if (type == FI_CONNREQ) {
    on_request(node, head.info, data);
    return true;
  }
  Party& party = *static_cast<Party*>(head.endpoint->context);
  if (type == FI_CONNECTED) {
    on_connected(party, data);
  } else {
    SIM_CHECK(type == FI_SHUTDOWN && party.state == State::kConnected && parties_may_leave);
    party.state = State::kEnded;
  }
  return true;
}

void ConnectedWorld::on_ended(const Ended& ended) {
  const fi_cq_tagged_entry& entry = ended.entry;
  if (entry.op_context == nullptr) {
    SIM_CHECK(ended.code != 0);  // of fi_injectdata. If its message was owed, the audit misses it
    return;
  }
  auto& operation = *static_cast<Party::Operation*>(entry.op_context);
  const Party& party = *operation.party;
  if (party.was_killed) return;
  const bool is_send = (entry.flags & FI_SEND) != 0;
  SIM_CHECK(operation.outcome == (operation.options.report ? kPending : kUnreported));
  SIM_CHECK(ended.code == 0 ? operation.options.report
                            : parties_may_leave || (!is_send && ended.code == FI_ECANCELED) || !party.was_connected);
  operation.outcome = ended.code;
  if (!is_send && ended.code == 0) {
    const Party* sender = party.other();
    SIM_CHECK(entry.flags == (FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA));
    SIM_CHECK(sender != nullptr && entry.data < sender->sends.size());
    SIM_CHECK(std::ranges::equal(operation.memory.read(0, entry.len), message_of(*sender, entry.data)));
    operation.number = entry.data;
  }
  operation.memory.release(network);
}

void ConnectedWorld::collect(int node) {
  for (bool any = true; std::exchange(any, false);) {
    while (read_event(node)) any = true;
    for (; const std::optional<Ended> ended = hosts[node].read_queue(); any = true) on_ended(*ended);
  }
}

void ConnectedWorld::work() {
  for (int node = 0; node < static_cast<int>(hosts.size()); ++node) {
    Host& host = hosts[node];
    if (host.stopped) continue;
    host.hear([&] {
      if (host.closing_listener) host.closing_listener->resume();
      for (Party* party : parties) {
        if (party->node == node && party->blocked) party->blocked->resume();
      }
      collect(node);
    });
    if (host.closing_listener && host.closing_listener->has_returned()) host.closing_listener.reset();
    for (Party* party : parties) {
      if (party->node == node) check_return(*party);
    }
  }
}

void ConnectedWorld::finish() {
  for (Host& host : hosts) host.stopped = false;
  // A full queue of callers renews the deadline, which is all that ends fi_accept of a caller that has shut down.
  network.weather.failed_dials = 0;
  for (bool any = true; std::exchange(any, false);) {
    settle();
    for (Call& call : calls) {
      if (call.request != nullptr) take(call);
      if (!call.taker || !call.taker->is_usable() || call.taker->state != State::kIntroduced) continue;
      accept(*call.taker);
      any = true;
    }
  }
  // A connection that has failed in silence shows that when it is used.
  for (Party* party : parties) {
    if (party->is_usable()) send(*party, {});
  }
  for (Party* party : parties) {
    const Party* sender = party->other();
    if (!party->is_usable() || sender == nullptr) continue;
    // Receives that have failed took no message, or one that is lost.
    const auto has_taken = [](const Party::Operation& posted) { return posted.outcome <= 0; };
    size_t longest = 0;
    for (const Party::Operation& sent : sender->sends) longest = std::max(longest, sent.options.length);
    for (size_t count = std::ranges::count_if(party->receives, has_taken); count < sender->sends.size(); ++count)
      receive(*party, longest);
  }
  settle();
  for (Party* party : parties) {
    SIM_CHECK(!party->blocked);
    if (party->is_usable()) check_idle(*party);
  }
  for (const Party* party : parties) {
    if (party->other() != nullptr) audit(*party, *party->other());
  }
  SIM_CHECK(network.exposures() == 0);
}

void ConnectedWorld::check_idle(Party& party) {
  SIM_CHECK(party.state != State::kWaiting);
  const Party* other = party.other();
  const bool goes_on = other != nullptr && other->is_usable() && other->state == State::kConnected;
  SIM_CHECK((party.state == State::kConnected) == goes_on);
  for (Party::Operation& posted : party.receives) {
    if (posted.outcome != kPending) continue;
    SIM_CHECK(goes_on || posted.is_late);
    SIM_CHECK(fi_cancel(&party.endpoint->fid, &posted) == 0);
    collect(party.node);
    SIM_CHECK(posted.outcome == FI_ECANCELED);
  }
  for (const Party::Operation& sent : party.sends)
    SIM_CHECK(sent.outcome != kPending && (!goes_on || sent.outcome <= 0));
  SIM_CHECK(total_of(party.send_counter) == party.sends.size());
  SIM_CHECK(pending_at(party.endpoint).empty());
}

// Receives get messages in the order of both, and none is missing that was promised to a receiver that has stayed.
void ConnectedWorld::audit(const Party& sender, const Party& receiver) const {
  std::vector<bool> arrived(sender.sends.size());
  uint64_t next = 0;
  for (const Party::Operation& posted : receiver.receives) {
    if (!posted.number) continue;
    SIM_CHECK(*posted.number >= next);
    next = *posted.number + 1;
    arrived[*posted.number] = true;
  }
  if (receiver.has_left) return;
  for (size_t number = 0; number < arrived.size(); ++number) {
    const Party::Operation& sent = sender.sends[number];
    const bool confirmed = sent.outcome == 0 && sent.options.level != Level::kInject;
    const bool accepted = sent.outcome == 0 || (sent.options.inject && sent.outcome == kUnreported);
    const bool is_owed = !parties_may_leave || confirmed || (accepted && !sender.was_killed);
    SIM_CHECK(arrived[number] || !is_owed);
  }
}

}  // namespace xfer::sim
