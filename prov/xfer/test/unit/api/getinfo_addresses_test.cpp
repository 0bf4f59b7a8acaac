// The addresses and names that fi_getinfo gives, in a private network.
#include "base/network.hpp"
#include "unit/private_network.hpp"

#include "unit/api/getinfo_query.hpp"

namespace xfer::test {
namespace {

Info rdm_hints() {
  Info hints = named_hints();
  hints->ep_attr->type = FI_EP_RDM;
  return hints;
}

std::string address_text(const void* address, size_t size) {
  const Name name = Name::from_sockaddr(address, size).value();
  assert_int_equal(size, name.sockaddr_size());
  return name.text();
}

// `expected` lists each entry as "source" or "source>destination".
void assert_gives(const Query& query, const char* expected) {
  const Info list = granted(query);
  std::string text;
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    text += (text.empty() ? "" : " ") + address_text(entry->src_addr, entry->src_addrlen);
    if (entry->dest_addr != nullptr) text += ">" + address_text(entry->dest_addr, entry->dest_addrlen);
    const uint32_t exact = entry->src_addrlen == sizeof(sockaddr_in) ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    assert_int_equal(entry->addr_format, query.hints->addr_format == FI_SOCKADDR ? uint32_t{FI_SOCKADDR} : exact);
  }
  assert_string_equal(text.c_str(), expected);
}

void set_address(void*& address, size_t& size, const char* ip, uint16_t port) {
  const Name name = parse_ip(ip).value().with_port(port);
  const SocketAddress bytes = name.to_sockaddr();
  size = name.sockaddr_size();
  std::free(address);
  address = std::memcpy(std::malloc(size), &bytes, size);
}

void each_address_has_an_entry_in_its_format(void**) {
  const Info hints = rdm_hints();
  for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR}) {
    hints->addr_format = format;
    assert_gives({hints.get()}, "10.2.0.5:0 [fd00:2::5]:0 10.1.0.5:0 10.1.0.6:0 [fd00:1::5]:0 127.0.0.1:0 [::1]:0");
  }
  hints->addr_format = FI_SOCKADDR_IN6;
  assert_gives({hints.get()}, "[fd00:2::5]:0 [fd00:1::5]:0 [::1]:0");
  const Variable devices("FI_XFER_DEVICES", "twin");
  assert_refused({hints.get()}, {"addr_format", "FI_SOCKADDR_IN6", "offers FI_SOCKADDR_IN"});
}

void connected_entries_repeat_the_addresses(void**) {
  const Info hints = named_hints();
  hints->caps = FI_TAGGED;
  assert_gives({hints.get(), "10.1.0.77", "7"},
               "10.1.0.5:0>10.1.0.77:7 10.1.0.6:0>10.1.0.77:7 10.1.0.5:0>10.1.0.77:7 10.1.0.6:0>10.1.0.77:7");
  hints->ep_attr->type = FI_EP_MSG;
  assert_gives({hints.get(), "10.1.0.6", "7", FI_SOURCE}, "10.1.0.6:7");
}

void the_fabric_is_the_subnet_and_the_domain_the_interface(void**) {
  const Info hints = rdm_hints();
  hints->fabric_attr->name = strdup("10.1.0.0/24");
  assert_gives({hints.get()}, "10.1.0.5:0 10.1.0.6:0");
  hints->domain_attr->name = strdup("twin");
  assert_gives({hints.get()}, "10.1.0.6:0");
  const Info info = granted({hints.get()});
  assert_string_equal(info->fabric_attr->name, "10.1.0.0/24");
  assert_string_equal(info->domain_attr->name, "twin");
  hints->fabric_attr->name[3] = '7';
  assert_refused({hints.get()}, {"fabric_attr.name", "10.7.0.0/24", "offers 10.1.0.0/24"});
  hints->domain_attr->name[1] = '\n';
  assert_refused({hints.get()}, {"domain_attr.name", R"("t\x0ain")", "offers wan, lan, twin, lo"});
}

