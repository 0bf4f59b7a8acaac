// Two hosts whose networks are routed by source, or change while endpoints run. Both hosts run each case.
#include <utility>

#include "fixture/extension.hpp"
#include "fixture/host.hpp"
#include "fixture/process.hpp"
#include "fixture/stream.hpp"
#include "fixture/strict.hpp"

namespace scenarios {
namespace {

using std::to_string;

void stream_until_lanes_carry(Station& station, Stream& stream) {
  const uint64_t before = station.counts().lane_bytes;
  for (Deadline deadline("a second rail"); !station.both(station.counts().lane_bytes > before); deadline.pause())
    stream.run_windows(1);
}

// Host H has the subnet 10.8R.H.0/24 on rail R. Only a table that is chosen by that source leads to the other host's.
void route_by_source(const std::string& verb) {
  for (const std::string rail : {"0", "1"}) {
    const std::string own = "10.8" + rail + "." + to_string(this_host()) + ".1";
    const std::string other = "10.8" + rail + "." + to_string(1 - this_host()) + ".0/24";
    const std::string gateway = "10.77." + rail + "." + to_string(2 - this_host());
    std::string command = "ip route " + verb;
    command.append(" ").append(other).append(" via ").append(gateway).append(" table 10").append(rail);
    command.append("; ip rule ").append(verb).append(" from ").append(own).append(" table 10").append(rail);
    command.append("; ip address ").append(verb).append(" ").append(own).append("/24 dev rail").append(rail);
    change_network(command);
  }
}

SCENARIO(networks_routed_by_source_use_both_rails, kTwoHosts | kNeedsRoot) {
  wait_for_late_peers();
  Station witness("47141");
  route_by_source("add");
  witness.barrier();
  {
    // As a client asks: with the server's address and no source.
    const std::string server = "10.81." + to_string(1 - this_host()) + ".1";
    fi_info* hints = fi_dupinfo(witness.info);
    free(std::exchange(hints->src_addr, nullptr));
    free(std::exchange(hints->domain_attr->name, nullptr));
    free(std::exchange(hints->fabric_attr->name, nullptr));
    fi_info* info = nullptr;
    CHECK_OK(fi_getinfo(FI_VERSION(1, 17), server.c_str(), "47142", 0, hints, &info));
    CHECK_EQ(ntohl(static_cast<Address*>(info->src_addr)->v4.sin_addr.s_addr), 0x0a510001 + (this_host() << 8));
    fi_freeinfo(info);
    fi_freeinfo(hints);

    set("DEVICES", "10.80.0.0/15");
    Options options = kOneSidedOptions;
    const std::string own = "10.80." + to_string(this_host()) + ".1";
    options.host = own.c_str();
    Station station("47142", options, ("10.80." + to_string(1 - this_host()) + ".1").c_str());
    Stream stream(station);
    stream_until_lanes_carry(station, stream);
    stream.check_whole();
  }
  witness.barrier();
  route_by_source("del");
}

SCENARIO(networks_gain_a_port_that_comes_up_later, kTwoHosts | kNeedsRoot) {
  wait_for_late_peers();
  if (this_host() == 0) change_network("ip link set rail1 down");
  Station station("47143", kOneSidedOptions);
  Stream stream(station);
  stream.run_windows(2);
  CHECK_EQ(station.counts().lanes_opened, 0);
  station.barrier();
  if (this_host() == 0) change_network("ip link set rail1 up");
  stream_until_lanes_carry(station, stream);
  stream.check_whole();
}

SCENARIO(networks_give_an_endpoint_its_first_rail, kTwoHosts | kNeedsRoot) {
  wait_for_late_peers();
  for (const int rail : {0, 1})
    CHECK_OK(strict().fail_call(device_of(rail).c_str(), "ibv_alloc_pd", EIO, STRICT_VERBS_FOREVER));
  Station station("47145", kOneSidedOptions);
  CHECK(rails_of(station).empty());
  strict().clear_faults();
  change_network("ip address add 10.82.0.1/32 dev lo; ip address del 10.82.0.1/32 dev lo");
  POLL_UNTIL(rails_of(station).size() == 2);
  Stream stream(station);
  stream_until_lanes_carry(station, stream);
  stream.check_whole();
}

// A software device cannot be removed from under a process, so it goes before the endpoint is opened.
SCENARIO(networks_gain_a_device_that_returns, kTwoHosts | kNeedsRoot | kDevicesChange) {
  wait_for_late_peers();
  if (this_host() == 0) change_network("rdma link del " + device_of(1));
  Station station("47144", kOneSidedOptions);
  Stream stream(station);
  stream.run_windows(1);
  if (this_host() == 0) add_device(1);
  stream_until_lanes_carry(station, stream);
  stream.check_whole();
}

}  // namespace
}  // namespace scenarios
