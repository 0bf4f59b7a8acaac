// The application's threads. These cases also run under ThreadSanitizer, which finds them by their prefix.
#include <algorithm>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "fixture/connection.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

constexpr uint64_t kThreads = 8;

void in_threads(const std::function<void(uint64_t)>& work, uint64_t count = kThreads) {
  std::vector<std::thread> threads;
  for (uint64_t number = 0; number < count; ++number) threads.emplace_back(work, number);
  for (std::thread& thread : threads) thread.join();
}

// Any thread may read another's entry, so each context is a count of the operations that have ended.
void hand_out_entries(fid_cq* cq) {
  std::array<fi_cq_tagged_entry, 4> entries{};
  const ssize_t count = fi_cq_read(cq, entries.data(), entries.size());
  if (count != -FI_EAGAIN) CHECK_GE(count, 1);
  for (ssize_t i = 0; i < count; ++i) ++*static_cast<std::atomic<uint64_t>*>(entries[i].op_context);
}

void share_endpoints(fi_ep_type type, uint64_t rounds) {
  Pair pair({.type = type, .counters = true, .threading = FI_THREAD_SAFE});
  std::array<std::atomic<uint64_t>, kThreads> ended{};
  in_threads([&](uint64_t thread) {
    const bool forwards = thread % 2 == 0;
    const Node& from = forwards ? pair.a : pair.b;
    const Node& to = forwards ? pair.b : pair.a;
    Address unused = from.name();
    for (uint64_t round = 0; round < rounds; ++round) {
      const size_t size = kTierSizes[(round + thread) % kTierSizes.size()];
      const uint64_t seed = thread * rounds + round;
      Buffer source(size, seed);
      Buffer target(size);
      CHECK_OK(from.sendmsg({.bytes = source, .peer = 0, .tag = thread, .context = &ended[thread]}, 0));
      unused.v4.sin_port = htons(static_cast<uint16_t>(1 + seed));
      if (type == FI_EP_RDM) from.insert(unused);  // the table grows under the other threads
      CHECK_OK(to.recvmsg({.bytes = target, .peer = 0, .tag = thread, .context = &ended[thread]}, 0));
      for (Deadline deadline("both entries"); ended[thread] < 2 * (round + 1); deadline.pause()) {
        hand_out_entries(from.cq);
        hand_out_entries(to.cq);
      }
      target.check_holds(seed);
    }
  });
  for (const auto& count : ended) CHECK_EQ(count.load(), 2 * rounds);
  for (fid_cntr* counter : {pair.a.sent, pair.a.received, pair.b.sent, pair.b.received}) {
    CHECK_EQ(fi_cntr_read(counter), kThreads / 2 * rounds);
  }
}

SCENARIO(threads_share_endpoints_queues_and_avs, kNoRnr | kAlsoOnGpu) {
  share_endpoints(FI_EP_RDM, on_verbs() ? 50 : 200);
}

SCENARIO(threads_share_connected_endpoints, kNoRnr | kAlsoOnGpu) { share_endpoints(FI_EP_MSG, on_verbs() ? 8 : 200); }

SCENARIO(threads_blocked_in_sread_hold_up_no_other, kAlsoOnGpu) {
  Pair pair({.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE}, {});
  pair.a.polled = false;
  constexpr uint64_t kCount = 20;
  std::thread reader([&] {
    fi_cq_tagged_entry entry{};
    for (uint64_t i = 0; i < kCount; ++i) CHECK_EQ(fi_cq_sread(pair.a.cq, &entry, 1, nullptr, -1), 1);
  });
  Buffer source(kLarge, 1);
  for (uint64_t i = 0; i < kCount; ++i) {
    sleep_ms(2);
    const size_t size = kTierSizes[i % kTierSizes.size()];
    pair.a.send({source.data(), size}, pair.to_b, 1);
    pair.b.receive_and_check(size, 1);
  }
  reader.join();
}

SCENARIO(threads_may_open_their_own_domains, kAlsoOnGpu) {
  const auto work = [](uint64_t /*thread*/) {
    Pair pair;
    for (const size_t size : kTierSizes) pair.transfer(size);
  };
  in_threads(work, on_verbs() ? 4 : kThreads);
}

// Under FI_THREAD_DOMAIN the application serialises its calls, but need not make them from one thread.
SCENARIO(threads_may_pass_a_domain_to_each_other, kAlsoOnGpu) {
  Pair pair;
  for (uint64_t round = 0; round < 12; ++round) {
    const size_t size = kTierSizes[round % kTierSizes.size()];
    Buffer source(size, round);
    std::thread([&] { pair.a.send(source, pair.to_b, round); }).join();
    sleep_ms(static_cast<int>(round % 3) * 2);
    pair.b.receive_and_check(size, round);
    pair.a.done(source);
  }
}

