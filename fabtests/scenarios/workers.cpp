// Which endpoints of a domain share a lock, and binding that joins them while they run.
#include <poll.h>
#include <sys/mman.h>

#include <csignal>
#include <list>
#include <thread>

#include "fixture/region.hpp"
#include "fixture/scalable.hpp"

namespace scenarios {
namespace {

// An endpoint that sends through one node's queue and receives through another's.
class Bridge {
 public:
  Bridge(const Node& one, const Node& other) {
    CHECK_OK(fi_endpoint(one.domain, one.info, &ep_, nullptr));
    CHECK_OK(fi_ep_bind(ep_, &one.cq->fid, FI_TRANSMIT));
    CHECK_OK(fi_ep_bind(ep_, &other.cq->fid, FI_RECV));
  }
  Bridge(const Bridge&) = delete;
  Bridge& operator=(const Bridge&) = delete;
  ~Bridge() { CHECK_OK(fi_close(&ep_->fid)); }

 private:
  fid_ep* ep_ = nullptr;
};

struct Trap {
  Pages page{4096};
  int patience_ms = 0;
  std::atomic<bool> entered{false};
  std::atomic<bool> other_is_done{false};
  std::atomic<bool> saw_other_done{false};
}* trap = nullptr;

void wait_in_fault(int /*signal*/) {
  trap->entered = true;
  for (int waited = 0; waited < trap->patience_ms && !trap->other_is_done; ++waited) poll(nullptr, 0, 1);
  trap->saw_other_done = trap->other_is_done.load();
  mprotect(trap->page.data(), trap->page.size(), PROT_READ);
}

// An inject on `held` faults while it copies, and so keeps its lock. Returns whether `other` could send meanwhile.
bool runs_beside(fid_ep* held, fid_ep* other, fid_cq* others_queue, fi_addr_t to, Node& peer, int patience_ms) {
  Trap own{.patience_ms = patience_ms};
  trap = &own;
  CHECK_OK(mprotect(own.page.data(), own.page.size(), PROT_NONE));
  const auto before = std::signal(SIGSEGV, wait_in_fault);
  std::thread second([&] {
    for (Deadline deadline("the fault"); !own.entered; deadline.pause()) sleep_ms(1);
    Buffer source(kSmall, 2);
    CHECK_OK(fi_tinject(other, source.data(), kSmall, to, 2));
    CHECK_EQ(fi_cq_read(others_queue, nullptr, 0), -FI_EAGAIN);
    own.other_is_done = true;
  });
  CHECK_OK(fi_tinject(held, own.page.data(), kSmall, to, 1));
  second.join();
  std::signal(SIGSEGV, before);
  trap = nullptr;
  Buffer target(kSmall);
  peer.post(target, 1);
  peer.done(target);
  peer.receive_and_check(kSmall, 2);
  return own.saw_other_done;
}

SCENARIO(endpoints_share_a_lock_only_once_a_queue_joins_them, kAnyLink) {
  Pair pair({.threading = FI_THREAD_SAFE});
  Node sibling({.threading = FI_THREAD_SAFE, .sibling = &pair.a});
  pair.round_trip();
  transfer(sibling, pair.to_b, pair.b, kSmall, 5);
  CHECK(runs_beside(pair.a.ep, sibling.ep, sibling.cq, pair.to_b, pair.b, patience_ms()));
  const Bridge bridge(pair.a, sibling);
  CHECK(!runs_beside(pair.a.ep, sibling.ep, sibling.cq, pair.to_b, pair.b, 200));
}

SCENARIO(contexts_of_a_scalable_endpoint_share_no_lock, kAnyLink) {
  Node peer;
  const Scalable scalable(2);
  const auto& [first, second] = std::tie(scalable.contexts[0], scalable.contexts[1]);
  CHECK(runs_beside(first.tx, second.tx, second.cq, scalable.owner.insert(peer.name()), peer, patience_ms()));
}

// Each thread has an endpoint and a peer of its own, and sleeps on its queue, while the first thread joins them all.
void join_running_endpoints(bool by_region_counter) {
  constexpr size_t kThreads = 3;
  const Options options{.caps = kOneSidedCaps | FI_RMA_EVENT, .wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE};
  const Node first(options);
  std::array<std::atomic<const Node*>, kThreads> running{};
  std::atomic<bool> joined{false};
  const auto work = [&](size_t number) {
    Options shared = options;
    shared.sibling = &first;
    Node own(shared);
    Node peer;
    own.polled = false;
    const fi_addr_t to_own = peer.insert(own.name());
    for (uint64_t round = 0, afterwards = 0; afterwards < 8; ++round, afterwards += joined ? 1 : 0) {
      Buffer source(kTierSizes[round % kTierSizes.size()], round);
      Buffer target(source.size());
      own.post(target, round);
      peer.send(source, to_own, round);
      fi_cq_tagged_entry entry{};
      CHECK_EQ(fi_cq_sread(own.cq, &entry, 1, nullptr, patience_ms()), 1);
      target.check_holds(round);
      peer.done(source);
      running[number] = &own;
    }
  };
  std::vector<std::jthread> threads;
  for (size_t number = 0; number < kThreads; ++number) threads.emplace_back(work, number);
  for (const auto& node : running) IDLE_UNTIL(node != nullptr);

  if (by_region_counter) {
    fi_cntr_attr attributes{};
    fid_cntr* counter = nullptr;
    CHECK_OK(fi_cntr_open(first.domain, &attributes, &counter, nullptr));
    Buffer memory(kSmall);
    CHECK_OK(fi_mr_bind(Region(first, memory, 1).mr, &counter->fid, FI_REMOTE_WRITE));
    CHECK_OK(fi_close(&counter->fid));
  } else {
    for (size_t number = kThreads; --number != 0;) Bridge(*running[number], *running[number - 1]);
  }
  joined = true;
}

SCENARIO(threads_go_on_while_queues_join_their_endpoints, kAnyLink) { join_running_endpoints(false); }

SCENARIO(threads_go_on_while_a_regions_counter_joins_their_endpoints, kAnyLink) { join_running_endpoints(true); }

SCENARIO(a_wait_descriptor_still_wakes_after_its_queue_has_been_joined_to_another, kAnyLink) {
  Pair pair({.wait = FI_WAIT_FD});
  Node sibling({.wait = FI_WAIT_FD, .sibling = &pair.a});
  const fi_addr_t to_sibling = pair.b.insert(sibling.name());
  transfer(pair.b, to_sibling, sibling, kSmall, 1);
  pollfd descriptor{wait_descriptor(sibling.cq->fid), POLLIN, 0};
  Buffer target(kSmall);
  sibling.post(target, 2);
  IDLE_UNTIL(may_sleep(sibling.fabric, sibling.cq->fid));

  const Bridge bridge(pair.a, sibling);
  IDLE_UNTIL(may_sleep(sibling.fabric, sibling.cq->fid));
  Buffer source(kSmall, 2);
  pair.b.inject(source, to_sibling, 2);
  for (Deadline deadline("the entry"); !sibling.poll(); deadline.pause()) {
    if (may_sleep(sibling.fabric, sibling.cq->fid)) CHECK_EQ(poll(&descriptor, 1, patience_ms()), 1);
  }
  sibling.done(target);
  target.check_holds(2);
}

void progress_another_endpoint() {
  Pair pair;
  Node sibling({.sibling = &pair.a});
  sibling.polled = false;
  Buffer target(kLarge);
  sibling.post(target, 1);
  pair.b.send_and_wait(kLarge, pair.b.insert(sibling.name()), 1);
  sibling.polled = true;
  sibling.done(target);
  target.check_holds(1);
}

SCENARIO(an_endpoint_whose_queue_is_not_read_progresses_with_its_domain, kAnyLink) {
  progress_another_endpoint();
  set("PROGRESS_THREAD", "0");
  progress_another_endpoint();
}

SCENARIO(a_domain_serves_more_separate_endpoints_than_it_has_workers, kShmOnly) {
  Pair pair;
  std::list<Node> siblings;
  for (uint64_t number = 0; number < std::max(64U, std::thread::hardware_concurrency()) + 8; ++number)
    transfer(siblings.emplace_back(Options{.sibling = &pair.a}), pair.to_b, pair.b, kLarge, number);
}

}  // namespace
}  // namespace scenarios
