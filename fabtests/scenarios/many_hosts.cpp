// A job on all the hosts of scripts/net-hosts. The case's first process only directs it.
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>

#include "fixture/process.hpp"
#include "fixture/region.hpp"
#include "fixture/two_hosts.hpp"

namespace scenarios {
namespace {

size_t host_count() { return std::stoul(std::getenv("NET_HOSTS")); }

// Its address N is that of rank N.
class Rank : public Node {
 public:
  Rank(const Wire& director, size_t own, size_t count)
      : Node(kOneSidedOptions), number(own), ranks(count), director_(director) {
    Address address = name();
    director.put(&address, sizeof address);
    for (fi_addr_t rank = 0; rank < ranks; ++rank) {
      director.get(&address, sizeof address);
      CHECK_EQ(insert(address), rank);
    }
  }

  void barrier() const {
    director_.signal();
    director_.await();
  }

  // To and from each rank: a message of each tier, which only wildcards receive, and an addition to its total.
  void start_round() {
    for (const size_t size : kTierSizes) {
      sources_.emplace_back(size, seed_of(number, size));
      for (fi_addr_t rank = 0; rank < ranks; ++rank) {
        post(targets_.emplace_back(size), 0, rank, kAnyTag);
        CHECK_OK(
            sendmsg({.bytes = sources_.back(), .peer = rank, .tag = size, .context = context(rank)}, FI_COMPLETION));
      }
    }
    for (fi_addr_t rank = 0; rank < ranks; ++rank) start_fetch_add(*this, &fetched_[rank], {rank, 0, 1});
  }

  // Those with the ranks that are `cut_off` must all fail, and the others succeed.
  void finish_round(const std::function<bool(size_t)>& cut_off = [](size_t) { return false; }) {
    for (size_t index = 0; index < targets_.size(); ++index) {
      const size_t rank = index % ranks;
      const Note note("rank", rank);
      Buffer& target = targets_[index];
      for (const void* each : {static_cast<void*>(target.data()), context(rank)})
        cut_off(rank) ? failed(each, FI_ETIMEDOUT) : done(each);
      if (index < ranks) cut_off(rank) ? failed(&fetched_[rank], FI_ETIMEDOUT) : done(&fetched_[rank]);
      if (!cut_off(rank)) target.check_holds(seed_of(rank, target.size()));
    }
    sources_.clear();
    targets_.clear();
    ++rounds_;
  }

  void run_round() {
    start_round();
    finish_round();
    barrier();
  }

  const size_t number;
  const size_t ranks;
  uint64_t total = 0;

 private:
  [[nodiscard]] uint64_t seed_of(size_t rank, size_t size) const { return (rounds_ * ranks + rank) * kMiB + size; }

  const Wire& director_;
  Region region_{*this, {reinterpret_cast<uint8_t*>(&total), sizeof total}, 1};
  std::deque<Buffer> sources_;
  std::deque<Buffer> targets_;
  std::vector<uint64_t> fetched_ = std::vector<uint64_t>(ranks);
  uint64_t rounds_ = 0;
};

// Rank N is on host N modulo their number. Each calls barrier() so many times.
void run_job(size_t ranks, int barriers, const std::function<void(Rank&)>& body) {
  set("LINKS", "all");
  std::deque<Process> processes;
  for (size_t number = 0; number < ranks; ++number) {
    processes.emplace_back([&](const Wire& director) {
      const int host = open(("/run/netns/host" + std::to_string(number % host_count())).c_str(), O_RDONLY | O_CLOEXEC);
      CHECK(setns(host, CLONE_NEWNET) == 0 && close(host) == 0);
      Rank rank(director, number, ranks);
      body(rank);
    });
  }
  std::vector<Address> names(ranks);
  for (size_t number = 0; number < ranks; ++number) processes[number].get(&names[number], sizeof(Address));
  for (const Process& process : processes) {
    for (const Address& name : names) process.put(&name, sizeof name);
  }
  for (; barriers != 0; --barriers) {
    for (const Process& process : processes) process.await();
    for (const Process& process : processes) process.signal();
  }
}

// The first four hosts have two ranks each.
SCENARIO(many_hosts_run_an_all_to_all_on_each_pairs_best_link, kManyHosts | kNeedsRoot | kBothLinks) {
  set("PEER_DEADLINE", "60s");
  run_job(host_count() + 4, 2, [](Rank& rank) {
    for (int round = 0; round < 2; ++round) rank.run_round();
    const size_t neighbours = rank.number % host_count() < 4 ? 1 : 0;
    CHECK_EQ(rank.total, 2 * rank.ranks);
    CHECK_EQ(rank.counts().shm_sends, 2 * kTierSizes.size() * neighbours);
    CHECK_EQ(rank.counts().tcp_sends, 2 * kTierSizes.size() * (rank.ranks - 1 - neighbours));
    CHECK_EQ(rank.counts().peer_failures, 0);
  });
}

// Returns once every host drops what comes from the other half.
void part_halves(const Rank& rank) {
  const size_t half = rank.ranks / 2;
  const size_t first = rank.number < half ? half + 1 : 1;
  drop_arriving("halves", "ip saddr 10.77.0." + std::to_string(first) + "-10.77.0." + std::to_string(first + half - 1));
  rank.barrier();
}

SCENARIO(many_hosts_ride_out_a_short_partition, kManyHosts | kNeedsRoot) {
  set("PEER_DEADLINE", "16s");
  run_job(host_count(), 4, [](Rank& rank) {
    rank.run_round();
    part_halves(rank);
    rank.start_round();
    poll_for(5500);
    stop_dropping("halves");
    rank.finish_round();
    rank.barrier();
    rank.run_round();
    CHECK_EQ(rank.total, 3 * rank.ranks);
    CHECK_GE(rank.counts().reconnects, 1);
    CHECK_EQ(rank.counts().peer_failures, 0);
  });
}

SCENARIO(many_hosts_give_up_the_far_side_of_a_long_partition, kManyHosts | kNeedsRoot) {
  run_job(host_count(), 4, [](Rank& rank) {
    const size_t half = rank.ranks / 2;
    rank.run_round();
    part_halves(rank);
    rank.start_round();
    rank.finish_round([&](size_t other) { return (other < half) != (rank.number < half); });
    rank.barrier();
    CHECK_EQ(rank.total, rank.ranks + half);
    stop_dropping("halves");
    rank.barrier();
  });
}

}  // namespace
}  // namespace scenarios
