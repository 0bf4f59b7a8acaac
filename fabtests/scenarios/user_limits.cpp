// Resource limits that an ordinary user meets, and root does not.
#include <sys/resource.h>

#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

void limit(int resource, rlim_t most) {
  rlimit limits{};
  CHECK_OK(getrlimit(resource, &limits));
  limits.rlim_cur = most;
  CHECK_OK(setrlimit(resource, &limits));
}

// The ranks all dial before any answers, and each dial has two descriptors in flight.
SCENARIO(a_first_all_to_all_fits_a_low_limit_on_descriptors, kShmOnly) {
  constexpr size_t kRanks = 16;
  using Names = std::array<Address, kRanks>;
  set("PROGRESS_THREAD", "0");
  limit(RLIMIT_NOFILE, 128);
  std::deque<Process> ranks;
  Names names{};
  for (size_t rank = 0; rank < kRanks; ++rank) {
    ranks.emplace_back([rank](const Wire& wire) {
      const Warnings warnings;
      Node node;
      const Address own = node.name();
      wire.put(&own, sizeof own);
      Names all{};
      wire.get(&all, sizeof all);
      Buffer source(kSmall, rank);
      for (const Address& name : all) node.send(source, node.insert(name), rank);
      wire.signal();
      wire.await_idle();
      for (size_t from = 0; from < kRanks; ++from) node.receive_and_check(kSmall, from, from);
      node.drain(kRanks);
      const size_t warned = occurrences(warnings.text(), "ulimit -n");
      wire.put(&warned, sizeof warned);
      wire.await();
    });
    ranks.back().get(&names[rank], sizeof(Address));
  }
  for (const Process& rank : ranks) rank.put(&names, sizeof names);
  for (const Process& rank : ranks) rank.await();
  for (const Process& rank : ranks) rank.signal();
  size_t ranks_that_waited = 0;
  for (const Process& rank : ranks) {
    size_t warned = 0;
    rank.get(&warned, sizeof warned);
    CHECK_LE(warned, 1);
    ranks_that_waited += warned;
  }
  CHECK_GE(ranks_that_waited, 1);
  for (const Process& rank : ranks) rank.signal();
  for (Process& rank : ranks) rank.join();
}

SCENARIO(a_limit_on_file_size_is_an_error_and_no_signal, kShmOnly) {
  const Warnings warnings;
  Pair pair;
  Node unopened({.enable = false});
  CHECK_OK(fi_ep_bind(unopened.ep, &unopened.av->fid, 0));
  CHECK_OK(fi_ep_bind(unopened.ep, &unopened.cq->fid, FI_TRANSMIT | FI_RECV));
  limit(RLIMIT_FSIZE, 100000);
  CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .context = context(1)}, 0));
  const Completion entry = pair.a.outcome(context(1));
  const std::string cause = cause_of(pair.a, entry);
  limit(RLIMIT_FSIZE, 0);
  const int enabled = fi_enable(unopened.ep);
  limit(RLIMIT_FSIZE, RLIM_INFINITY);

  CHECK_EQ(entry.err, FI_ENOSPC);
  check_says(cause, "ulimit -f");
  CHECK_EQ(enabled, -FI_ENOSPC);
  pair.round_trip();
}

SCENARIO(a_dump_stops_at_the_limit_on_file_size, kOneSided) {
  Pair pair(kOneSidedOptions);
  Buffer window(kSmall);
  const Region region(pair.b, window, 1);
  write_and_wait(pair.a, kSmall, region.at(pair.to_b), 1);
  const CapturedLog log;
  limit(RLIMIT_FSIZE, 0);
  start_write(pair.a, window, {pair.to_b, 0, 2});
  const Completion entry = pair.a.outcome(window.data());
  limit(RLIMIT_FSIZE, RLIM_INFINITY);
  CHECK_EQ(entry.err, FI_EKEYREJECTED);
  CHECK_EQ(pair.a.counts().dumps, 1);
}

}  // namespace
}  // namespace scenarios