void a_source_is_never_a_wildcard(void**) {
  const Info hints = rdm_hints();
  const Variable devices("FI_XFER_DEVICES", "wan");
  assert_gives({hints.get(), nullptr, "7", FI_SOURCE}, "10.2.0.5:7 [fd00:2::5]:7");
  assert_gives({hints.get(), "0.0.0.0", "7", FI_SOURCE}, "10.2.0.5:7");
  assert_gives({hints.get(), "::", nullptr, FI_SOURCE}, "[fd00:2::5]:0");
  assert_gives({hints.get(), "", "", FI_SOURCE}, "10.2.0.5:0 [fd00:2::5]:0");
  // ofi_rxm is asked before xfer, and clears the port of a wildcard in the caller's hints.
  std::free(std::exchange(hints->fabric_attr->prov_name, strdup("xfer;^ofi_rxm")));
  set_address(hints->src_addr, hints->src_addrlen, "0.0.0.0", 9);
  assert_gives({hints.get()}, "10.2.0.5:9");
}

void a_source_must_be_local(void**) {
  const Info hints = rdm_hints();
  assert_gives({hints.get(), "10.1.0.6", "65535", FI_SOURCE}, "10.1.0.6:65535");
  assert_gives({hints.get(), "127.0.1.1", nullptr, FI_SOURCE}, "127.0.1.1:0");
  assert_gives({hints.get(), " [fd00:1::5] ", "7\r", FI_SOURCE}, "[fd00:1::5]:7");
  assert_refused({hints.get(), "10.1.0.7", "7", FI_SOURCE}, {"node", "10.1.0.7", "offers 10.2.0.5"});
  set_address(hints->src_addr, hints->src_addrlen, "10.3.0.5", 9);
  assert_refused({hints.get()}, {"src_addr", "10.3.0.5:9", "offers 10.2.0.5"});
}

void a_destination_picks_the_sources_that_reach_it(void**) {
  const Info hints = rdm_hints();
  assert_gives({hints.get(), "10.1.0.77", "7"}, "10.1.0.5:0>10.1.0.77:7 10.1.0.6:0>10.1.0.77:7");
  assert_gives({hints.get(), "10.8.0.1", "7"}, "10.2.0.5:0>10.8.0.1:7");
  assert_gives({hints.get(), "fd00:1::77", "7"}, "[fd00:1::5]:0>[fd00:1::77]:7");
  assert_refused({hints.get(), "10.9.0.1", "7"}, {"node", "10.9.0.1", "no route"});
  assert_refused({hints.get(), "0.0.0.0", "7"}, {"node", "0.0.0.0", "no route"});
  hints->addr_format = FI_SOCKADDR_IN;
  assert_gives({hints.get(), "localhost", "7"}, "127.0.0.1:0>127.0.0.1:7");
  assert_gives({hints.get(), nullptr, "7"}, "127.0.0.1:0>127.0.0.1:7");
  assert_refused({hints.get(), "fd00:1::77", "7"}, {"node", "fd00:1::77", "no route"});
}

void a_source_that_the_user_chose_is_kept(void**) {
  const Info hints = rdm_hints();
  const Variable devices("FI_XFER_DEVICES", "twin");
  assert_gives({hints.get(), "10.8.0.1", "7"}, "10.1.0.6:0>10.8.0.1:7");
  assert_gives({hints.get(), "127.0.0.1", "7"}, "10.1.0.6:0>127.0.0.1:7");
  const Variable loopback("FI_XFER_DEVICES", "lo");
  assert_refused({hints.get(), "10.8.0.1", "7"}, {"node", "10.8.0.1", "offers 127.0.0.1", "no route"});
}

void node_and_service_replace_one_hinted_address(void**) {
  const Info hints = rdm_hints();
  set_address(hints->src_addr, hints->src_addrlen, "10.1.0.6", 1);
  set_address(hints->dest_addr, hints->dest_addrlen, "10.1.0.77", 2);
  assert_gives({hints.get()}, "10.1.0.6:1>10.1.0.77:2");
  assert_gives({hints.get(), "10.1.0.5", "3", FI_SOURCE}, "10.1.0.5:3>10.1.0.77:2");
  assert_gives({hints.get(), "10.1.0.88", "3"}, "10.1.0.6:1>10.1.0.88:3");
  hints->dest_addrlen = 4;
  assert_refused({hints.get()}, {"dest_addr", "4 bytes", "sockaddr_in"});
}

