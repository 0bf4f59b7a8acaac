// How a connection of FI_EP_MSG begins and ends.
#include <arpa/inet.h>

#include <cstring>

#include "fixture/connection.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

bool same(const Address& left, const void* right) { return std::memcmp(&left, right, sizeof left.v4) == 0; }

bool is_peer_of(const Node& node, const Address& expected) {
  Address peer{};
  size_t size = sizeof peer;
  CHECK_OK(fi_getpeer(node.ep, &peer, &size));
  return same(expected, &peer);
}

void check_not_connected(const Node& node, Here here = Here()) {
  uint64_t word = 0;
  const Bytes bytes = {reinterpret_cast<uint8_t*>(&word), sizeof word};
  for (const ssize_t result : {fi_send(node.ep, "x", 1, nullptr, 0, nullptr), fi_tinject(node.ep, "x", 1, 0, 0),
                               writemsg(node, bytes, {0, 0, 1}, 0), readmsg(node, bytes, {0, 0, 1}, 0),
                               fi_inject_atomic(node.ep, &word, 1, 0, 0, 1, FI_UINT64, FI_SUM)}) {
    check_equal(result, -FI_ENOTCONN, "the result of a transfer", here);
  }
}

constexpr Options kEverything = {.type = FI_EP_MSG, .caps = kOneSidedCaps};

void connect_with_data(size_t size) {
  const Note note("connection data", size);
  const Listener listener;
  Node caller(kConnected);
  Buffer data(size, 1);
  CHECK_OK(fi_connect(caller.ep, &listener.name, data.data(), size));
  data.refill(2);  // the call has copied it

  const Event request = next_event(listener.eq, FI_CONNREQ);
  CHECK(request.source == &listener.pep->fid);
  request.check_holds(size, 1);
  CHECK(request.info->handle != nullptr && request.info->ep_attr->type == FI_EP_MSG);
  CHECK(same(listener.name, request.info->src_addr) && same(caller.name(), request.info->dest_addr));
  Node taker = listener.take(request);
  CHECK_OK(fi_accept(taker.ep, data.data(), size));
  data.blank();

  const Event answer = next_event(caller.eq, FI_CONNECTED);
  CHECK(answer.source == &caller.ep->fid);
  answer.check_holds(size, 2);
  const Event confirmation = next_event(taker.eq, FI_CONNECTED);
  CHECK(confirmation.source == &taker.ep->fid && confirmation.data.empty());

  CHECK(same(taker.name(), &listener.name));
  CHECK(is_peer_of(caller, listener.name) && is_peer_of(taker, caller.name()));
  transfer(taker, kConnectedPeer, caller, kSmall, 3);
  for (fid_eq* eq : {listener.eq, caller.eq, taker.eq}) check_no_event(eq);
}

SCENARIO(connecting_gives_each_side_its_event_data_and_names, kAnyLink) {
  for (const size_t size : {size_t{0}, kConnectionDataSize}) connect_with_data(size);
}

SCENARIO(connecting_works_without_the_service_thread, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  connect_with_data(3);
}

SCENARIO(connection_data_beyond_the_limit_is_refused_and_harms_nothing, kAnyLink) {
  const Listener listener;
  Node caller(kConnected);
  for (fid* object : {&listener.pep->fid, &caller.ep->fid}) {
    size_t limit = 0;
    size_t size = sizeof limit;
    CHECK_OK(fi_getopt(object, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &limit, &size));
    CHECK_EQ(limit, kConnectionDataSize);
  }
  Buffer data(kConnectionDataSize + 1, 1);
  CHECK_EQ(fi_connect(caller.ep, &listener.name, data.data(), data.size()), -FI_EINVAL);
  CHECK_EQ(fi_connect(caller.ep, &listener.name, nullptr, 1), -FI_EINVAL);
  CHECK_OK(fi_connect(caller.ep, &listener.name, nullptr, 0));
  const Event request = next_event(listener.eq, FI_CONNREQ);
  CHECK_EQ(fi_reject(listener.pep, request.info->handle, data.data(), data.size()), -FI_EINVAL);
  Node taker = listener.take(request);
  CHECK_EQ(fi_accept(taker.ep, data.data(), data.size()), -FI_EINVAL);
  establish(caller, taker);
  transfer(caller, kConnectedPeer, taker, kSmall, 1);
}

