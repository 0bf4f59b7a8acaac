// An inject that is refused polls, and that poll may end the peer or find that it is another.
#include <arpa/inet.h>

#include <utility>

#include "fixture/connection.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

void retry_until_the_killed_peer_is_missed(const std::function<ssize_t(const Node&, Bytes)>& inject) {
  constexpr Options kOptions = {.type = FI_EP_MSG, .caps = kOneSidedCaps};
  set("PROGRESS_THREAD", "0");
  Process peer([&](const Wire& wire) {
    const Listener listener(kOptions);
    wire.put(&listener.name, sizeof listener.name);
    const Node taker = listener.take(next_event(listener.eq, FI_CONNREQ));
    CHECK_OK(fi_accept(taker.ep, nullptr, 0));
    wire.await();
  });
  set("PEER_DEADLINE", "2s");
  Node caller(kOptions);
  Address name{};
  peer.get(&name, sizeof name);
  CHECK_OK(fi_connect(caller.ep, &name, nullptr, 0));
  next_event(caller.eq, FI_CONNECTED);
  peer.stop();
  Buffer source(kInjectSize, 1);
  ssize_t result = 0;
  while (result == 0) result = inject(caller, source);
  CHECK_EQ(result, -FI_EAGAIN);

  peer.kill();
  for (Deadline deadline("the end of the connection"); result == -FI_EAGAIN; deadline.pause())
    result = inject(caller, source);
  CHECK_EQ(result, -FI_ENOTCONN);
  next_event(caller.eq, FI_SHUTDOWN);
  while (caller.poll()) caller.completions.clear();
}

SCENARIO(retried_injects_learn_that_the_connection_has_ended, kAlsoOnGpu) {
  retry_until_the_killed_peer_is_missed(
      [](const Node& node, Bytes bytes) { return fi_tinject(node.ep, bytes.data, bytes.size, kConnectedPeer, 1); });
}

SCENARIO(retried_injected_writes_learn_that_the_connection_has_ended, kNoTraffic) {
  retry_until_the_killed_peer_is_missed([](const Node& node, Bytes bytes) {
    return fi_inject_write(node.ep, bytes.data, bytes.size, kConnectedPeer, 0, 1);
  });
}

SCENARIO(retried_injects_keep_their_order_when_an_alias_is_found_out, kShmOnly | kAlsoOnGpu) {
  constexpr uint64_t kMessages = 3000;
  set("PROGRESS_THREAD", "0");
  Process peer([](const Wire& wire) {
    Node node;
    const Address name = node.name();
    wire.put(&name, sizeof name);
    node.receive_and_check(kSmall, 0);
    for (uint64_t number = 1; number <= kMessages; ++number) {
      Buffer target(kInjectSize);
      node.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
      CHECK_EQ(node.done(target).tag, number);
      target.check_holds(number);
    }
  });
  Node node;
  Address name{};
  peer.get(&name, sizeof name);
  node.send_and_wait(kSmall, node.insert(name), 0);
  name.v4.sin_addr.s_addr = inet_addr("127.0.0.2");
  const fi_addr_t alias = node.insert(name);
  peer.stop();
  bool stopped = true;
  for (uint64_t number = 1; number <= kMessages; ++number) {
    Buffer source(kInjectSize, number);
    Deadline deadline("room for an inject");
    for (ssize_t result = 0; (result = fi_tinject(node.ep, source.data(), source.size(), alias, number)) != 0;) {
      CHECK_EQ(result, -FI_EAGAIN);
      if (std::exchange(stopped, false)) peer.resume();
      deadline.pause();
    }
  }
  CHECK(!stopped);
  peer.join();
}

}  // namespace
}  // namespace scenarios
