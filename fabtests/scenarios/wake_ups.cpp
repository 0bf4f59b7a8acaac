// That a sleeper is woken for everything, and for nothing else.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <optional>
#include <thread>
#include <utility>

#include "fixture/connection.hpp"
#include "fixture/process.hpp"

namespace {
std::atomic<bool> stops_slow_timers{false};
std::atomic<uint64_t> timers_stopped{0};
thread_local long upkeep_calls = 0;  // of the two functions below
}  // namespace

extern "C" [[gnu::visibility("default")]] int epoll_wait(int fd, epoll_event* events, int most, int timeout) {
  ++upkeep_calls;
  return epoll_pwait(fd, events, most, timeout, nullptr);
}

// The provider's housekeeping wakes a sleeper once a second, which would turn a missed wake-up into a mere delay. The
// timers of a few milliseconds stay, since they are part of how a link falls asleep.
extern "C" [[gnu::visibility("default")]] int timerfd_settime(int fd, int flags, const itimerspec* value,
                                                              itimerspec* old) noexcept {
  ++upkeep_calls;
  const itimerspec never{};
  const bool stops = stops_slow_timers && (value->it_value.tv_sec != 0 || value->it_value.tv_nsec > 500000000);
  if (stops) ++timers_stopped;
  return static_cast<int>(syscall(SYS_timerfd_settime, fd, flags, stops ? &never : value, old));
}

namespace scenarios {
namespace {

constexpr uint64_t kAllPings = 100000;
constexpr uint64_t kPingsOnVerbs = 400;  // Soft-RoCE is emulated

// Each blocks until there is an entry. Nothing else is sent meanwhile, so a missed wake-up lasts until the timeout.
using Wait = fi_cq_tagged_entry (*)(const Node& node);

fi_cq_tagged_entry by_sread(const Node& node) {
  fi_cq_tagged_entry entry{};
  const int64_t start = now_ms();
  CHECK_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, patience_ms()), 1);
  CHECK_LE(now_ms() - start, patience_ms() - 1);
  return entry;
}

fi_cq_tagged_entry by_descriptor(const Node& node) {
  fi_cq_tagged_entry entry{};
  pollfd readable = {wait_descriptor(node.cq->fid), POLLIN, 0};
  for (Deadline deadline("a ping"); fi_cq_read(node.cq, &entry, 1) != 1; deadline.pause()) {
    if (may_sleep(node.fabric, node.cq->fid)) CHECK_EQ(poll(&readable, 1, patience_ms()), 1);
  }
  return entry;
}

// Mostly about as long as the peer takes to fall asleep, and now and then long enough for it to sleep deeply.
void pause_at_random(Random& random) {
  if (random.below(on_verbs() ? 20 : 400) == 0) return sleep_ms(static_cast<int>(1 + random.below(6)));
  const auto end =
      std::chrono::steady_clock::now() + std::chrono::nanoseconds(random.below(on_verbs() ? 400000 : 50000));
  while (std::chrono::steady_clock::now() < end) continue;
}

// The two sides take turns.
void play(const Wire& wire, Wait wait, uint64_t side, uint64_t pings) {
  Node node({.wait = FI_WAIT_FD});
  const fi_addr_t peer = wire.meet(node);
  Random random(side);
  for (uint64_t ping = 0; ping < pings; ++ping) {
    const Note note("ping", ping);
    if (ping % 2 == side) {
      pause_at_random(random);
      node.inject({}, peer, ping);
    } else {
      CHECK_OK(node.recvmsg({.ignore = kAnyTag}, 0));
      CHECK_EQ(wait(node).tag, ping);
    }
  }
  wire.signal();
  wire.await();
}

// Only one side has a service thread: it could cover for a missed wake-up, but could also cause one.
void exchange_pings(Wait wait, uint64_t pings) {
  stops_slow_timers = true;
  set("PEER_DEADLINE", "0");  // no probes either
  const Process peer([&](const Wire& wire) { play(wire, wait, 1, pings); });
  set("PROGRESS_THREAD", "0");
  play(peer, wait, 0, pings);
  CHECK_GE(timers_stopped.load(), 1);
}

uint64_t usual_pings() { return on_verbs() ? kPingsOnVerbs : on_tcp() ? kAllPings / 4 : kAllPings; }

