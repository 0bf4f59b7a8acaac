// Interfaces, routes, and the choice of local addresses, in a private network.
#include "base/network.hpp"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/numa.hpp"
#include "link/addresses.hpp"
#include "unit/environment.hpp"
#include "unit/private_network.hpp"

#include "cmocka.hpp"

namespace xfer {
namespace {

Name ip(const char* text) { return parse_ip(text).value(); }

std::string source_text(const char* destination) {
  const std::optional<Name> source = source_for(ip(destination));
  return source ? source->text() : "none";
}

// The addresses in their order, or the error.
std::string chosen_by(const Settings& settings) {
  try {
    std::string text;
    for (const LocalAddress& local : local_addresses(settings))
      text += (text.empty() ? "" : " ") + local.interface.address.ip_text() + local.device;
    return text;
  } catch (const Error& error) {
    return error.what();
  }
}

std::string chosen_among(std::vector<std::string> devices) {
  Settings settings;
  settings.devices = std::move(devices);
  return chosen_by(settings);
}

void subnets_end_at_any_bit(void**) {
  const Interface four{"", ip("10.2.17.5"), 20};
  assert_string_equal(four.subnet_text().c_str(), "10.2.16.0/20");
  assert_true(four.subnet_contains(ip("10.2.31.255").with_port(7)));
  assert_false(four.subnet_contains(ip("10.2.32.0")));
  assert_false(four.subnet_contains(ip("10.2.15.255")));
  assert_false(four.subnet_contains(ip("a02:1105::")));
  assert_string_equal((Interface{"", ip("fd00::ff"), 125}).subnet_text().c_str(), "fd00::f8/125");
  assert_string_equal((Interface{"", ip("::1"), 128}).subnet_text().c_str(), "::1/128");
  assert_string_equal((Interface{"", ip("10.2.17.5"), 0}).subnet_text().c_str(), "0.0.0.0/0");
}

void only_whole_numeric_addresses_parse(void**) {
  for (const char* text : {"", "localhost", "10.1", "10.0.0.256", "10.0.0.1:7", "mlx5_0:1"})
    assert_false(parse_ip(text).has_value());
}

void interfaces_that_are_down_or_link_local_are_left_out(void**) {
  std::vector<std::string> listed;
  for (const Interface& each : list_interfaces())
    listed.push_back(each.name + " " + each.address.text() + " " + each.subnet_text());
  std::sort(listed.begin(), listed.end());
  const std::vector<std::string> expected = {"lan 10.1.0.5:0 10.1.0.0/24",   "lan [fd00:1::5]:0 fd00:1::/64",
                                             "lo 127.0.0.1:0 127.0.0.0/8",   "lo [::1]:0 ::1/128",
                                             "twin 10.1.0.6:0 10.1.0.0/24",  "wan 10.2.0.5:0 10.2.0.0/20",
                                             "wan [fd00:2::5]:0 fd00:2::/64"};
  assert_true(listed == expected);
}

void only_own_addresses_are_local(void**) {
  for (const char* own : {"10.1.0.5", "10.1.0.6", "fd00:2::5", "127.0.1.1", "::1"})
    assert_true(is_local(ip(own).with_port(7)));
  for (const char* other : {"10.1.0.7", "10.1.0.255", "fd00:2::6", "224.0.0.1", "0.0.0.0"})
    assert_false(is_local(ip(other)));
}

void routes_give_the_source(void**) {
  assert_string_equal(source_text("10.1.0.77").c_str(), "10.1.0.5:0");
  assert_string_equal(source_text("10.8.0.1").c_str(), "10.2.0.5:0");
  assert_string_equal(source_text("fd00:1::77").c_str(), "[fd00:1::5]:0");
  assert_string_equal(source_text("10.9.0.1").c_str(), "none");
  assert_string_equal(default_route_interface(4).c_str(), "wan");
  assert_string_equal(default_route_interface(6).c_str(), "wan");
}

void the_default_route_is_first_and_loopback_last(void**) {
  assert_string_equal(chosen_among({}).c_str(), "10.2.0.5 fd00:2::5 10.1.0.5 10.1.0.6 fd00:1::5 127.0.0.1 ::1");
}

void verbs_alone_needs_a_device(void**) {
  Settings settings;
  settings.use_shm = false;
  assert_string_equal(chosen_by(settings).c_str(), "");
}

void devices_choose_by_interface_subnet_or_address(void**) {
  assert_string_equal(chosen_among({"lan"}).c_str(), "10.1.0.5 fd00:1::5");
  assert_string_equal(chosen_among({"10.1.0.0/16"}).c_str(), "10.1.0.5 10.1.0.6");
  assert_string_equal(chosen_among({"fd00::/16"}).c_str(), "fd00:2::5 fd00:1::5");
  assert_string_equal(chosen_among({"lo", "10.1.0.6", "10.1.0.5"}).c_str(), "10.1.0.6 10.1.0.5 127.0.0.1 ::1");
  assert_string_equal(chosen_among({"twin", "wan"}).c_str(), "10.1.0.6 10.2.0.5 fd00:2::5");
  assert_string_equal(chosen_among({"off", "twin"}).c_str(), "10.1.0.6");
}

void devices_take_patterns_and_leave_some_out(void**) {
  const auto chosen_for = [](const char* text) {
    const test::Variable devices("FI_XFER_DEVICES", text);
    return chosen_by(read_settings());
  };
  assert_string_equal(chosen_for("all").c_str(), chosen_among({}).c_str());
  assert_string_equal(chosen_for("?an").c_str(), "10.2.0.5 fd00:2::5 10.1.0.5 fd00:1::5");
  assert_string_equal(chosen_for("tw*,all").c_str(), "10.1.0.6 10.2.0.5 fd00:2::5 10.1.0.5 fd00:1::5 127.0.0.1 ::1");
  for (const char* text : {"^docker0,wan,lo,lan", "^wa,l", "^=wan,lan,lo", "all,^?an,^lo", "10.1.0.0/24 ^ lan"})
    assert_string_equal(chosen_for(text).c_str(), "10.1.0.6");
  assert_true(chosen_for("mlx5_*").starts_with("FI_XFER_DEVICES: \"mlx5_*\" matches nothing"));
}

void a_device_that_matches_nothing_is_an_error(void**) {
  for (const char* item :
       {"absent0", "absent0:1", "lan:1", "LAN", "10.1.0.7", "10.4.0.0/16", "10.1.0.0/33", "10.1.0.0/"}) {
    const std::string message = chosen_among({"wan", item});
    assert_true(message.starts_with("FI_XFER_DEVICES: " + xfer::quoted(item) + " matches nothing"));
    assert_true(message.find("10.2.0.5/20 (wan)") != std::string::npos);
  }
}

AllowedAddress card(const char* name, const char* address, uint64_t speed, int node = -1, size_t item = 0) {
  LocalAddress local{{name, ip(address), ip(address).ip_version == 6 ? 64U : 24U}, name, 1};
  local.details.speed = speed;
  local.details.numa_node = node;
  return {local, item, false};
}

std::string ranked(std::vector<AllowedAddress> allowed, const std::vector<int>& near_nodes = {}) {
  std::string text;
  for (const LocalAddress& local : best_first(std::move(allowed), near_nodes)) text += local.interface.name;
  return text;
}

void speeds_are_lanes_times_their_rate(void**) {
  for (const auto& [width, lane, megabits] : std::initializer_list<std::array<unsigned, 3>>{{1, 1, 2500},
                                                                                            {4, 2, 40000},
                                                                                            {8, 4, 120000},
                                                                                            {2, 8, 40000},
                                                                                            {2, 16, 56000},
                                                                                            {1, 32, 25000},
                                                                                            {16, 64, 100000},
                                                                                            {2, 128, 400000},
                                                                                            {2, 256, 800000},
                                                                                            {0, 32, 0},
                                                                                            {2, 0, 0},
                                                                                            {3, 32, 0},
                                                                                            {32, 32, 0},
                                                                                            {2, 512, 0}})
    assert_int_equal(speed_of(width, lane), megabits * uint64_t{1'000'000});
}

void the_fastest_card_is_first(void**) {
  const AllowedAddress plain{{{"p", ip("10.9.0.1"), 24}, "", 0}, 0, true};
  assert_string_equal(ranked({plain, card("a", "10.1.0.1", 0), card("b", "10.2.0.1", 25), card("C", "fd00::1", 100),
                              card("c", "10.3.0.1", 100)})
                          .c_str(),
                      "cCbap");
}

void the_order_of_devices_counts_before_speed_and_nearness(void**) {
  assert_string_equal(
      ranked({card("a", "10.1.0.1", 100, 1, 1), card("b", "10.1.0.2", 10, 0, 0), card("c", "10.1.0.3", 25, 0, 0)}, {1})
          .c_str(),
      "cba");
  assert_string_equal(ranked({card("a", "10.1.0.1", 100, 1, 1), card("b", "10.1.0.2", 100, 0, 0)}, {1}).c_str(), "ba");
}

void equal_cards_keep_their_order(void**) {
  const std::string names = "zyxwvutsrqponmlkjihgfedcba";  // more than an unstable sort leaves alone
  std::vector<AllowedAddress> cards;
  for (const char name : names) cards.push_back(card(std::string(1, name).c_str(), "10.1.0.1", 100, name % 2));
  assert_string_equal(ranked(cards).c_str(), names.c_str());
}

void the_nearest_of_the_fastest_is_first(void**) {
  const std::vector cards{card("s", "10.1.0.9", 25, 2),  card("a", "10.1.0.1", 100, 0), card("b", "10.1.0.2", 100, 1),
                          card("c", "10.1.0.3", 100, 1), card("A", "fd00::1", 100, 0),  card("B", "fd00::2", 100, 1)};
  assert_string_equal(ranked(cards).c_str(), "abcABs");
  assert_string_equal(ranked(cards, {0}).c_str(), "abcABs");
  assert_string_equal(ranked(cards, {1}).c_str(), "bacBAs");
  assert_string_equal(ranked(cards, {2}).c_str(), "abcABs");
  assert_string_equal(ranked(cards, {2, 1}).c_str(), "bacBAs");
}

void a_nearer_card_on_another_subnet_does_not_pass(void**) {
  std::vector cards{card("a", "10.1.0.1", 100, 0), card("b", "10.2.0.1", 100, 1), card("c", "10.1.0.2", 100, 1)};
  assert_string_equal(ranked(cards, {1}).c_str(), "cab");
  cards[2].local.interface.prefix_length = 28;
  assert_string_equal(ranked(cards, {1}).c_str(), "abc");
}

// On a host whose nodes have these lists of CPUs.
std::vector<int> near_nodes_among(const std::vector<std::string>& lists) {
  namespace fs = std::filesystem;
  std::string sysfs = fs::temp_directory_path() / "xfer-sysfs-XXXXXX";
  assert_non_null(mkdtemp(sysfs.data()));
  for (size_t node = 0; node < lists.size(); ++node) {
    const fs::path directory = format("%s/devices/system/node/node%zu", sysfs.c_str(), node);
    fs::create_directories(directory);
    std::ofstream(directory / "cpulist") << lists[node] << '\n';
  }
  std::vector<int> nodes = numa_nodes_of_process(sysfs);
  fs::remove_all(sysfs);
  return nodes;
}

void only_a_bound_process_has_near_nodes(void**) {
  const int cpu = sched_getcpu();
  const std::string own = std::to_string(cpu);
  assert_true(near_nodes_among({"8000-8100", "8101," + own}) == std::vector{1});
  assert_true(near_nodes_among({format("0-%d", cpu + 1), "8000", own}) == std::vector({0, 2}));
  assert_true(near_nodes_among({own, own}).empty());
  assert_true(near_nodes_among({own, ""}).empty());
  assert_true(near_nodes_among({}).empty());
}

}  // namespace
}  // namespace xfer

