#include "link/addresses.hpp"

#include <net/if.h>

#include <algorithm>
#include <tuple>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "link/verbs/ports.hpp"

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
  if (item == candidate.interface.name) return true;
  if (candidate.port && names_port(item, *candidate.port)) return true;
  const std::optional<Interface> subnet = parse_subnet(item);
  return subnet && subnet->subnet_contains(candidate.interface.address);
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
  const bool has_address = std::any_of(candidates.begin(), candidates.end(),
                                       [&](const Candidate& each) { return each.port && each.port->device == device; });
  if (!has_address && std::find(devices.begin(), devices.end(), device) != devices.end()) return;
  if (item == device && if_nametoindex(item.c_str()) != 0) return;  // the kernel would ignore a colon and all after it
  throw Error(FI_EINVAL,
              "FI_XFER_DEVICES: " + quoted(item) + " matches nothing; this host has " + inventory(candidates, devices),
              "name one of those, or unset the variable");
}

}  // namespace

bool names_port(const std::string& item, const RdmaPort& port) {
  return item == port.device || item == port.device + ":" + std::to_string(port.number);
}

std::vector<LocalAddress> local_addresses(const Settings& settings) {
  const std::vector<std::string>& items = settings.devices;
  const std::vector<std::string> devices =
      settings.use_verbs || !items.empty() ? rdma_device_names() : std::vector<std::string>{};
  std::vector<Candidate> candidates;
  for (const Interface& interface : list_interfaces()) {
    candidates.push_back({interface, devices.empty() ? std::nullopt : rdma_port_behind(interface.address)});
  }
  for (const std::string& item : items) check_exists(item, candidates, devices);

  const std::string route_v4 = default_route_interface(4);
  const std::string route_v6 = default_route_interface(6);
  using Rank = std::tuple<bool, bool, ptrdiff_t, bool, uint16_t>;
  std::vector<std::pair<Rank, LocalAddress>> ranked;
  for (const Candidate& candidate : candidates) {
    const auto item =
        std::find_if(items.begin(), items.end(), [&](const std::string& each) { return names(each, candidate); });
    if (!items.empty() && item == items.end()) continue;
    LocalAddress local{candidate.interface, "", 0};
    if (settings.use_verbs && candidate.port && candidate.port->active) {
      local.device = candidate.port->device;
      local.port = candidate.port->number;
      local.details = candidate.port->details;
    }
    const bool no_device = local.device.empty();
    if (no_device && !settings.use_shm) continue;
    const Name& address = candidate.interface.address;
    const bool off_default_route = candidate.interface.name != (address.ip_version == 6 ? route_v6 : route_v4);
    ranked.emplace_back(Rank{no_device, address.is_loopback(), item - items.begin(), no_device && off_default_route,
                             address.ip_version},
                        local);
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& one, const auto& other) { return one.first < other.first; });

  std::vector<LocalAddress> addresses;
  addresses.reserve(ranked.size());
  for (auto& [rank, local] : ranked) addresses.push_back(std::move(local));
  return addresses;
}

}  // namespace xfer
