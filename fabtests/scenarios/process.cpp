// What the provider does to its process: its own threads, signals, descriptors and fork.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <string>
#include <vector>

#include "fixture/host.hpp"
#include "fixture/process.hpp"

namespace scenarios {
namespace {

// Whether the last bytes have been placed. They are watched as an application that polls on memory would.
bool has_landed(Bytes target) {
  const volatile uint8_t* end = target.data + target.size;
  return end[-1] != kBlank || end[-2] != kBlank || end[-3] != kBlank || end[-4] != kBlank;
}

SCENARIO(nic_work_moves_while_the_application_makes_no_call, kAnyLink) {
  Pair pair;
  for (const size_t size : {kMiB, kSmall, kTierSizes[2]}) {
    Buffer source(size, size);
    Buffer target(size);
    pair.b.post(target, 1);
    pair.a.send(source, pair.to_b, 1);
    IDLE_UNTIL(has_landed(target));
    pair.a.done(source);
    pair.b.done(target);
    target.check_holds(size);
  }
  CHECK_GE(pair.b.counts().service_polls, 1);
}

SCENARIO(a_computing_sender_still_empties_its_queue, kNoRnr) {
  constexpr uint64_t kCount = 500;
  const Process sender([](const Wire& wire) {
    Node node;
    const fi_addr_t peer = wire.meet(node);
    Buffer source(kInjectSize, 1);
    for (uint64_t i = 0; i < kCount; ++i) node.inject(source, peer, 1);
    wire.await_idle();
    CHECK_GE(node.counts().service_polls, 1);
  });
  Node node;
  sender.meet(node);
  for (uint64_t i = 0; i < kCount; ++i) node.receive_and_check(kInjectSize, 1);
  sender.signal();
}

// Pauses about as long as the service thread's patience make the lock change hands again and again.
SCENARIO(the_owner_takes_the_engine_back_from_the_service_thread, kNoRnr) {
  Pair pair;
  Random random(4);
  for (uint64_t round = 0; round < 150; ++round) {
    const size_t size = kTierSizes[random.below(kTierSizes.size())];
    Buffer source(size, round);
    pair.a.send(source, pair.to_b, round);
    sleep_ms(static_cast<int>(random.below(5)));
    pair.b.receive_and_check(size, round);
    pair.a.done(source);
  }
  CHECK_GE(pair.a.counts().service_polls + pair.b.counts().service_polls, 1);
}

SCENARIO(nothing_moves_unasked_with_the_service_thread_off, kAnyLink) {
  set("PROGRESS_THREAD", "0");
  set("CACHE_COUNT", "0");  // its monitor is a thread too
  const size_t threads = thread_count(getpid());
  Pair pair;
  pair.round_trip();
  Buffer source(kSmall, 1);
  Buffer target(kSmall);
  pair.b.post(target, 1);
  pair.a.send(source, pair.to_b, 1);
  sleep_ms(100);
  target.check_untouched();
  CHECK_EQ(thread_count(getpid()), threads);

  // Nor was the message held back for a later call of the sender's.
  pair.a.polled = false;
  pair.b.done(target);
  pair.a.polled = true;
  pair.a.done(source);
  CHECK_EQ(pair.a.counts().service_polls + pair.b.counts().service_polls, 0);
}

SCENARIO(loading_and_asking_start_no_thread, kNoTraffic) {
  CHECK_EQ(thread_count(getppid()), 1);  // the runner, which loaded the provider
  const size_t threads = thread_count(getpid());
  fi_info* info = nullptr;
  CHECK_OK(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &info));
  CHECK_OK(std::strcmp(info->fabric_attr->prov_name, "xfer"));
  fi_freeinfo(info);
  CHECK_EQ(thread_count(getpid()), threads);
}

uint64_t status_mask(const std::string& path, const char* field) {
  const std::string status = read_file(path);
  const size_t at = status.find(field);
  CHECK(at != std::string::npos);
  return std::stoull(status.substr(at + std::strlen(field)), nullptr, 16);
}

SCENARIO(signals_stay_the_applications, kAnyLink) {
  constexpr uint64_t kStandardSignals = 0x7fffffff & ~(1U << (SIGKILL - 1)) & ~(1U << (SIGSTOP - 1));
  const std::string own = "/proc/self/task/" + std::to_string(getpid()) + "/status";
  const auto dispositions = [&] {
    return std::array{status_mask(own, "SigCgt:") & kStandardSignals, status_mask(own, "SigIgn:"),
                      status_mask(own, "SigBlk:")};
  };
  const auto before = dispositions();
  Pair pair;
  pair.transfer(kLarge);
  CHECK(dispositions() == before);
  const auto threads = matching_paths("/proc/self/task/*/status");
  CHECK_GE(threads.size(), 2);
  for (const std::string& path : threads) {
    if (path != own) CHECK_EQ(status_mask(path, "SigBlk:") & kStandardSignals, kStandardSignals);
  }
}

SCENARIO(descriptors_close_on_exec_and_none_leak, kAnyLink) {
  const std::vector<int> inherited = open_descriptors();
  size_t after_first_use = 0;  // libraries and the monitor may keep some for the life of the process
  for (int round = 0; round < 2; ++round) {
    {
      Pair pair({.wait = FI_WAIT_FD});
      pair.transfer(kLarge);
      const std::vector<int> descriptors = open_descriptors();
      CHECK_GE(descriptors.size(), inherited.size() + 1);
      for (const int fd : descriptors) {
        const Note note("descriptor", fd);
        if (!std::binary_search(inherited.begin(), inherited.end(), fd)) CHECK(fcntl(fd, F_GETFD) & FD_CLOEXEC);
      }
    }
    if (round == 0) after_first_use = open_descriptors().size();
  }
  CHECK_EQ(open_descriptors().size(), after_first_use);
}

SCENARIO(nic_traffic_survives_forks, kAnyLink) {
  Pair pair;
  const Pages source(kLarge);
  const Pages target(kLarge);
  for (uint64_t round = 0; round < 4; ++round) {
    pair.b.post(target, round);
    // After each fork the parent's write finds its pages shared with a child that is still alive.
    Process child([](const Wire& wire) {
      pause();
      wire.signal();
    });
    fill(source.data(), kLarge, round);
    pair.a.send(source, pair.to_b, round);
    pair.a.done(source);
    pair.b.done(target);
    check_pattern(target.data(), kLarge, round);
    child.kill();
  }
  // This one leaves through exit(), and so runs libfabric's clean-up.
  Process([](const Wire& /*wire*/) {}).join();
  for (const size_t size : kTierSizes) pair.transfer(size);
  pair.round_trip();
  CHECK_EQ(pair.a.counts().reconnects, 0);
}

SCENARIO(traffic_survives_system, kAnyLink) {
  Pair pair;
  Buffer source(kMiB, 1);
  pair.a.send(source, pair.to_b, 1);
  pair.b.await_arrivals(1);
  CHECK_OK(std::system("exit 0"));  // NOLINT(cert-env33-c): it is what is tested
  pair.b.receive_and_check(source.size(), 1);
  pair.a.done(source);
}

SCENARIO(a_forked_child_does_not_keep_its_dead_parent_alive, kAnyLink) {
  std::array<int, 2> lifeline{};
  CHECK_OK(pipe(lifeline.data()));
  Process peer([&](const Wire& wire) {
    close(lifeline[1]);
    Node node;
    wire.meet(node);
    node.receive_and_check(kSmall, 1);
    if (fork() == 0) {
      wire.signal();
      char byte = 0;
      _exit(static_cast<int>(read(lifeline[0], &byte, 1)));  // when the case ends
    }
    wire.await();
  });
  set("PEER_DEADLINE", "1s");
  Node node;
  const fi_addr_t to_peer = peer.meet(node);
  node.send_and_wait(kSmall, to_peer, 1);
  CHECK_OK(node.recvmsg({.peer = to_peer, .context = context(1)}, 0));
  peer.await();
  peer.kill();
  CHECK_GE(node.outcome(context(1)).err, 1);
}

SCENARIO(a_forked_child_can_open_endpoints_of_its_own, kAnyLink) {
  // A lane that the service thread is making at the fork would be a leak in the child, which lacks that thread.
  set("RAILS", "1");
  Pair pair;
  pair.transfer(kLarge);
  const Address parent = pair.b.name();
  Process child([&](const Wire& /*wire*/) {
    pair.a.polled = pair.b.polled = false;
    Node node;
    Buffer source(kLarge, 1);
    node.send(source, node.insert(parent), 1);
    IDLE_UNTIL(node.counts().service_polls > 0);
    node.done(source);
  });
  pair.b.receive_and_check(kLarge, 1);
  child.join();
  pair.transfer(kLarge);
}

// Such an application no longer looks at its descriptors, so the service thread has to tell it of callers.
SCENARIO(one_that_has_long_polled_hears_a_caller_and_is_served_once_it_stops, kAnyLink) {
  Node busy;
  const auto spin_until = [&](auto done) {
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    for (; !done(); busy.poll()) CHECK(std::chrono::steady_clock::now() < give_up);
  };
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  spin_until([&] { return std::chrono::steady_clock::now() > end; });

  Node caller;
  const fi_addr_t to_busy = caller.insert(busy.name());
  caller.inject({}, to_busy, 1);
  spin_until([&] { return busy.counts().messages_received == 1; });
  busy.receive_and_check(0, 1);

  Buffer target(kLarge);
  busy.post(target, 2);
  busy.polled = false;
  caller.send_and_wait(kLarge, to_busy, 2);
  busy.polled = true;
  busy.done(target);
  target.check_holds(2);
}

}  // namespace
}  // namespace scenarios
