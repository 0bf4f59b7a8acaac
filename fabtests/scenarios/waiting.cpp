// Calls that block, and descriptors to block on. The peer is another process, which acts only after a pause.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "fixture/connection.hpp"
#include "fixture/process.hpp"

namespace scenarios {
namespace {

constexpr int kPause = 30;  // ms

// Sends a message of each tier, with its size as the seed, a pause after each signal.
void send_when_told(const Wire& wire) {
  Node node;
  const fi_addr_t peer = wire.meet(node);
  for (const size_t size : kTierSizes) {
    wire.await_idle();
    sleep_ms(kPause);
    node.send_and_wait(size, peer, size);
  }
}

// `wait` must block until the receive has ended, and take its entry.
void receive_each_tier(Node& node, const Process& sender, const std::function<void()>& wait) {
  sender.meet(node);
  for (const size_t size : kTierSizes) {
    const Note note("size", size);
    Buffer target(size);
    node.post(target, size);
    const int64_t start = now_ms();
    sender.signal();
    wait();
    CHECK_LE(now_ms() - start, patience_ms() - 1);  // woken, not timed out
    target.check_holds(size);
  }
}

void wait_by_sread() {
  const Process sender(send_when_told);
  Node node({.wait = FI_WAIT_UNSPEC});
  receive_each_tier(node, sender, [&] {
    fi_cq_tagged_entry entry{};
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_cq_sreadfrom(node.cq, &entry, 1, &source, nullptr, patience_ms()), 1);
    CHECK_EQ(source, 0);
  });
}

SCENARIO(sread_wakes_for_a_message, kAnyLink) { wait_by_sread(); }

SCENARIO(sread_wakes_without_the_service_thread, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  wait_by_sread();
}

SCENARIO(sread_wakes_for_a_send_that_needs_a_connection, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  const Process receiver([](const Wire& wire) {
    Node node;
    wire.meet(node);
    sleep_ms(kPause);
    node.receive_and_check(kLarge, 1);
    wire.await();
  });
  Node node({.wait = FI_WAIT_UNSPEC});
  Buffer source(kLarge, 1);
  node.send(source, receiver.meet(node), 1);
  fi_cq_tagged_entry entry{};
  CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, -1), 1);
  CHECK(entry.op_context == source.data());
  receiver.signal();
}

SCENARIO(waits_end_at_their_timeout_and_not_before, kNoTraffic) {
  Node node({.wait = FI_WAIT_UNSPEC, .counters = true});
  fi_cq_tagged_entry entry{};
  for (const int timeout : {0, kPause}) {
    int64_t start = now_ms();
    CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, timeout), -FI_EAGAIN);
    CHECK_GE(now_ms() - start, timeout);
    start = now_ms();
    CHECK_EQ(fi_cntr_wait(node.received, 1, timeout), -FI_ETIMEDOUT);
    CHECK_GE(now_ms() - start, timeout);
    CHECK_OK(fi_cntr_wait(node.received, 0, timeout));
  }
}

SCENARIO(a_signal_wakes_sread_whether_it_came_before_or_during, kNoTraffic) {
  Node node({.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
  fi_cq_tagged_entry entry{};
  CHECK_OK(fi_cq_signal(node.cq));
  CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, -1), -FI_EAGAIN);

  const int64_t start = now_ms();
  std::thread signaller([&] {
    sleep_ms(kPause);
    CHECK_OK(fi_cq_signal(node.cq));
  });
  CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, -1), -FI_EAGAIN);
  CHECK_GE(now_ms() - start, kPause);  // the first signal was spent
  signaller.join();
}

SCENARIO(a_handled_signal_ends_sread_and_not_a_counters_wait, kNoTraffic) {
  const Node node({.wait = FI_WAIT_UNSPEC, .counters = true});
  fid_eq* events = open_event_queue(node.fabric, FI_WAIT_UNSPEC);
  std::signal(SIGALRM, [](int) {});
  const itimerval often{{0, kPause * 1000L}, {0, kPause * 1000L}};
  CHECK_OK(setitimer(ITIMER_REAL, &often, nullptr));

  int64_t start = now_ms();
  fi_cq_tagged_entry entry{};
  CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, patience_ms()), -FI_EAGAIN);
  uint32_t event = 0;
  CHECK_EQ(fi_eq_sread(events, &event, &entry, sizeof entry, patience_ms(), 0), -FI_EAGAIN);
  CHECK_LE(now_ms() - start, patience_ms() - 1);

  start = now_ms();
  CHECK_EQ(fi_cntr_wait(node.received, 1, 4 * kPause), -FI_ETIMEDOUT);
  CHECK_GE(now_ms() - start, 4 * kPause);
  const itimerval never{};
  CHECK_OK(setitimer(ITIMER_REAL, &never, nullptr));
  CHECK_OK(fi_close(&events->fid));
}

