// Triggered operations, and the aliases by which programs post them.
#include <rdma/fi_trigger.h>

#include "fixture/extension.hpp"
#include "fixture/log.hpp"
#include "fixture/region.hpp"

namespace scenarios {
namespace {

constexpr Options kTriggering{.caps = kOneSidedCaps | FI_TRIGGER, .tx_flags = FI_DELIVERY_COMPLETE, .counters = true};

struct Trigger : fi_triggered_context {
  Trigger(fid_cntr* counter, size_t threshold) : fi_triggered_context{FI_TRIGGER_THRESHOLD, {}} {
    trigger.threshold = {counter, threshold};
  }
};

class Alias {
 public:
  Alias(const Node& node, uint64_t flags) { CHECK_OK(fi_ep_alias(node.ep, &ep, flags)); }
  Alias(const Alias&) = delete;
  Alias& operator=(const Alias&) = delete;
  ~Alias() { CHECK_OK(fi_close(&ep->fid)); }

  fid_ep* ep = nullptr;
};

SCENARIO(triggers_fire_by_threshold_and_then_by_age_with_what_the_buffer_then_holds, kAlsoOnGpu) {
  Pair pair(kTriggering);
  fid_cntr* counter = open_counter(pair.a.domain);
  std::array triggers{Trigger(counter, 3), Trigger(counter, 2), Trigger(counter, 3), Trigger(counter, 1)};
  std::vector<Buffer> sources;
  for (size_t index = 0; index < triggers.size(); ++index) {
    Buffer& source = sources.emplace_back(kTierSizes[index]);
    CHECK_OK(
        pair.a.sendmsg({.bytes = source, .peer = pair.to_b, .tag = index, .context = &triggers[index]}, FI_TRIGGER));
    source.refill(index);
  }
  pair.round_trip();
  CHECK_EQ(pair.b.counts().messages_received, 1);
  std::string pending(4096, '\0');
  ops_of(pair.a).pending(pair.a.ep, pending.data(), pending.size());
  check_says(pending, "waits for its counter, which is at 0, to reach 2");
  CHECK_EQ(fi_close(&counter->fid), -FI_EBUSY);

  CHECK_OK(fi_cntr_add(counter, 3));
  for (const size_t index : {3, 1, 0, 2}) {
    Buffer target(kTierSizes[index]);
    pair.b.post(target, 0, FI_ADDR_UNSPEC, kAnyTag);
    CHECK_EQ(pair.b.done(target).tag, index);
    target.check_holds(index);
    pair.a.done(&triggers[index]);
  }
  CHECK_OK(fi_close(&counter->fid));
}

SCENARIO(triggers_relay_a_message_while_the_application_makes_no_call, kAnyLink) {
  Pair pair(kTriggering);
  Buffer relayed(kLarge);
  Trigger arrived(pair.b.received, 1);
  pair.b.post(relayed, 1);
  CHECK_OK(pair.b.sendmsg({.bytes = relayed, .peer = pair.to_a, .tag = 1, .context = &arrived}, FI_TRIGGER));
  pair.b.polled = false;
  pair.a.send_and_wait(kLarge, pair.to_b, 1);
  pair.a.receive_and_check(kLarge, 1);
  pair.b.polled = true;
  pair.b.drain(2);
}

SCENARIO(triggers_chain_every_kind_of_operation_through_an_alias, kOneSided) {
  Pair pair(kTriggering);
  const Node& node = pair.a;
  Buffer window(kLarge);
  const Region region(pair.b, window, 1);
  uint64_t total = 5;
  const Region number(pair.b, {reinterpret_cast<uint8_t*>(&total), sizeof total}, 2);
  const Alias later(node, FI_TRANSMIT | FI_TRIGGER | FI_DELIVERY_COMPLETE);
  uint64_t flags = FI_RECV | FI_TRIGGER;
  CHECK_OK(fi_control(&later.ep->fid, FI_SETOPSFLAG, &flags));
  CHECK_EQ(fi_close(&node.ep->fid), -FI_EBUSY);

  Buffer source(kLarge, 1);
  Buffer copy(kLarge);
  Buffer reply(kSmall);
  const std::array<uint64_t, 2> operands{1, 7};
  std::array<uint64_t, 2> results{};
  std::array steps{Trigger(node.sent, 1),  Trigger(node.writes, 1), Trigger(node.reads, 1), Trigger(node.writes, 2),
                   Trigger(node.reads, 2), Trigger(node.reads, 3),  Trigger(node.sent, 2)};
  CHECK_OK(fi_write(later.ep, source.data(), kLarge, nullptr, pair.to_b, 0, 1, &steps[0]));
  CHECK_OK(fi_read(later.ep, copy.data(), kLarge, nullptr, pair.to_b, 0, 1, &steps[1]));
  CHECK_OK(fi_atomic(later.ep, &operands[0], 1, nullptr, pair.to_b, 0, 2, FI_UINT64, FI_SUM, &steps[2]));
  CHECK_OK(fi_fetch_atomic(later.ep, &operands[0], 1, nullptr, &results[0], nullptr, pair.to_b, 0, 2, FI_UINT64, FI_SUM,
                           &steps[3]));
  CHECK_OK(fi_compare_atomic(later.ep, &operands[0], 1, nullptr, &operands[1], nullptr, &results[1], nullptr, pair.to_b,
                             0, 2, FI_UINT64, FI_CSWAP, &steps[4]));
  CHECK_OK(fi_tsend(later.ep, copy.data(), kLarge, nullptr, pair.to_b, 1, &steps[5]));
  CHECK_OK(fi_trecv(later.ep, reply.data(), kSmall, nullptr, FI_ADDR_UNSPEC, 9, 0, &steps[6]));
  pair.b.send_and_wait(kSmall, pair.to_a, 9);
  pair.a.check_quiet();
  window.check_untouched();
  reply.check_untouched();

  CHECK_OK(fi_tinject(later.ep, nullptr, 0, pair.to_b, 0));  // which has no context, and so leaves at once
  pair.b.receive_and_check(kLarge, 1);
  for (const Trigger& step : steps) CHECK(pair.a.next().op_context == &step);
  CHECK(results[0] == 6 && results[1] == 7 && total == 1);
  reply.check_holds(9);
}

SCENARIO(triggers_may_be_the_endpoints_default_and_due_already, kAnyLink) {
  Pair pair({.caps = kMessageCaps | FI_TRIGGER, .tx_flags = FI_TRIGGER, .counters = true}, {});
  Buffer source(kSmall, 1);
  Trigger now(pair.a.received, 0);
  Trigger never(pair.a.received, 1);
  CHECK_OK(fi_tsend(pair.a.ep, source.data(), kSmall, nullptr, pair.to_b, 2, &never));
  CHECK_OK(fi_tsend(pair.a.ep, source.data(), kSmall, nullptr, pair.to_b, 1, &now));
  pair.b.receive_and_check(kSmall, 1);
  pair.a.done(&now);
  uint64_t flags = FI_TRANSMIT;
  CHECK_OK(fi_control(&pair.a.ep->fid, FI_SETOPSFLAG, &flags));
  pair.transfer(kSmall);
  CHECK_EQ(pair.b.counts().messages_received, 2);  // closing drops the other
}

SCENARIO(triggers_that_are_cancelled_or_fail_have_their_entries, kNoTraffic) {
  Pair pair(kTriggering);
  std::array triggers{Trigger(pair.a.received, 1), Trigger(pair.a.received, 1)};
  for (Trigger& each : triggers) CHECK_OK(pair.a.sendmsg({.peer = pair.to_b, .context = &each}, FI_TRIGGER));
  CHECK_OK(fi_cancel(&pair.a.ep->fid, &triggers[0]));
  pair.a.failed(&triggers[0], FI_ECANCELED);
  CHECK_OK(fi_av_remove(pair.a.av, &pair.to_b, 1, 0));
  CHECK_OK(fi_cntr_set(pair.a.received, 1));
  check_says(cause_of(pair.a, pair.a.failed(&triggers[1], FI_EINVAL)), "not in the endpoint's address vector");
  CHECK_EQ(fi_cntr_readerr(pair.a.sent), 2);
}

SCENARIO(triggers_with_bad_arguments_are_refused_at_once, kNoTraffic) {
  Pair pair(kTriggering, kOneSidedOptions);
  Trigger good(pair.a.sent, 1);
  Trigger foreign(pair.b.sent, 1);
  Trigger empty(nullptr, 1);
  for (void* context : std::array<void*, 3>{nullptr, &foreign, &empty})
    CHECK_EQ(pair.a.sendmsg({.peer = pair.to_b, .context = context}, FI_TRIGGER), -FI_EINVAL);
  CHECK_EQ(pair.a.sendmsg({.peer = 5, .context = &good}, FI_TRIGGER), -FI_EINVAL);
  CHECK_EQ(pair.a.sendmsg({.peer = pair.to_b, .context = &good}, FI_TRIGGER | FI_INJECT), -FI_EBADFLAGS);
  CHECK_EQ(pair.a.recvmsg({.context = &good}, FI_TRIGGER | FI_PEEK), -FI_EBADFLAGS);
  CHECK_EQ(pair.b.sendmsg({.peer = pair.to_a, .context = &foreign}, FI_TRIGGER), -FI_EBADFLAGS);
  fid_ep* alias = nullptr;
  CHECK_EQ(fi_ep_alias(pair.b.ep, &alias, FI_TRANSMIT | FI_TRIGGER), -FI_EBADFLAGS);
  CHECK_EQ(fi_ep_alias(pair.a.ep, &alias, FI_COMPLETION), -FI_EINVAL);
}

SCENARIO(aliases_have_default_flags_of_their_own, kAnyLink) {
  Pair pair({.tx_bind = FI_SELECTIVE_COMPLETION}, {});
  const Alias reporting(pair.a, FI_TRANSMIT | FI_COMPLETION);
  Buffer source(kSmall, 1);
  CHECK_OK(fi_tsend(pair.a.ep, source.data(), kSmall, nullptr, pair.to_b, 1, context(0)));
  CHECK_OK(fi_tsenddata(reporting.ep, source.data(), kSmall, nullptr, 7, pair.to_b, 1, context(1)));
  for (const uint64_t data : {0, 7}) CHECK_EQ(pair.b.receive_and_check(kSmall, 1).data, data);
  CHECK(pair.a.next().op_context == context(1));
  pair.a.check_quiet();
}

}  // namespace
}  // namespace scenarios
