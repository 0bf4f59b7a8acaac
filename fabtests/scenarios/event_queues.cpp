// Reading event queues, and sleeping on them.
#include <poll.h>

#include <thread>

#include "fixture/connection.hpp"
#include "fixture/process.hpp"

namespace scenarios {
namespace {

constexpr int kPause = 30;  // ms
constexpr Options kWaitable = {.type = FI_EP_MSG, .wait = FI_WAIT_FD};

// Each blocks until there is an event, and returns what the read returned.
using Wait = ssize_t (*)(fid_fabric* fabric, fid_eq* eq, uint32_t& type, EventBuffer& buffer);

ssize_t by_sread(fid_fabric* /*fabric*/, fid_eq* eq, uint32_t& type, EventBuffer& buffer) {
  const int64_t start = now_ms();
  const ssize_t size = fi_eq_sread(eq, &type, &buffer, sizeof buffer, patience_ms(), 0);
  CHECK_LE(now_ms() - start, patience_ms() - 1);  // woken, not timed out
  return size;
}

ssize_t by_descriptor(fid_fabric* fabric, fid_eq* eq, uint32_t& type, EventBuffer& buffer) {
  pollfd readable = {wait_descriptor(eq->fid), POLLIN, 0};
  for (Deadline deadline("an event");; deadline.pause()) {
    const ssize_t size = fi_eq_read(eq, &type, &buffer, sizeof buffer, 0);
    if (size != -FI_EAGAIN) return size;
    if (may_sleep(fabric, eq->fid)) CHECK_EQ(poll(&readable, 1, patience_ms()), 1);
  }
}

Event sleep_until(uint32_t due, Wait wait, fid_fabric* fabric, fid_eq* eq) {
  const Note note("awaiting event", due);
  EventBuffer buffer;
  uint32_t type = 0;
  const ssize_t size = wait(fabric, eq, type, buffer);
  Event event = buffer.parse(type, size);
  CHECK_EQ(event.type, due);
  return event;
}

// Each side sleeps on one queue while the other pauses. The listener's queue is not read between requests.
void sleep_through_a_connection(Wait wait) {
  const Process client([&](const Wire& wire) {
    Address name{};
    wire.get(&name, sizeof name);
    Node caller(kWaitable);
    sleep_ms(kPause);
    CHECK_OK(fi_connect(caller.ep, &name, nullptr, 0));
    sleep_until(FI_CONNECTED, wait, caller.fabric, caller.eq);
    caller.send_and_wait(kLarge, kConnectedPeer, 1);
    sleep_ms(kPause);
    CHECK_OK(fi_shutdown(caller.ep, 0));
    sleep_until(FI_SHUTDOWN, wait, caller.fabric, caller.eq);

    const Node refused(kWaitable);
    CHECK_OK(fi_connect(refused.ep, &name, nullptr, 0));
    EventBuffer buffer;
    uint32_t type = 0;
    CHECK_EQ(wait(refused.fabric, refused.eq, type, buffer), -FI_EAVAIL);
    CHECK_EQ(next_failure(refused.eq).error, FI_ECONNREFUSED);
  });
  const Listener listener(kWaitable);
  client.put(&listener.name, sizeof listener.name);
  Node taker = listener.take(sleep_until(FI_CONNREQ, wait, listener.fabric, listener.eq));
  Buffer target(kLarge);
  taker.post(target, 1);
  sleep_ms(kPause);
  CHECK_OK(fi_accept(taker.ep, nullptr, 0));
  sleep_until(FI_CONNECTED, wait, taker.fabric, taker.eq);
  sleep_until(FI_SHUTDOWN, wait, taker.fabric, taker.eq);  // which must also move the message
  taker.done(target);
  target.check_holds(1);

  const Event second = sleep_until(FI_CONNREQ, wait, listener.fabric, listener.eq);
  sleep_ms(kPause);
  CHECK_OK(fi_reject(listener.pep, second.info->handle, nullptr, 0));
  fi_freeinfo(second.info);
}

void sleep_with_and_without_the_service_thread(Wait wait) {
  // In processes of their own, since the client is forked before anything is opened.
  for (const char* service : {"1", "0"}) {
    const Note note("service thread", service[0] - '0');
    set("PROGRESS_THREAD", service);
    Process([&](const Wire& /*wire*/) { sleep_through_a_connection(wait); }).join();
  }
}

SCENARIO(eq_sread_wakes_for_each_event, kAnyLink) { sleep_with_and_without_the_service_thread(by_sread); }

SCENARIO(eq_wait_descriptor_fires_for_each_event, kAnyLink) {
  sleep_with_and_without_the_service_thread(by_descriptor);
}

SCENARIO(eq_sread_ends_at_its_timeout_or_for_another_threads_write, kNoTraffic) {
  const Listener listener;
  fid_eq* eq = open_event_queue(listener.fabric, FI_WAIT_FD, FI_WRITE);
  fi_eq_entry entry{};
  uint32_t type = 0;
  const int64_t start = now_ms();
  CHECK_EQ(fi_eq_sread(eq, &type, &entry, sizeof entry, kPause, 0), -FI_EAGAIN);
  CHECK_GE(now_ms() - start, kPause);

  std::thread writer([&] {
    sleep_ms(kPause);
    const fi_eq_entry written = {&eq->fid, context(1), 2};
    CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &written, sizeof written, 0), sizeof written);
  });
  CHECK_EQ(fi_eq_sread(eq, &type, &entry, sizeof entry, -1, 0), sizeof entry);
  CHECK(type == FI_NOTIFY && entry.context == context(1) && entry.data == 2);
  writer.join();
  CHECK_OK(fi_close(&eq->fid));
}

