// Names as text, and link-local ones.
#include <algorithm>

#include <cstring>

#include "fixture/connection.hpp"
#include "fixture/log.hpp"
#include "fixture/stream.hpp"

namespace scenarios {
namespace {

std::string text_name_of(fid& object) {
  size_t size = 0;
  CHECK_EQ(fi_getname(&object, nullptr, &size), -FI_ETOOSMALL);
  std::string text(size, 'x');
  CHECK_OK(fi_getname(&object, text.data(), &size));
  CHECK_EQ(std::strlen(text.c_str()) + 1, size);
  text.pop_back();
  return text;
}

SCENARIO(names_as_text_are_given_and_taken_in_both_layouts, kAnyLink) {
  const Options options{.caps = kMessageCaps | FI_SOURCE_ERR, .addr_format = FI_ADDR_STR};
  Node a(options);
  Node b(options);
  CHECK_EQ(a.info->addr_format, FI_ADDR_STR);
  const std::string name_a = text_name_of(a.ep->fid);
  const std::string name_b = text_name_of(b.ep->fid);
  CHECK(name_a.starts_with("fi_sockaddr_in"));

  const std::array<const char*, 5> pointers{name_b.c_str(), "fi_shm://7", "10.0.0.1:7", nullptr,
                                            "fi_sockaddr_in://10.0.0.1"};
  std::array<fi_addr_t, 5> given{};
  CHECK_EQ(fi_av_insert(a.av, pointers.data(), pointers.size(), given.data(), 0, nullptr), 1);
  CHECK_EQ(std::ranges::count(given, FI_ADDR_NOTAVAIL), 4);
  CHECK_EQ(fi_av_insert(a.av, "not an address", 1, &given[1], 0, nullptr), 0);
  std::array<char, 80> text{};
  size_t size = text.size();
  CHECK_OK(fi_av_lookup(a.av, given[0], text.data(), &size));
  CHECK(text.data() == name_b && size == name_b.size() + 1);

  Buffer target(kSmall);
  b.post(target, 1);
  a.send_and_wait(kSmall, given[0], 1);
  CHECK(static_cast<const char*>(b.failed(target.data(), FI_EADDRNOTAVAIL).err_data) == name_a);

  const std::string packed = name_b + std::string(3, '\0') + name_a;
  CHECK_EQ(fi_av_insert(b.av, packed.c_str(), 2, given.data(), 0, nullptr), 2);
  transfer(b, given[1], a, kLarge, 2);
}

SCENARIO(names_as_text_make_a_connection, kAnyLink) {
  const Options options{.type = FI_EP_MSG, .addr_format = FI_ADDR_STR};
  fi_info* info = find_info(options);
  Node caller(options);
  fid_pep* listener = nullptr;
  fid_eq* events = open_event_queue(caller.fabric, FI_WAIT_NONE);
  CHECK_OK(fi_passive_ep(caller.fabric, info, &listener, nullptr));
  CHECK_OK(fi_pep_bind(listener, &events->fid, 0));
  CHECK_OK(fi_listen(listener));
  const std::string name = text_name_of(listener->fid);
  CHECK_OK(fi_connect(caller.ep, name.c_str(), nullptr, 0));
  const Event request = next_event(events, FI_CONNREQ);
  CHECK(static_cast<const char*>(request.info->dest_addr) == text_name_of(caller.ep->fid));
  {
    Node taker(options, caller.fabric, request.info);
    establish(caller, taker);
    std::array<char, 80> peer{};
    size_t size = peer.size();
    CHECK_OK(fi_getpeer(caller.ep, peer.data(), &size));
    CHECK(peer.data() == name);
    transfer(caller, kConnectedPeer, taker, kLarge, 1);
  }
  CHECK_OK(fi_close(&listener->fid));
  CHECK_OK(fi_close(&events->fid));
  fi_freeinfo(info);
}

// On the second rail, so that the kernel's first choice of interface would be wrong.
SCENARIO(hosts_meet_at_link_local_addresses, kTwoHosts | kAlsoOnTcp | kNeedsRoot) {
  wait_for_late_peers();
  const auto address_of = [](int host) { return "fe80::77:" + std::to_string(host + 1); };
  Station witness("47163");
  change_network("ip address add " + address_of(this_host()) + "/64 dev rail1 nodad");
  const std::string own = address_of(this_host()) + "%rail1";
  poll_for(500);  // Soft-RoCE takes the address up in the background
  witness.barrier();
  {
    Station station("47162", {.caps = kOneSidedCaps, .addr_format = FI_SOCKADDR_IN6, .host = own.c_str()},
                    address_of(1 - this_host()).c_str());
    CHECK_EQ(station.name().v6.sin6_addr.s6_addr[0], 0xfe);
    Stream stream(station);
    stream.run_windows(2);
    stream.check_whole();
  }
  witness.barrier();
  change_network("ip address del " + address_of(this_host()) + "/64 dev rail1");
}

}  // namespace
}  // namespace scenarios