SCENARIO(sread_wakes_for_an_entry_from_another_thread, kNoTraffic) {
  Node node({.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
  CHECK_OK(node.recvmsg({.context = context(1)}, 0));
  std::thread canceller([&] {
    sleep_ms(kPause);
    CHECK_OK(fi_cancel(&node.ep->fid, context(1)));
  });
  fi_cq_tagged_entry entry{};
  CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, -1), -FI_EAVAIL);
  canceller.join();
  node.failed(context(1), FI_ECANCELED);
}

SCENARIO(cntr_wait_wakes_at_its_threshold, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  const Process sender(send_when_told);
  Node node({.rx_bind = FI_SELECTIVE_COMPLETION, .counters = true});
  uint64_t due = 0;
  receive_each_tier(node, sender, [&] { CHECK_OK(fi_cntr_wait(node.received, ++due, patience_ms())); });
}

SCENARIO(cntr_wait_wakes_for_an_error, kNoTraffic) {
  set("PEER_DEADLINE", "300ms");
  Node node({.counters = true});
  const fi_addr_t gone = node.insert(Node().name());  // a statement of its own, so that it closes before the send
  CHECK_OK(node.sendmsg({.peer = gone, .context = context(1)}, 0));
  CHECK_EQ(fi_cntr_wait(node.sent, 1, patience_ms()), -FI_EAVAIL);
  CHECK_EQ(fi_cntr_readerr(node.sent), 1);
  CHECK_EQ(fi_cntr_read(node.sent), 0);
  CHECK_GE(node.outcome(context(1)).err, 1);
}

void wait_by_descriptor() {
  const Process sender(send_when_told);
  Node node({.wait = FI_WAIT_FD});
  const int events = epoll_create1(EPOLL_CLOEXEC);
  epoll_event event{};
  event.events = EPOLLIN;
  CHECK_OK(epoll_ctl(events, EPOLL_CTL_ADD, wait_descriptor(node.cq->fid), &event));
  int sleeps = 0;
  receive_each_tier(node, sender, [&] {
    fi_cq_tagged_entry entry{};
    for (Deadline deadline("an entry"); fi_cq_read(node.cq, &entry, 1) != 1; deadline.pause()) {
      if (!may_sleep(node.fabric, node.cq->fid)) continue;
      CHECK_EQ(epoll_wait(events, &event, 1, patience_ms()), 1);
      ++sleeps;
    }
  });
  CHECK_GE(sleeps, 1);
  close(events);
}

SCENARIO(the_wait_descriptor_fires_for_a_message, kAnyLink) { wait_by_descriptor(); }

SCENARIO(the_wait_descriptor_fires_without_the_service_thread, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  wait_by_descriptor();
}

SCENARIO(trywait_refuses_while_an_entry_waits_and_then_settles, kAnyLink) {
  Pair pair({}, {.wait = FI_WAIT_FD, .counters = true});
  pair.b.polled = false;
  CHECK_OK(pair.b.recvmsg({.tag = 1, .context = context(1)}, 0));
  pair.a.inject({}, pair.to_b, 1);
  POLL_UNTIL(fi_cntr_read(pair.b.received) == 1);
  CHECK(!may_sleep(pair.b.fabric, pair.b.cq->fid));
  pair.b.polled = true;
  pair.b.done(context(1));

  pollfd readable = {wait_descriptor(pair.b.cq->fid), POLLIN, 0};
  POLL_UNTIL(may_sleep(pair.b.fabric, pair.b.cq->fid) && poll(&readable, 1, kPause) == 0);
}

}  // namespace
}  // namespace scenarios