SCENARIO(wake_ups_by_sread_are_never_missed, kNoRnr) { exchange_pings(by_sread, usual_pings()); }
SCENARIO(wake_ups_by_descriptor_are_never_missed, kNoRnr) { exchange_pings(by_descriptor, usual_pings()); }
SCENARIO(wake_ups_by_sread_in_100000_pings, kVerbsOnly | kFullOnly) { exchange_pings(by_sread, kAllPings); }
SCENARIO(wake_ups_by_descriptor_in_100000_pings, kVerbsOnly | kFullOnly) { exchange_pings(by_descriptor, kAllPings); }

long sleeps_so_far() {
  rusage usage{};
  CHECK_OK(getrusage(RUSAGE_SELF, &usage));
  return usage.ru_nvcsw;
}

// A busy host can inflate any one measurement, but a provider that polls fails them all. In a guest the time is the
// emulator's, and tells only whether a thread spins; the count of wake-ups is the same as anywhere.
bool is_idle_for_a_while() {
  constexpr int kWindow = 500;  // ms
  constexpr long kMostWakeUps = 50;
  const int percent = std::getenv("RXE_HOST") != nullptr ? 20 : 1;
  const long sleeps = sleeps_so_far();
  const std::clock_t before = std::clock();
  sleep_ms(kWindow);
  return (std::clock() - before) * 100 < percent * (kWindow * (CLOCKS_PER_SEC / 1000)) &&
         sleeps_so_far() - sleeps <= kMostWakeUps;
}

// This thread's looks at descriptors and settings of timers, in two of the service thread's intervals. Empty if a busy
// host took the core away meanwhile.
std::optional<long> upkeep_calls_while_polling() {
  using namespace std::chrono_literals;
  const long calls = upkeep_calls;
  const auto start = std::chrono::steady_clock::now();
  for (auto time = start; time - start < 2ms;) {
    poll_all();
    const auto before = std::exchange(time, std::chrono::steady_clock::now());
    if (time - before > 200us) return std::nullopt;
  }
  return upkeep_calls - calls;
}

SCENARIO(polling_leaves_timers_and_descriptors_to_the_service_thread, kShmOnly) {
  constexpr int kQuietInARow = 20;
  Pair pair;
  pair.round_trip();
  Deadline deadline("polling with no system call");
  for (int quiet = 0; quiet < kQuietInARow; deadline.pause()) {
    if (const auto calls = upkeep_calls_while_polling()) quiet = *calls == 0 ? quiet + 1 : 0;
  }

  // The thread still takes over from an application that stops: a large send completes only once its receiver has
  // pulled it.
  pair.b.polled = false;
  Buffer source(kLarge, 1);
  Buffer target(kLarge);
  pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  pair.a.done(source);
  pair.b.polled = true;
  pair.b.done(target);
  target.check_holds(1);
}

// One domain is left to its service thread, and the others have a thread in each of the blocking calls.
SCENARIO(wake_ups_cease_in_an_idle_process, kAnyLink) {
  Pair rdm({.wait = FI_WAIT_UNSPEC, .counters = true});
  Pair connected({.type = FI_EP_MSG, .wait = FI_WAIT_FD});
  for (Pair* pair : {&rdm, &connected}) {
    pair->transfer(kLarge);
    pair->round_trip();
    pair->a.polled = pair->b.polled = false;
  }
  CHECK_OK(connected.a.recvmsg({}, 0));
  CHECK_OK(rdm.b.recvmsg({.context = context(1)}, 0));
  const uint64_t received = fi_cntr_read(rdm.b.received);
  std::thread on_counter([&] { CHECK_OK(fi_cntr_wait(rdm.b.received, received + 1, -1)); });
  std::thread on_queue([&] {
    fi_cq_tagged_entry entry{};
    CHECK_EQ(fi_cq_sread(connected.a.cq, &entry, 1, nullptr, -1), -FI_EAVAIL);
  });
  std::thread on_events([&] {
    EventBuffer buffer;
    uint32_t type = 0;
    CHECK_EQ(fi_eq_sread(connected.listener->eq, &type, &buffer, sizeof buffer, -1, 0), sizeof(fi_eq_cm_entry));
    fi_freeinfo(buffer.info);
  });

  IDLE_UNTIL(is_idle_for_a_while());

  rdm.a.inject({}, rdm.to_b, 0);
  connected.b.close_endpoint();
  const Node caller(kConnected);
  CHECK_OK(fi_connect(caller.ep, &connected.listener->name, nullptr, 0));
  for (std::thread* thread : {&on_counter, &on_queue, &on_events}) thread->join();
  rdm.b.polled = connected.a.polled = true;
  rdm.b.done(context(1));
  connected.a.failed(nullptr, FI_ECANCELED);
}

}  // namespace
}  // namespace scenarios
