// Shows that each rule of the strict verbs layer fires when broken and not when kept, and that each fault strikes.
// Needs Soft-RoCE, and LD_PRELOAD naming libstrict-verbs.so.
#include <string>

#include "strict/rig.hpp"

int main(int argc, char** argv) {
  using namespace strict::test;
  layer = strict_verbs_find();
  if (layer == nullptr || !find_device()) {
    print_error("This test needs %s.\n",
                layer == nullptr ? "libstrict-verbs.so preloaded" : "an RDMA device with an IPv4 address");
    return 1;
  }
  if (argc == 2 && std::string(argv[1]) == "card") return run_on_described_card();
  if (argc == 2) return run_peer(static_cast<uint16_t>(std::stoul(argv[1])));
  std::vector<CMUnitTest> cases;
  for (auto part : {posting_cases(), lifetime_cases(), fault_cases(), card_cases()})
    cases.insert(cases.end(), part.begin(), part.end());
  return _cmocka_run_group_tests("strict verbs", cases.data(), cases.size(), nullptr, nullptr) == 0 ? 0 : 1;
}
