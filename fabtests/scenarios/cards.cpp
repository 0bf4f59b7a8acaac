// Which card an endpoint takes its name from, and cards that cannot do what xfer needs.
#include <algorithm>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/process.hpp"
#include "fixture/strict.hpp"
#include "fixture/two_hosts.hpp"

namespace scenarios {
namespace {

// The cards that fi_getinfo offers, in its order.
std::vector<std::string> offered_cards() {
  fi_info* list = find_info({});
  std::vector<std::string> cards;
  for (const fi_info* entry = list; entry != nullptr; entry = entry->next) {
    if (entry->nic != nullptr && std::ranges::count(cards, entry->domain_attr->name) == 0)
      cards.emplace_back(entry->domain_attr->name);
  }
  fi_freeinfo(list);
  return cards;
}

// Without a call of the provider, which would try them.
std::vector<std::string> cards_of_host() {
  std::vector<std::string> cards = matching_paths("/sys/class/infiniband/*");
  for (std::string& path : cards) path.erase(0, path.rfind('/') + 1);
  return cards;
}

void fail_on(const std::vector<std::string>& cards, const char* call, int error,
             uint64_t count = STRICT_VERBS_FOREVER) {
  for (const std::string& card : cards) CHECK_OK(strict().fail_call(card.c_str(), call, error, count));
}

void check_traffic_takes(const std::string& card) {
  Pair pair;
  CHECK(pair.a.info->domain_attr->name == card);
  pair.round_trip();
  pair.transfer(kLarge);
}

SCENARIO(the_fastest_card_is_the_default, kVerbsOnly) {
  const std::vector<std::string> cards = offered_cards();
  if (cards.size() < 2) skip("it needs two cards");
  for (const std::string& fastest : {cards[1], cards[0]}) {
    for (const std::string& card : cards) CHECK_OK(strict().set_speed(card.c_str(), card == fastest ? 100 : 25));
    CHECK_EQ(offered_cards().size(), cards.size());
    check_traffic_takes(fastest);
  }
  set("DEVICES", (cards[1] + "," + cards[0]).c_str());
  check_traffic_takes(cards[1]);
}

SCENARIO(a_card_without_rc_is_passed_over_for_another, kVerbsOnly | kNeedsSecondAddress) {
  const std::vector<std::string> cards = cards_of_host();
  if (cards.size() < 2) skip("it needs two cards");
  const Warnings warnings;
  CHECK_OK(strict().set_speed(cards[0].c_str(), 400));
  fail_on({cards[0]}, "ibv_create_qp", EOPNOTSUPP);
  const std::vector<std::string> offered = offered_cards();
  CHECK_EQ(std::ranges::count(offered, cards[0]), 0);
  check_traffic_takes(offered.at(0));
  check_says(warnings.text(), cards[0] + " is passed over: ibv_create_qp: Operation not supported. Remedy: ");
  CHECK_EQ(occurrences(warnings.text(), cards[0]), 1);
}

SCENARIO(a_card_that_is_left_out_is_not_tried, kVerbsOnly | kNeedsSecondAddress) {
  const std::vector<std::string> cards = cards_of_host();
  if (cards.size() < 2) skip("it needs two cards");
  fail_on({cards[0]}, "ibv_create_qp", EOPNOTSUPP);
  set("DEVICES", cards[1].c_str());
  check_traffic_takes(cards[1]);
  CHECK_EQ(strict_stats().injected, 0);
}

SCENARIO(a_host_whose_cards_all_fail_uses_shared_memory_and_says_why, kVerbsOnly | kNoTraffic | kBothLinks) {
  set("LINKS", nullptr);
  const Warnings warnings;
  const std::vector<std::string> cards = cards_of_host();
  fail_on(cards, "ibv_create_cq", EIO);
  Pair pair;
  CHECK(pair.a.info->nic == nullptr);
  pair.transfer(kLarge);
  check_says(warnings.text(), "only this host is reached: ");
  // Once in the card's own warning, and once in that line.
  CHECK_EQ(occurrences(warnings.text(), cards[0] + " is passed over: ibv_create_cq: Input/output error"), 2);
}

struct Refusal {
  const char* call;
  int error;
  const char* remedy;
};

SCENARIO(the_remedy_for_a_card_fits_the_call_and_its_error, kVerbsOnly | kNoTraffic) {
  for (const Refusal& refusal : {Refusal{"ibv_open_device", EACCES, "let this user read and write /dev/infiniband"},
                                 {"ibv_open_device", EMFILE, "raise ulimit -n"},
                                 {"ibv_alloc_pd", EIO, "look in dmesg"},
                                 {"ibv_alloc_pd", ENOMEM, "see with rdma resource show"},
                                 {"ibv_reg_mr", ENOMEM, "set memlock to unlimited"},
                                 {"ibv_reg_mr", EPERM, "set memlock to unlimited"},
                                 {"ibv_reg_mr", EACCES, "allow RDMA in this process's security policy"},
                                 {"ibv_reg_mr", EOPNOTSUPP, "update rdma-core"},
                                 {"ibv_reg_mr", EIO, "look in dmesg"},
                                 {"ibv_create_comp_channel", EMFILE, "raise ulimit -n"},
                                 {"ibv_create_cq", ENOMEM, "set memlock to unlimited"},
                                 {"ibv_create_qp", EOPNOTSUPP, "use this card's own libfabric provider"}}) {
    const Note note(refusal.call, refusal.error);
    Process([&](const Wire& /*wire*/) {
      const Warnings warnings;
      const std::vector<std::string> cards = cards_of_host();
      limit_locked_memory(8 * kMiB);
      set("LINKS", nullptr);
      fail_on(cards, refusal.call, refusal.error);
      for (int round = 0; round < 2; ++round) CHECK(offered_cards().empty());
      const std::string text = warnings.text();
      check_says(text, std::string(" is passed over: ") + refusal.call + ": " + fi_strerror(refusal.error));
      const size_t lines = occurrences(text, "\n");
      CHECK_LE(lines, cards.size());
      CHECK_EQ(occurrences(text, std::string("Remedy: ") + refusal.remedy), lines);
    }).join();
  }
}

SCENARIO(a_card_is_used_once_a_shortage_has_passed, kVerbsOnly) {
  set("LINKS", nullptr);
  for (const auto& [call, error] :
       {std::pair{"ibv_open_device", EMFILE}, {"ibv_reg_mr", ENOMEM}, {"ibv_create_comp_channel", EMFILE}}) {
    fail_on(cards_of_host(), call, error);
    CHECK(offered_cards().empty());
  }
  strict().clear_faults();
  set("LINKS", "verbs");
  check_traffic_takes(offered_cards().at(0));
}

SCENARIO(a_card_is_tried_once_in_each_process_with_relaxed_ordering, kVerbsOnly | kNoTraffic) {
  strict().require_relaxed_ordering();
  const auto check_one_trial = [] {
    strict().reset_stats();
    const size_t cards = offered_cards().size();
    CHECK_EQ(offered_cards().size(), cards);
    const strict_verbs_stats stats = strict_stats();
    CHECK_GE(stats.queue_pairs, cards);
    CHECK_LE(stats.queue_pairs, cards_of_host().size());
    CHECK_EQ(stats.relaxed_registrations, stats.queue_pairs);
    CHECK_EQ(stats.queue_pairs_live + stats.registrations_live, 0);
    if (!on_iwarp()) CHECK_EQ(stats.completion_queues_live, 0);  // xfer keeps one on each siw device
  };
  check_one_trial();
  Process([&](const Wire& /*wire*/) { check_one_trial(); }).join();
}

// The card goes before the provider's first call, since Soft-RoCE keeps a device for as long as it is open.
SCENARIO(a_card_that_appears_later_is_tried_then, kTwoHosts | kNeedsRoot | kNoTraffic | kDevicesChange) {
  const Warnings warnings;
  const auto is_offered = [] { return std::ranges::count(offered_cards(), device_of(1)) != 0; };
  change_network("rdma link delete " + device_of(1));
  const bool offered_while_gone = is_offered();
  fail_on({device_of(1)}, "ibv_create_qp", EIO);
  add_device(1);
  CHECK(!offered_while_gone);
  IDLE_UNTIL(!is_offered() && contains(warnings.text(), device_of(1) + " is passed over: ibv_create_qp"));
  strict().clear_faults();
  IDLE_UNTIL(is_offered());
}

}  // namespace
}  // namespace scenarios
