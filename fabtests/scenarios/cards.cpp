// Which card an endpoint takes its name from.
#include <algorithm>

#include "fixture/host.hpp"
#include "fixture/log.hpp"
#include "fixture/strict.hpp"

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

}  // namespace
}  // namespace scenarios