int main() {
  using namespace xfer;
  if (!test::enter_private_network()) return test::kSkipped;
  const CMUnitTest tests[] = {
      cmocka_unit_test(subnets_end_at_any_bit),
      cmocka_unit_test(only_whole_numeric_addresses_parse),
      cmocka_unit_test(interfaces_that_are_down_or_link_local_are_left_out),
      cmocka_unit_test(only_own_addresses_are_local),
      cmocka_unit_test(routes_give_the_source),
      cmocka_unit_test(the_default_route_is_first_and_loopback_last),
      cmocka_unit_test(verbs_alone_needs_a_device),
      cmocka_unit_test(devices_choose_by_interface_subnet_or_address),
      cmocka_unit_test(devices_take_patterns_and_leave_some_out),
      cmocka_unit_test(a_device_that_matches_nothing_is_an_error),
      cmocka_unit_test(speeds_are_lanes_times_their_rate),
      cmocka_unit_test(the_fastest_card_is_first),
      cmocka_unit_test(the_order_of_devices_counts_before_speed_and_nearness),
      cmocka_unit_test(equal_cards_keep_their_order),
      cmocka_unit_test(the_nearest_of_the_fastest_is_first),
      cmocka_unit_test(a_nearer_card_on_another_subnet_does_not_pass),
      cmocka_unit_test(only_a_bound_process_has_near_nodes),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
