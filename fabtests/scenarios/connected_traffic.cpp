// Each kind of transfer over FI_EP_MSG. The code is that of FI_EP_RDM, whose cases go into the details.
#include <cstring>

#include "fixture/connection.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kKey = 5;
constexpr Options kConnectedOneSided = {
    .type = FI_EP_MSG, .caps = kOneSidedCaps, .tx_flags = FI_DELIVERY_COMPLETE, .counters = true};

void send_untagged(Node& from, Node& to, size_t size) {
  Buffer source(size, size);
  Buffer target(size + 1);
  CHECK_OK(fi_recv(to.ep, target.data(), target.size(), nullptr, kConnectedPeer, target.data()));
  CHECK_OK(fi_senddata(from.ep, source.data(), size, nullptr, ~size, FI_ADDR_UNSPEC, source.data()));
  CHECK_EQ(from.done(source).flags, FI_MSG | FI_SEND);
  const Completion entry = to.done(target);
  CHECK(entry.flags == (FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA) && entry.len == size && entry.data == ~size);
  target.check_prefix(size, size);
}

SCENARIO(nic_connected_messages_of_every_tier_go_both_ways, kNoRnr | kAlsoOnGpu) {
  Pair pair(kConnected);
  for (const size_t size : kTierSizes) {
    const Note note("size", size);
    pair.transfer(size);
    pair.transfer_unexpected(size);
    transfer(pair.b, pair.to_a, pair.a, size, size);
    send_untagged(pair.a, pair.b, size);
    send_untagged(pair.b, pair.a, size);
  }
  CHECK_EQ(pair.a.counts().rendezvous_sends, 3);
}

SCENARIO(connected_multi_receive_packs_every_tier, kAlsoOnGpu) {
  Pair pair(kConnected);
  size_t total = 0;
  for (const size_t size : kTierSizes) total += size;
  const size_t minimum = 1;
  CHECK_OK(fi_setopt(&pair.b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum));
  Buffer target(total);
  const iovec piece = {target.data(), total};
  const fi_msg message = {&piece, nullptr, 1, FI_ADDR_UNSPEC, target.data(), 0};
  CHECK_OK(fi_recvmsg(pair.b.ep, &message, FI_MULTI_RECV));

  const uint8_t* place = target.data();
  bool released = false;
  for (const size_t size : kTierSizes) {
    CHECK(!released);
    Buffer source(size, size);
    CHECK_OK(fi_send(pair.a.ep, source.data(), size, nullptr, pair.to_b, source.data()));
    pair.a.done(source);
    const Completion entry = pair.b.done(target);
    CHECK(entry.buf == place && entry.len == size);
    check_pattern(place, size, size);
    place += size;
    released = (entry.flags & FI_MULTI_RECV) != 0;
  }
  if (!released) CHECK_EQ(pair.b.done(target).flags, FI_MULTI_RECV);
}

void use_memory_of(Node& target, Node& initiator) {
  Buffer window(kLarge);
  const Region region(target, window, kKey);
  const Remote start = region.at(kConnectedPeer);
  for (const size_t size : kTierSizes) {
    write_and_wait(initiator, size, start, size);
    window.check_prefix(size, size);
    read_and_check(initiator, size, start, size);
  }
  Buffer source(kSmall, 1);
  CHECK_OK(writemsg(initiator, source, start, FI_REMOTE_CQ_DATA, 9));
  initiator.done(source);
  CHECK_EQ(target.next().data, 9);

  uint64_t word = 41;
  uint64_t old = 0;
  std::memcpy(window.data(), &word, sizeof word);
  start_fetch_add(initiator, &old, start);
  initiator.done(&old);
  std::memcpy(&word, window.data(), sizeof word);
  CHECK(old == 41 && word == 42);
  CHECK_EQ(fi_cntr_read(initiator.writes), kTierSizes.size() + 1);
  CHECK_EQ(fi_cntr_read(initiator.reads), kTierSizes.size() + 1);
}

SCENARIO(nic_connected_rma_and_atomics_go_both_ways, kOneSided) {
  Pair pair(kConnectedOneSided);
  use_memory_of(pair.b, pair.a);
  use_memory_of(pair.a, pair.b);
}

SCENARIO(connected_endpoints_take_nothing_from_an_rdm_endpoint, kAlsoOnGpu) {
  set("PEER_DEADLINE", "500ms");
  Node outsider(kOneSidedOptions);
  set("PEER_DEADLINE", nullptr);
  Pair pair(kConnectedOneSided);
  Buffer window(kSmall);
  const Region region(pair.a, window, kKey);
  Buffer target(kSmall);
  pair.a.post(target, 1);

  Buffer source(kSmall, 2);
  const fi_addr_t to_caller = outsider.insert(pair.a.name());
  for (const fi_addr_t address : {to_caller, outsider.insert(pair.b.name())}) {
    outsider.send(source, address, 1);
    CHECK_GE(outsider.outcome(source.data()).err, 1);
  }
  start_write(outsider, source, region.at(to_caller));
  CHECK_GE(outsider.outcome(source.data()).err, 1);
  for (fid_eq* eq : {pair.listener->eq, pair.a.eq, pair.b.eq}) check_no_event(eq);
  window.check_untouched();
  CHECK_EQ(pair.a.counts().messages_received + pair.b.counts().messages_received, 0);

  pair.b.send_and_wait(kSmall, pair.to_a, 1);
  pair.a.done(target);
  target.check_holds(1);
}

SCENARIO(connected_peer_with_automatic_progress_needs_no_call, kAlsoOnGpu) {
  constexpr Options kAutomatic = {.type = FI_EP_MSG, .caps = kOneSidedCaps, .progress = FI_PROGRESS_AUTO};
  const Process peer([&](const Wire& wire) {
    Address name{};
    wire.get(&name, sizeof name);
    Node caller(kAutomatic);
    CHECK_EQ(caller.info->domain_attr->control_progress, FI_PROGRESS_AUTO);
    CHECK_EQ(caller.info->domain_attr->data_progress, FI_PROGRESS_AUTO);
    Buffer window(kLarge, 1);
    const Region region(caller, window, kKey);
    Buffer target(kLarge);
    caller.post(target, 2);
    CHECK_OK(fi_connect(caller.ep, &name, nullptr, 0));
    wire.await_idle();
    caller.done(target);
    target.check_holds(2);
  });
  const Listener listener(kAutomatic);
  peer.put(&listener.name, sizeof listener.name);
  Node taker = listener.take(next_event(listener.eq, FI_CONNREQ));
  CHECK_OK(fi_accept(taker.ep, nullptr, 0));
  next_event(taker.eq, FI_CONNECTED);
  read_and_check(taker, kLarge, {kConnectedPeer, 0, kKey}, 1);
  taker.send_and_wait(kLarge, kConnectedPeer, 2);
  peer.signal();
}

}  // namespace
}  // namespace scenarios