SCENARIO(eq_trywait_refuses_while_an_event_waits_and_a_short_read_cuts_its_data, kNoTraffic) {
  const Listener listener(kWaitable);
  const Node caller(kConnected);
  CHECK_OK(fi_connect(caller.ep, &listener.name, Buffer(100, 1).data(), 100));
  EventBuffer buffer;
  uint32_t type = 0;
  CHECK_EQ(fi_eq_sread(listener.eq, &type, &buffer, sizeof buffer, patience_ms(), FI_PEEK),
           sizeof(fi_eq_cm_entry) + 100);
  CHECK(!may_sleep(listener.fabric, listener.eq->fid));
  CHECK_EQ(fi_eq_read(listener.eq, &type, &buffer, sizeof(fi_eq_cm_entry) - 1, 0), -FI_ETOOSMALL);

  constexpr size_t kPart = 10;
  buffer.data.fill(kBlank);
  const ssize_t size = fi_eq_read(listener.eq, &type, &buffer, sizeof(fi_eq_cm_entry) + kPart, 0);
  buffer.parse(type, size).check_holds(kPart, 1);
  check_blank(&buffer.data[kPart], buffer.data.size() - kPart);
  fi_freeinfo(buffer.info);

  pollfd readable = {wait_descriptor(listener.eq->fid), POLLIN, 0};
  POLL_UNTIL(may_sleep(listener.fabric, listener.eq->fid) && poll(&readable, 1, kPause) == 0);
}

SCENARIO(eq_may_serve_a_listener_and_both_ends, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  const Listener listener(kWaitable);
  constexpr Options kUnbound = {.type = FI_EP_MSG, .enable = false};
  const auto bind = [&](const Node& node) {
    CHECK_OK(fi_ep_bind(node.ep, &listener.eq->fid, 0));
    CHECK_OK(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV));
  };
  const auto await = [&](uint32_t type) { return sleep_until(type, by_descriptor, listener.fabric, listener.eq); };

  // fi_connect and fi_accept enable their endpoints.
  Node caller(kUnbound, listener.fabric, find_info(kUnbound));
  bind(caller);
  CHECK_OK(fi_connect(caller.ep, &listener.name, nullptr, 0));
  Node taker(kUnbound, listener.fabric, await(FI_CONNREQ).info);
  bind(taker);
  CHECK_OK(fi_accept(taker.ep, nullptr, 0));
  CHECK(await(FI_CONNECTED).source == &taker.ep->fid);
  CHECK(await(FI_CONNECTED).source == &caller.ep->fid);
  transfer(caller, kConnectedPeer, taker, kLarge, 1);
  close_counted(caller.ep);
  caller.ep = nullptr;
  CHECK(await(FI_SHUTDOWN).source == &taker.ep->fid);
}

}  // namespace
}  // namespace scenarios
