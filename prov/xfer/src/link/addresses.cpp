#include "link/addresses.hpp"

#include <net/if.h>

#include <algorithm>
#include <tuple>

#include "base/error.hpp"
#include "base/numa.hpp"
#include "base/parse.hpp"
#include "link/verbs/ports.hpp"
#include "link/verbs/trial.hpp"

namespace xfer {
namespace {

struct Candidate {
  Interface interface;
  std::optional<RdmaPort> port;
};

// "10.0.0.0/24", or a single address.
std::optional<Interface> parse_subnet(const std::string& text) {
  const size_t slash = text.find('/');
  const std::optional<Name> address = parse_ip(text.substr(0, slash));
  if (!address) return std::nullopt;
  const uint64_t longest = address->ip_version == 6 ? 128 : 32;
  const std::optional<uint64_t> length = slash == std::string::npos ? longest : parse_number(text.substr(slash + 1));
  if (!length || *length > longest) return std::nullopt;
  return Interface{"", *address, static_cast<unsigned>(*length)};
}

bool names(const std::string& item, const Candidate& candidate) {
  if (matches(item, candidate.interface.name)) return true;
  if (candidate.port && names_port(item, *candidate.port)) return true;
  const std::optional<Interface> subnet = parse_subnet(item);
  return subnet && subnet->subnet_contains(candidate.interface.address);
}

bool is_named_as_link_local(const Name& address, const std::vector<std::string>& items) {
  return std::ranges::any_of(items, [&](const std::string& item) {
    const std::optional<Interface> subnet = parse_subnet(item);
    return subnet && subnet->address.is_link_local() && subnet->subnet_contains(address);
  });
}

std::string inventory(const std::vector<Candidate>& candidates, const std::vector<std::string>& devices) {
  std::string text = devices.empty() ? "no RDMA device" : "RDMA devices";
  for (const std::string& device : devices) text += " " + device;
  text += candidates.empty() ? " and no address" : " and addresses";
  const char* separator = " ";
  for (const auto& [interface, port] : candidates) {
    text += separator + interface.address.ip_text() + "/" + std::to_string(interface.prefix_length);
    text += " (" + interface.name + (port ? ", " + port->device + ":" + std::to_string(port->number) : "") + ")";
    separator = ", ";
  }
  return text;
}

// A device or interface that has no address at present is no mistake: one cable of several may be down.
void check_exists(const std::string& item, const std::vector<Candidate>& candidates,
                  const std::vector<std::string>& devices) {
  if (std::any_of(candidates.begin(), candidates.end(), [&](const Candidate& each) { return names(item, each); }))
    return;
  const std::string device = item.substr(0, item.find(':'));
  const auto is_meant = [&](const std::string& name) { return matches(device, name); };
  const bool has_address =
      std::ranges::any_of(candidates, [&](const Candidate& each) { return each.port && is_meant(each.port->device); });
  if (!has_address && std::ranges::any_of(devices, is_meant)) return;
  if (item == device && if_nametoindex(item.c_str()) != 0) return;  // the kernel would ignore a colon and all after it
  throw Error(FI_EINVAL,
              "FI_XFER_DEVICES: " + quoted(item) + " matches nothing; this host has " + inventory(candidates, devices),
              "name one of those, or unset the variable");
}

std::optional<RdmaPort> port_of(const Interface& interface, const std::vector<std::string>& devices) {
  if (devices.empty() || interface.address.is_loopback()) return std::nullopt;
  if (std::optional<RdmaPort> port = rdma_port_behind(interface)) return port;
  const std::optional<RdmaPort> port = rdma_port_in_sysfs(interface.name);
  return port && std::ranges::count(devices, port->device) != 0 ? port : std::nullopt;
}

// The lowest is the best.
auto rank_of(const AllowedAddress& allowed) {
  const LocalAddress& local = allowed.local;
  const Name& address = local.interface.address;
  const bool no_device = local.device.empty();
  return std::tuple(no_device && !allowed.is_named_for_tcp, address.is_loopback(), allowed.item,
                    address.is_link_local(), no_device, UINT64_MAX - local.details.speed,
                    no_device && !allowed.on_default_route, address.ip_version);
}

bool share_subnet(const Interface& one, const Interface& other) {
  return one.prefix_length == other.prefix_length && one.subnet_contains(other.address);
}

}  // namespace

bool names_port(const std::string& item, const RdmaPort& port) {
  return matches(item, port.device) || matches(item, port.device + ":" + std::to_string(port.number));
}

std::vector<LocalAddress> best_first(std::vector<AllowedAddress> allowed, const std::vector<int>& near_nodes) {
  std::ranges::stable_sort(allowed, {}, rank_of);
  for (auto first = allowed.begin(); first != allowed.end();) {
    const auto end = std::ranges::upper_bound(first, allowed.end(), rank_of(*first), {}, rank_of);
    // Ranks on different NUMA nodes must reach each other, and rails on different subnets may not be joined.
    const auto nearest = std::find_if(first, end, [&](const AllowedAddress& each) {
      return std::ranges::count(near_nodes, each.local.details.numa_node) != 0 &&
             share_subnet(first->local.interface, each.local.interface);
    });
    if (nearest != end) std::rotate(first, nearest, nearest + 1);
    first = end;
  }
  std::vector<LocalAddress> addresses;
  addresses.reserve(allowed.size());
  for (AllowedAddress& each : allowed) addresses.push_back(std::move(each.local));
  return addresses;
}

std::vector<LocalAddress> local_addresses(const Settings& settings, bool with_link_local) {
  const std::vector<std::string>& items = settings.devices;
  const std::vector<std::string> devices =
      settings.use_verbs || settings.restricts_devices() ? rdma_device_names() : std::vector<std::string>{};
  std::vector<Candidate> candidates;
  for (const Interface& interface : list_interfaces(true)) {
    if (!interface.address.is_link_local() || with_link_local || is_named_as_link_local(interface.address, items))
      candidates.push_back({interface, port_of(interface, devices)});
  }
  for (const std::string& item : items) check_exists(item, candidates, devices);
  const auto item_of = [&](const Candidate& candidate) -> size_t {
    return std::ranges::find_if(items, [&](const std::string& each) { return names(each, candidate); }) - items.begin();
  };
  if (!items.empty()) std::erase_if(candidates, [&](const Candidate& each) { return item_of(each) == items.size(); });
  for (const std::string& item : settings.excluded_devices)
    std::erase_if(candidates, [&](const Candidate& each) { return names(item, each); });

  std::set<std::string> wanted;
  for (const Candidate& candidate : candidates) {
    if (settings.use_verbs && candidate.port) wanted.insert(candidate.port->device);
  }
  const std::set<std::string> unfit = verbs::unfit_among(wanted);

  const std::string route_v4 = default_route_interface(4);
  const std::string route_v6 = default_route_interface(6);
  std::vector<AllowedAddress> allowed;
  for (const Candidate& candidate : candidates) {
    LocalAddress local{candidate.interface, "", 0};
    if (settings.use_verbs && candidate.port && candidate.port->active && !unfit.contains(candidate.port->device)) {
      local.device = candidate.port->device;
      local.port = candidate.port->number;
      local.details = candidate.port->details;
    }
    if (local.device.empty() && settings.needs_rail()) continue;
    // VLANs share their parent's link-local address, and a name could not tell them apart.
    const auto has_its_address = [&](const AllowedAddress& each) {
      return each.local.interface.address == local.interface.address;
    };
    if (local.interface.address.is_link_local() && std::ranges::any_of(allowed, has_its_address)) continue;
    const std::string& route = candidate.interface.address.ip_version == 6 ? route_v6 : route_v4;
    allowed.push_back(
        {local, item_of(candidate), candidate.interface.name == route, settings.use_tcp && !items.empty()});
  }
  return best_first(std::move(allowed), devices.size() > 1 ? numa_nodes_of_process() : std::vector<int>{});
}

}  // namespace xfer
