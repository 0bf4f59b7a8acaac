// Cancelling sends, reads, writes and atomics.
#include "fixture/region.hpp"

namespace scenarios {
namespace {

// Nothing leaves before the first poll, since there is no connection yet.
SCENARIO(queued_operations_can_be_cancelled_one_by_one, kAlsoOnGpu) {
  set("PROGRESS_THREAD", "0");
  Pair pair(kOneSidedOptions);
  Buffer memory(kLarge);
  const Region region(pair.b, memory, 1);
  Buffer first(kSmall, 1);
  Buffer large(kLarge, 2);
  Buffer written(kLarge, 3);
  Buffer read(kSmall);
  Buffer last(kLarge, 4);
  uint64_t fetched = 0;
  pair.a.send(first, pair.to_b, 1);
  pair.a.send(large, pair.to_b, 2);
  CHECK_OK(writemsg(pair.a, written, region.at(pair.to_b), FI_FENCE | FI_COMPLETION));
  start_read(pair.a, read, region.at(pair.to_b));
  start_fetch_add(pair.a, &fetched, region.at(pair.to_b));
  pair.a.send(last, pair.to_b, 4);
  const std::array<void*, 4> cancelled{written.data(), large.data(), &fetched, read.data()};
  for (void* each : cancelled) CHECK_OK(fi_cancel(&pair.a.ep->fid, each));
  for (void* each : cancelled) pair.a.failed(each, FI_ECANCELED);

  pair.b.receive_and_check(kSmall, 1);
  pair.b.receive_and_check(kLarge, 4);
  pair.a.drain(2);
  CHECK_EQ(pair.b.counts().messages_received, 2);
  CHECK_EQ(fi_cntr_readerr(pair.a.sent) + fi_cntr_readerr(pair.a.writes) + fi_cntr_readerr(pair.a.reads), 4);
  memory.check_untouched();
  read.check_untouched();
}

SCENARIO(cancelling_a_fence_frees_the_queue_behind_it, kAlsoOnGpu) {
  Pair pair(kOneSidedOptions);
  Buffer unmatched(kLarge, 1);
  Buffer fenced(kSmall, 2);
  pair.a.send(unmatched, pair.to_b, 1);
  CHECK_OK(pair.a.sendmsg({.bytes = fenced, .peer = pair.to_b, .tag = 2}, FI_FENCE));
  pair.b.await_arrivals(1);
  CHECK_OK(fi_cancel(&pair.a.ep->fid, fenced.data()));
  pair.a.failed(fenced.data(), FI_ECANCELED);
  pair.transfer(kSmall);

  // What the peer has heard of goes on.
  CHECK_OK(fi_cancel(&pair.a.ep->fid, unmatched.data()));
  pair.b.receive_and_check(kLarge, 1);
  pair.a.done(unmatched);
}

SCENARIO(a_send_to_a_peer_that_never_answers_can_be_cancelled, kNoTraffic) {
  set("PEER_DEADLINE", "0");
  Node node;
  Buffer source(kLarge, 1);
  const fi_addr_t gone = node.insert(Node().name());
  node.send(source, gone, 1);
  poll_for(20);
  CHECK_OK(fi_cancel(&node.ep->fid, source.data()));
  node.failed(source.data(), FI_ECANCELED);
}

}  // namespace
}  // namespace scenarios