SCENARIO(connection_calls_in_the_wrong_state_are_refused, kAnyLink) {
  Pair pair(kConnected);
  const Address& name = pair.listener->name;
  CHECK_EQ(fi_connect(pair.a.ep, &name, nullptr, 0), -FI_EISCONN);
  CHECK_EQ(fi_accept(pair.b.ep, nullptr, 0), -FI_EISCONN);
  CHECK_EQ(fi_listen(pair.listener->pep), -FI_EOPBADSTATE);
  CHECK_EQ(fi_reject(pair.listener->pep, &pair.a.ep->fid, nullptr, 0), -FI_EINVAL);

  Node fresh({.type = FI_EP_MSG, .enable = false});
  CHECK_OK(fi_ep_bind(fresh.ep, &fresh.cq->fid, FI_TRANSMIT | FI_RECV));
  CHECK_EQ(fi_connect(fresh.ep, &name, nullptr, 0), -FI_ENOEQ);
  CHECK_OK(fi_ep_bind(fresh.ep, &fresh.eq->fid, 0));
  CHECK_EQ(fi_connect(fresh.ep, nullptr, nullptr, 0), -FI_EINVAL);
  CHECK_EQ(fi_accept(fresh.ep, nullptr, 0), -FI_EOPBADSTATE);
  CHECK_EQ(fi_shutdown(fresh.ep, 0), -FI_ENOTCONN);

  fid_pep* deaf = nullptr;
  CHECK_OK(fi_passive_ep(fresh.fabric, fresh.info, &deaf, nullptr));
  CHECK_EQ(fi_listen(deaf), -FI_ENOEQ);
  CHECK_OK(fi_close(&deaf->fid));
  pair.round_trip();
}

SCENARIO(nic_connecting_keeps_early_receives_and_refuses_early_sends, kNoRnr) {
  const Listener listener(kEverything);
  Node caller(kEverything);
  std::vector<Buffer> targets;
  for (const size_t size : kTierSizes) caller.post(targets.emplace_back(size), size);
  check_not_connected(caller);
  Node taker = listener.connect_from(caller);
  for (const size_t size : kTierSizes) taker.post(targets.emplace_back(size), size);
  check_not_connected(caller);
  check_not_connected(taker);

  // The caller sends as soon as it may, while the taker's event is still unread.
  CHECK_OK(fi_accept(taker.ep, nullptr, 0));
  for (Node* node : {&caller, &taker}) {
    next_event(node->eq, FI_CONNECTED);
    for (const size_t size : kTierSizes) node->send_and_wait(size, kConnectedPeer, size);
  }
  caller.drain(kTierSizes.size());
  taker.drain(kTierSizes.size());
  for (const Buffer& target : targets) target.check_holds(target.size());
}

SCENARIO(connections_to_one_listener_are_answered_in_any_order_and_stay_apart, kAnyLink) {
  Listener listener;
  constexpr uint8_t kCount = 3;
  std::deque<Node> callers;
  std::deque<Node> takers;
  std::array<fi_info*, kCount> requests{};
  for (uint8_t i = 0; i < kCount; ++i) CHECK_OK(fi_connect(callers.emplace_back(kConnected).ep, &listener.name, &i, 1));
  for (uint8_t i = 0; i < kCount; ++i) {
    const Event request = next_event(listener.eq, FI_CONNREQ);
    requests.at(request.data.at(0)) = request.info;
  }
  for (size_t i = kCount; i-- > 0;)
    establish(callers[i], takers.emplace_front(kConnected, listener.fabric, requests[i]));
  listener.close();
  for (size_t i = 0; i < kCount; ++i) callers[i].inject(Buffer(kSmall + i, 1), kConnectedPeer, 1);
  for (size_t i = 0; i < kCount; ++i) takers[i].receive_and_check(kSmall + i, 1);
  for (const Node& caller : callers) check_no_event(caller.eq);
}

