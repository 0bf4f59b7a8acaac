// Interfaces, routes, and the choice of local addresses, in a private network.
#include "base/network.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "link/addresses.hpp"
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

void a_device_that_matches_nothing_is_an_error(void**) {
  for (const char* item :
       {"absent0", "absent0:1", "lan:1", "LAN", "10.1.0.7", "10.4.0.0/16", "10.1.0.0/33", "10.1.0.0/"}) {
    const std::string message = chosen_among({"wan", item});
    assert_true(message.starts_with("FI_XFER_DEVICES: " + xfer::quoted(item) + " matches nothing"));
    assert_true(message.find("10.2.0.5/20 (wan)") != std::string::npos);
  }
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
      cmocka_unit_test(a_device_that_matches_nothing_is_an_error),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
