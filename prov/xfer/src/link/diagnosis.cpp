#include "link/diagnosis.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/parse.hpp"
#include "link/verbs/trial.hpp"

namespace xfer {
namespace {

// So that a line of the log has room for the remedy, on a host with many cards.
constexpr size_t kLongestCauses = 400;

bool is_named(const SurveyedPort& port, const Settings& settings) {
  return std::any_of(settings.devices.begin(), settings.devices.end(),
                     [&](const std::string& item) { return matches(item, port.interface) || names_port(item, port); });
}

}  // namespace

std::optional<Error> obstacle_of(const SurveyedPort& port, std::span<const LocalAddress> usable,
                                 const Settings& settings) {
  const auto is_its = [&](const LocalAddress& local) {
    return local.device == port.device && local.port == port.number;
  };
  if (std::any_of(usable.begin(), usable.end(), is_its)) return std::nullopt;
  // First, since no cable or address would help such a device.
  if (auto failure = verbs::why_unfit(port.device, settings.devices.empty() || is_named(port, settings)))
    return failure;
  if (port.number == 0) {
    return Error(FI_ENODEV, port.device + " cannot be opened: " + port.state,
                 "let this user read and write /dev/infiniband/*, and raise ulimit -l");
  }
  const std::string name = format("%s port %u", port.device.c_str(), port.number);
  if (!port.active) {
    const bool lacks_manager = !port.details.ethernet && port.state != "down";
    return Error(FI_ENETDOWN, name + " is " + port.state,
                 lacks_manager ? "start a subnet manager, such as opensm"
                               : "check its cable and switch port, and bring its interface up with ip link set");
  }
  if (port.interface.empty()) {
    return Error(FI_EADDRNOTAVAIL, name + " has no network interface here, and so no IP address",
                 port.details.ethernet ? "run in the network namespace that has the port's interface"
                                       : "load ib_ipoib, and give the IPoIB interface an address");
  }
  const std::vector<Interface> interfaces = list_interfaces();
  if (std::none_of(interfaces.begin(), interfaces.end(),
                   [&](const Interface& each) { return each.name == port.interface; })) {
    return Error(FI_EADDRNOTAVAIL, name + " has no IP address on its interface " + port.interface,
                 "give the interface one with ip address add, and bring it up");
  }
  if (settings.restricts_devices())
    return Error(FI_ENODATA, "FI_XFER_DEVICES leaves out " + name, "add it there, or unset the variable");
  // Where verbs commands go by write(), a child can do nothing with a device that librdmacm has opened in its parent.
  if (fork_generation() != 0 && access("/dev/infiniband/rdma_cm", R_OK | W_OK) == 0) {
    return Error(FI_ENODEV, "this process is a fork, and this kernel does not let it use " + name,
                 "fork before the first call of libfabric, or call exec in the child");
  }
  return Error(FI_ENODEV, "rdma_cm does not lead from an address of " + port.interface + " to " + name,
               "load the kernel module rdma_ucm, and let this user read and write /dev/infiniband/rdma_cm");
}

Error why_no_device() {
  const std::vector<std::string> known = list_directory("/sys/class/infiniband");
  if (known.empty()) {
    return {FI_ENODEV, "this host has no RDMA device",
            "load the NIC's kernel driver, or make a Soft-RoCE device with rdma link add"};
  }
  const std::string cause = "the kernel has the RDMA device " + known.front() + ", but ";
  if (access("/dev/infiniband", F_OK) != 0) {
    return {FI_ENODEV, cause + "there is no /dev/infiniband",
            "load the kernel module ib_uverbs, or pass that directory into the container"};
  }
  return {FI_ENODEV, cause + "libibverbs has no driver for it",
          "install rdma-core's drivers (Debian: ibverbs-providers)"};
}

Error why_no_rdma(const Settings& settings) {
  if (!settings.use_verbs) return {FI_ENODEV, "FI_XFER_LINKS leaves out verbs", "unset FI_XFER_LINKS"};
  // The ports that the user has chosen tell more than those that are left out.
  std::vector<SurveyedPort> ports = survey_ports();
  const auto is_unnamed = [&](const SurveyedPort& port) { return !is_named(port, settings); };
  if (!std::all_of(ports.begin(), ports.end(), is_unnamed)) std::erase_if(ports, is_unnamed);
  std::vector<Error> obstacles;
  for (const SurveyedPort& port : ports) {
    const std::optional<Error> obstacle = obstacle_of(port, {}, settings);
    // The ports of a device that is passed over all have the same.
    if (obstacle && (obstacles.empty() || obstacles.back().explanation() != obstacle->explanation()))
      obstacles.push_back(*obstacle);
  }
  if (obstacles.empty()) return why_no_device();
  std::stable_partition(obstacles.begin(), obstacles.end(),
                        [](const Error& each) { return each.code() != FI_ENODATA; });
  std::string causes;
  for (size_t shown = 0; shown < obstacles.size(); ++shown) {
    if (causes.size() > kLongestCauses) {
      causes += format(", and xfer-info lists %zu more", obstacles.size() - shown);
      break;
    }
    causes += format("%s%s", shown == 0 ? "" : ", and ", obstacles[shown].what());
  }
  return {obstacles.front().code(), causes, obstacles.front().remedy()};
}

Error why_no_verbs(const Settings& settings) {
  const Error cause = why_no_rdma(settings);
  return {FI_ENODEV, format("FI_XFER_LINKS allows only verbs, but %s", cause.what()), cause.remedy()};
}

}  // namespace xfer