void a_node_may_be_an_address_string(void**) {
  const Info hints = rdm_hints();
  assert_gives({hints.get(), "fi_sockaddr_in://10.8.0.1:7"}, "10.2.0.5:0>10.8.0.1:7");
  assert_gives({hints.get(), "fi_sockaddr_in6://[fd00:1::5]:7", nullptr, FI_SOURCE}, "[fd00:1::5]:7");
  assert_gives({hints.get(), "fi_sockaddr://[::1]", nullptr, FI_SOURCE}, "[::1]:0");
  assert_refused({hints.get(), "fi_sockaddr_in://10.8.0.1:7", "8"}, {"service", "takes none"});
  assert_refused({hints.get(), "fi_shm://1"}, {"node", "fi_shm://1", "fi_sockaddr_in://"});
}

void addresses_may_be_text(void**) {
  const Info hints = rdm_hints();
  hints->addr_format = FI_ADDR_STR;
  const Info first = granted({hints.get(), "fd00:1::77", "7"});
  for (const Info& info : {granted({first.get()}), granted({hints.get(), static_cast<char*>(first->dest_addr)})}) {
    assert_int_equal(info->addr_format, FI_ADDR_STR);
    assert_string_equal(static_cast<char*>(info->src_addr), "fi_sockaddr_in6://[fd00:1::5]:0");
    assert_string_equal(static_cast<char*>(info->dest_addr), "fi_sockaddr_in6://[fd00:1::77]:7");
    assert_int_equal(info->dest_addrlen, std::strlen(static_cast<char*>(info->dest_addr)) + 1);
  }
}

void link_local_addresses_come_only_on_request(void**) {
  const Info hints = rdm_hints();
  for (const char* node : {"fe80::5", "FE80::5%lan", "[fe80::5%lan]"})
    assert_gives({hints.get(), node, "7", FI_SOURCE}, "[fe80::5]:7");
  assert_refused({hints.get(), "fe80::5%wan", "7", FI_SOURCE}, {"node", "fe80::5%wan"});
  assert_gives({hints.get(), "fe80::77%lan", "7"}, "[fe80::5]:0>[fe80::77]:7");
  assert_refused({hints.get(), "fe80::77", "7"}, {"node", "fe80::77", "add the interface, as in %"});
  set_address(hints->src_addr, hints->src_addrlen, "fe80::5", 1);
  assert_gives({hints.get(), "fe80::77", "7"}, "[fe80::5]:1>[fe80::77]:7");
  const Variable devices("FI_XFER_DEVICES", "fe80::/10,^wan,twin,off");
  assert_gives({rdm_hints().get()}, "[fe80::5]:0");
}

void bad_nodes_and_services_are_named(void**) {
  const Info hints = rdm_hints();
  assert_refused({hints.get(), "localhost", "7", FI_NUMERICHOST}, {"node", "localhost", "does not resolve"});
  for (const char* service : {"65536", "-1", "99999999999999999999999", "7x"}) {
    assert_refused({hints.get(), "127.0.0.1", service}, {"service", service});
  }
}

}  // namespace
}  // namespace xfer::test

int main() {
  using namespace xfer::test;
  if (!enter_private_network()) return kSkipped;
  start_libfabric("warn");
  const auto clear = clear_fabric_variables;
  const CMUnitTest tests[] = {
      cmocka_unit_test_setup(each_address_has_an_entry_in_its_format, clear),
      cmocka_unit_test_setup(connected_entries_repeat_the_addresses, clear),
      cmocka_unit_test_setup(the_fabric_is_the_subnet_and_the_domain_the_interface, clear),
      cmocka_unit_test_setup(a_source_is_never_a_wildcard, clear),
      cmocka_unit_test_setup(a_source_must_be_local, clear),
      cmocka_unit_test_setup(a_destination_picks_the_sources_that_reach_it, clear),
      cmocka_unit_test_setup(a_source_that_the_user_chose_is_kept, clear),
      cmocka_unit_test_setup(node_and_service_replace_one_hinted_address, clear),
      cmocka_unit_test_setup(a_node_may_be_an_address_string, clear),
      cmocka_unit_test_setup(addresses_may_be_text, clear),
      cmocka_unit_test_setup(link_local_addresses_come_only_on_request, clear),
      cmocka_unit_test_setup(bad_nodes_and_services_are_named, clear),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