SCENARIO(threads_all_asleep_on_one_queue_get_an_entry_each, kAlsoOnGpu) {
  set("PROGRESS_THREAD", "0");
  Pair pair({}, {.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
  pair.round_trip();
  pair.b.polled = false;
  constexpr uint64_t kEach = 10;
  std::array<std::atomic<int>, kThreads * kEach> seen{};
  std::thread sender([&] {
    for (uint64_t tag = 0; tag < seen.size(); ++tag) {
      if (tag % 3 == 0) sleep_ms(1);
      CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .tag = tag}, 0));
      POLL_UNTIL(pair.a.poll());
      pair.a.next();
    }
  });
  in_threads([&](uint64_t /*thread*/) {
    for (uint64_t i = 0; i < kEach; ++i) {
      CHECK_OK(pair.b.recvmsg({.ignore = kAnyTag}, 0));
      fi_cq_tagged_entry entry{};
      CHECK_EQ(fi_cq_sread(pair.b.cq, &entry, 1, nullptr, -1), 1);
      ++seen.at(entry.tag);
    }
  });
  sender.join();
  for (const auto& count : seen) CHECK_EQ(count.load(), 1);
}

SCENARIO(threads_register_memory_and_share_one_sided_operations, kOneSided | kAlsoOnGpu) {
  Pair pair({.caps = kOneSidedCaps, .threading = FI_THREAD_SAFE});
  constexpr uint64_t kRounds = 8;
  constexpr uint64_t kOne = 1;
  uint64_t total = 0;
  std::array<uint64_t, kThreads * kRounds> tickets{};
  std::array<std::atomic<uint64_t>, kThreads> ended{};
  {
    const Region shared(pair.b, {reinterpret_cast<uint8_t*>(&total), sizeof total}, kThreads);
    in_threads([&](uint64_t thread) {
      auto run = [&, due = uint64_t{0}](ssize_t result) mutable {
        CHECK_OK(result);
        ++due;
        for (Deadline deadline("an entry"); ended[thread] < due; deadline.pause()) {
          hand_out_entries(pair.a.cq);
          hand_out_entries(pair.b.cq);
        }
      };
      for (uint64_t round = 0; round < kRounds; ++round) {
        const size_t size = kTierSizes[(round + thread) % kTierSizes.size()];
        const uint64_t seed = thread * kRounds + round;
        Buffer window(size, seed);
        Buffer target(size);
        const Region own(pair.b, window, thread);
        run(fi_read(pair.a.ep, target.data(), size, nullptr, pair.to_b, 0, thread, &ended[thread]));
        target.check_holds(seed);
        run(fi_fetch_atomic(pair.a.ep, &kOne, 1, nullptr, &tickets[seed], nullptr, pair.to_b, 0, kThreads, FI_UINT64,
                            FI_SUM, &ended[thread]));
      }
    });
  }
  CHECK_EQ(total, tickets.size());
  std::sort(tickets.begin(), tickets.end());
  for (size_t i = 0; i < tickets.size(); ++i) CHECK_EQ(tickets[i], i);
}

// Each thread has two endpoints and their queues to itself, which all of these models allow without a lock.
SCENARIO(threads_use_endpoints_of_one_domain_under_each_model, kAlsoOnGpu) {
  for (const fi_threading model : {FI_THREAD_FID, FI_THREAD_ENDPOINT, FI_THREAD_COMPLETION}) {
    const Node owner({.threading = model, .enable = false});
    CHECK_EQ(owner.info->domain_attr->threading, model);
    std::mutex domain_mutex;
    const auto work = [&](uint64_t /*thread*/) {
      std::unique_lock lock(domain_mutex);
      Pair pair({.threading = model, .sibling = &owner});
      lock.unlock();
      for (const size_t size : kTierSizes) pair.transfer(size);
      lock.lock();
    };
    in_threads(work, on_verbs() ? 2 : kThreads);
  }
}

SCENARIO(threads_open_and_close_endpoints_of_one_domain, kAlsoOnGpu) {
  const Node owner({.threading = FI_THREAD_SAFE, .progress = FI_PROGRESS_AUTO});
  in_threads([&](uint64_t thread) {
    for (uint64_t round = 0; round < (on_verbs() ? 1 : 10); ++round) {
      Pair pair({.wait = FI_WAIT_FD, .counters = true, .threading = FI_THREAD_SAFE, .sibling = &owner});
      pair.transfer(kTierSizes[(round + thread) % kTierSizes.size()]);
      std::array addresses = {pair.to_a, pair.to_b};
      CHECK_OK(fi_av_remove(owner.av, addresses.data(), addresses.size(), 0));
    }
  });
}

// Any thread may take any thread's request, so each serves one connection while it makes another.
SCENARIO(threads_connect_accept_and_shut_down_at_one_listener, kAlsoOnGpu) {
  constexpr Options kShared = {.type = FI_EP_MSG, .wait = FI_WAIT_FD, .threading = FI_THREAD_SAFE};
  const Listener listener(kShared);
  const auto work = [&](uint64_t /*thread*/) {
    for (uint64_t round = 0; round < (on_verbs() ? 1 : 5); ++round) {
      Node caller(kShared);
      Node taker = listener.connect_from(caller);
      establish(caller, taker);
      Buffer source(kLarge, 1);
      caller.send(source, kConnectedPeer, 1);
      taker.receive_and_check(kLarge, 1);
      caller.done(source);
      CHECK_OK(fi_shutdown(caller.ep, 0));
      next_event(taker.eq, FI_SHUTDOWN);
    }
  };
  in_threads(work, on_verbs() ? 4 : kThreads);
}

}  // namespace
}  // namespace scenarios