SCENARIO(connection_rejected_gives_the_listeners_data, kAnyLink) {
  const Listener listener;
  for (const size_t size : {size_t{0}, kConnectionDataSize}) {
    Node caller(kEverything);
    CHECK_OK(caller.recvmsg({.context = context(1)}, 0));
    CHECK_OK(fi_connect(caller.ep, &listener.name, nullptr, 0));
    const Event request = next_event(listener.eq, FI_CONNREQ);
    CHECK_OK(fi_reject(listener.pep, request.info->handle, Buffer(size, 1).data(), size));
    fi_freeinfo(request.info);

    const Event refusal = next_failure(caller.eq);
    CHECK_EQ(refusal.error, FI_ECONNREFUSED);
    CHECK(refusal.source == &caller.ep->fid);
    refusal.check_holds(size, 1);
    CHECK(refusal.cause.find("rejected") != std::string::npos);
    caller.failed(context(1), FI_ECANCELED);
    check_not_connected(caller);
    check_no_event(caller.eq);
  }
  Node caller(kConnected);
  Node taker = listener.connect_from(caller);
  establish(caller, taker);
  transfer(caller, kConnectedPeer, taker, kSmall, 1);
}

void check_refused(const Node& caller, const char* word_of_cause, Here here = Here()) {
  const Event refusal = next_failure(caller.eq, here);
  const Note note(refusal.cause.c_str());
  check_equal(refusal.error, FI_ECONNREFUSED, "the error", here);
  check(refusal.source == &caller.ep->fid, "the caller as the event's source", here);
  check(refusal.cause.find(word_of_cause) != std::string::npos, word_of_cause, here);
  check_no_event(caller.eq, here);
}

SCENARIO(connecting_where_nobody_listens_fails_at_the_deadline, kNoTraffic) {
  set("PEER_DEADLINE", "1s");  // long enough for a refusal to come back, even in a busy guest
  const Node caller(kConnected);
  const Address vacant = Listener().name;
  CHECK_OK(fi_connect(caller.ep, &vacant, nullptr, 0));
  check_refused(caller, "no endpoint");
}

SCENARIO(connecting_waits_for_a_listener_that_starts_late, kAnyLink) {
  set("PEER_DEADLINE", "0");
  Node caller(kConnected);
  const Address name = Listener().name;
  CHECK_OK(fi_connect(caller.ep, &name, nullptr, 0));
  poll_for(50);
  check_no_event(caller.eq);
  const std::string host = inet_ntoa(name.v4.sin_addr);
  const std::string port = std::to_string(ntohs(name.v4.sin_port));
  const Listener listener({.type = FI_EP_MSG, .host = host.c_str(), .port = port.c_str()});
  Node taker = listener.take(next_event(listener.eq, FI_CONNREQ));
  establish(caller, taker);
  transfer(caller, kConnectedPeer, taker, kSmall, 1);
}

SCENARIO(connecting_to_an_rdm_endpoint_fails, kNoTraffic) {
  const Node other;
  const Node caller(kConnected);
  const Address name = other.name();
  CHECK_OK(fi_connect(caller.ep, &name, nullptr, 0));
  CHECK(next_failure(caller.eq).source == &caller.ep->fid);
}

SCENARIO(connection_request_fails_when_the_listener_closes, kNoTraffic) {
  Listener listener;
  const Node caller(kConnected);
  CHECK_OK(fi_connect(caller.ep, &listener.name, nullptr, 0));
  fi_freeinfo(next_event(listener.eq, FI_CONNREQ).info);
  listener.close();
  check_refused(caller, "closed");
}

SCENARIO(connection_request_fails_when_its_endpoint_closes_without_accepting, kNoTraffic) {
  const Listener listener;
  const Node caller(kConnected);
  listener.connect_from(caller).close_endpoint();
  CHECK_EQ(next_failure(caller.eq).error, FI_ECONNREFUSED);
}

SCENARIO(connection_request_fails_when_the_listener_is_killed, kNoTraffic) {
  Process server([](const Wire& wire) {
    const Listener listener;
    wire.put(&listener.name, sizeof listener.name);
    next_event(listener.eq, FI_CONNREQ);
    wire.signal();
    wire.await_idle();
  });
  set("PEER_DEADLINE", "2s");
  const Node caller(kConnected);
  Address name{};
  server.get(&name, sizeof name);
  CHECK_OK(fi_connect(caller.ep, &name, nullptr, 0));
  server.await();
  server.kill();
  check_refused(caller, on_shm() ? "has ended" : "no endpoint");
}

