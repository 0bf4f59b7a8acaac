#include "base/name.hpp"

#include <arpa/inet.h>

#include <cstring>
#include <unordered_set>
#include <vector>

#include "cmocka.hpp"

namespace xfer {
namespace {

sockaddr_in v4(const char* ip, uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  assert_int_equal(inet_pton(AF_INET, ip, &address.sin_addr), 1);
  return address;
}

sockaddr_in6 v6(const char* ip, uint16_t port) {
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  address.sin6_port = htons(port);
  assert_int_equal(inet_pton(AF_INET6, ip, &address.sin6_addr), 1);
  return address;
}

template <typename Address>
Name name_of(const Address& address) {
  return Name::from_sockaddr(&address, sizeof address).value();
}

template <typename Address>
void assert_round_trip(const Address& address, const char* text) {
  // Unaligned, and at the very end of its allocation, where a sanitizer sees any read past it.
  std::vector<char> bytes(sizeof address + 1);
  std::memcpy(&bytes[1], &address, sizeof address);
  const Name name = Name::from_sockaddr(&bytes[1]).value();
  assert_string_equal(name.text().c_str(), text);
  assert_int_equal(name.sockaddr_size(), sizeof address);
  const SocketAddress back = name.to_sockaddr();
  assert_memory_equal(&back, &address, sizeof address);
}

void both_families_survive_a_round_trip(void**) {
  assert_round_trip(v4("10.1.2.3", 258), "10.1.2.3:258");
  assert_round_trip(v6("fd00::1:2", 65535), "[fd00::1:2]:65535");
}

void short_and_foreign_addresses_are_refused(void**) {
  sockaddr_in four = v4("10.1.2.3", 7);
  const sockaddr_in6 six = v6("fd00::1", 7);
  assert_false(Name::from_sockaddr(nullptr).has_value());
  assert_false(Name::from_sockaddr(&four, sizeof four - 1).has_value());
  assert_false(Name::from_sockaddr(&six, sizeof six - 1).has_value());
  for (const sa_family_t family : {AF_UNSPEC, AF_UNIX}) {
    four.sin_family = family;
    assert_false(Name::from_sockaddr(&four, sizeof four).has_value());
  }
}

void padding_scope_and_flow_are_no_part_of_a_name(void**) {
  sockaddr_in four = v4("10.1.2.3", 7);
  std::memset(four.sin_zero, 0xff, sizeof four.sin_zero);
  assert_true(name_of(four) == name_of(v4("10.1.2.3", 7)));
  sockaddr_in6 six = v6("fd00::1", 7);
  six.sin6_scope_id = six.sin6_flowinfo = 3;
  assert_true(name_of(six) == name_of(v6("fd00::1", 7)));
}

void a_complete_name_has_an_address_and_a_port(void**) {
  assert_true(name_of(v4("10.1.2.3", 7)).is_complete());
  assert_true(name_of(v6("::1", 7)).is_complete());
  assert_false(name_of(v4("10.1.2.3", 0)).is_complete());
  assert_false(name_of(v4("0.0.0.0", 7)).is_complete());
  assert_false(name_of(v6("::", 7)).is_complete());
  assert_false((Name{{10, 1, 2, 3}, 7, 5}).is_complete());
}

void loopback_is_told_by_family(void**) {
  assert_true(name_of(v4("127.0.1.1", 7)).is_loopback());
  assert_true(name_of(v6("::1", 7)).is_loopback());
  assert_false(name_of(v4("128.0.0.1", 7)).is_loopback());
  assert_false(name_of(v6("7f00::1", 7)).is_loopback());
}

void names_differ_by_address_port_and_family(void**) {
  const Name name = name_of(v4("10.1.2.3", 7));
  const std::unordered_set<Name, NameHash> names = {name, name.with_port(8).with_port(7), name.with_port(8),
                                                    name_of(v4("10.1.2.4", 7)), name_of(v6("a01:203::", 7))};
  assert_int_equal(names.size(), 4);
}

}  // namespace
}  // namespace xfer

int main() {
  using namespace xfer;
  const CMUnitTest tests[] = {
      cmocka_unit_test(both_families_survive_a_round_trip),
      cmocka_unit_test(short_and_foreign_addresses_are_refused),
      cmocka_unit_test(padding_scope_and_flow_are_no_part_of_a_name),
      cmocka_unit_test(a_complete_name_has_an_address_and_a_port),
      cmocka_unit_test(loopback_is_told_by_family),
      cmocka_unit_test(names_differ_by_address_port_and_family),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