SCENARIO(connection_accepted_after_the_caller_has_gone_ends, kNoTraffic) {
  const Listener listener;
  Node caller(kConnected);
  const Node taker = listener.connect_from(caller);
  caller.close_endpoint();
  CHECK_OK(fi_accept(taker.ep, nullptr, 0));
  Event end = await_event(taker.eq);
  if (end.error == 0) {
    // The caller's service thread had joined, and the acceptance has overtaken its goodbye.
    CHECK_EQ(end.type, FI_CONNECTED);
    end = next_event(taker.eq, FI_SHUTDOWN);
  }
  CHECK(end.source == &taker.ep->fid);
}

// What a node has under way when its connection ends. The peer has sent it kSmall bytes with the seed 1.
class Unfinished {
 public:
  explicit Unfinished(Node& node) : node_(node) {
    node.await_arrivals(1);
    node.post(tagged_, 2);
    CHECK_OK(fi_recv(node.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
    node.send(unmatched_, kConnectedPeer, 3);
  }

  // Returns the error of the receives.
  int check_ended() {
    CHECK(next_event(node_.eq, FI_SHUTDOWN).source == &node_.ep->fid);
    const int error = node_.outcome(tagged_.data()).err;
    CHECK_GE(error, 1);
    node_.failed(context(1), error);
    tagged_.check_untouched();
    CHECK_GE(node_.outcome(unmatched_.data()).err, 1);
    check_not_connected(node_);
    node_.receive_and_check(kSmall, 1);
    check_no_event(node_.eq);
    return error;
  }

 private:
  Node& node_;
  Buffer tagged_{kSmall};
  Buffer unmatched_{kLarge, 3};
};

SCENARIO(connection_shut_down_tells_both_sides_and_cancels_their_work, kAnyLink) {
  for (const bool by_caller : {true, false}) {
    const Note note("by the caller", by_caller);
    Pair pair(kEverything);
    Node& ender = by_caller ? pair.a : pair.b;
    for (Node* node : {&pair.a, &pair.b}) node->send_and_wait(kSmall, kConnectedPeer, 1);
    Unfinished of_a(pair.a);
    Unfinished of_b(pair.b);
    CHECK_OK(fi_shutdown(ender.ep, 0));
    while (ender.poll()) continue;
    CHECK_EQ(ender.completions.size(), 3);  // written before the call returned
    CHECK_EQ(of_a.check_ended(), FI_ECANCELED);
    CHECK_EQ(of_b.check_ended(), FI_ECANCELED);
  }
}

SCENARIO(connection_closed_tells_the_peer, kAnyLink) {
  for (const bool by_caller : {true, false}) {
    const Note note("by the caller", by_caller);
    Pair pair(kEverything);
    Node& ender = by_caller ? pair.a : pair.b;
    ender.inject(Buffer(kSmall, 1), kConnectedPeer, 1);
    Unfinished work(by_caller ? pair.b : pair.a);
    ender.close_endpoint();
    CHECK_EQ(work.check_ended(), FI_ECANCELED);
    check_no_event(ender.eq);
  }
}

SCENARIO(connection_to_a_killed_peer_ends_with_its_cause, kAnyLink) {
  Process peer([](const Wire& wire) {
    Address name{};
    wire.get(&name, sizeof name);
    Node caller(kConnected);
    CHECK_OK(fi_connect(caller.ep, &name, nullptr, 0));
    next_event(caller.eq, FI_CONNECTED);
    caller.send_and_wait(kSmall, kConnectedPeer, 1);
    wire.await_idle();
  });
  set("PEER_DEADLINE", "2s");
  const Listener listener(kEverything);
  peer.put(&listener.name, sizeof listener.name);
  Node taker = listener.take(next_event(listener.eq, FI_CONNREQ));
  CHECK_OK(fi_accept(taker.ep, nullptr, 0));
  next_event(taker.eq, FI_CONNECTED);
  Unfinished work(taker);
  peer.kill();
  CHECK(work.check_ended() != FI_ECANCELED);
}

}  // namespace
}  // namespace scenarios
