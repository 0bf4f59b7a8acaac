// libfabric may clone a nic by itself and close the clone through our ops, so every part comes from malloc.
#include "api/info/nic.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <optional>
#include <string_view>

#include "api/call.hpp"
#include "base/files.hpp"
#include "base/parse.hpp"

namespace xfer {
namespace {

struct DeviceText {
  const char* label;
  char* fi_device_attr::*member;
};
constexpr std::array<DeviceText, 6> kDeviceTexts{{{"name", &fi_device_attr::name},
                                                  {"device_id", &fi_device_attr::device_id},
                                                  {"device_version", &fi_device_attr::device_version},
                                                  {"vendor_id", &fi_device_attr::vendor_id},
                                                  {"driver", &fi_device_attr::driver},
                                                  {"firmware", &fi_device_attr::firmware}}};

template <typename T>
T* zeroed() {
  void* memory = std::calloc(1, sizeof(T));
  if (memory == nullptr) throw std::bad_alloc();
  return static_cast<T*>(memory);
}

char* copy_or_null(const char* text) {
  if (text == nullptr || *text == '\0') return nullptr;
  char* copy = strdup(text);
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

std::string text_line(const char* label, const char* value) {
  return std::string("            ") + label + ": " + (value == nullptr ? "(null)" : value) + "\n";
}

// Laid out like other providers' attributes, for scripts that read fi_info's output.
std::string text_of(const fid_nic& nic) {
  std::string text = "    nic:\n        fi_device_attr:\n";
  for (const auto& [label, member] : kDeviceTexts) text += text_line(label, nic.device_attr->*member);

  const bool on_pci = nic.bus_attr->bus_type == FI_BUS_PCI;
  text += "        fi_bus_attr:\n" + text_line("bus_type", on_pci ? "FI_BUS_PCI" : "FI_BUS_UNKNOWN");
  if (on_pci) {
    const fi_pci_attr& pci = nic.bus_attr->attr.pci;
    text += "            fi_pci_attr:\n";
    text += format("                domain_id: %x\n                bus_id: %x\n", pci.domain_id, pci.bus_id);
    text += format("                device_id: %x\n                function_id: %x\n", pci.device_id, pci.function_id);
  }

  const fi_link_attr& link = *nic.link_attr;
  const char* state = link.state == FI_LINK_UP     ? "FI_LINK_UP"
                      : link.state == FI_LINK_DOWN ? "FI_LINK_DOWN"
                                                   : "FI_LINK_UNKNOWN";
  return text + "        fi_link_attr:\n" + text_line("address", link.address) +
         text_line("mtu", std::to_string(link.mtu).c_str()) + text_line("speed", std::to_string(link.speed).c_str()) +
         text_line("state", state) + text_line("network_type", link.network_type);
}

int close_nic(fid* handle) {
  CloseNic()(reinterpret_cast<fid_nic*>(handle));
  return 0;
}

int control_nic(fid* handle, int command, void* argument) {
  if (command != FI_DUP) return -FI_ENOSYS;
  return guarded([&] {
    require(argument != nullptr, FI_EINVAL, "FI_DUP needs a place for the copy");
    fid_nic*& copy = *static_cast<fid_nic**>(argument);
    copy = nullptr;  // it holds the original, which fi_dupinfo would close after a failure
    copy = copy_nic(*reinterpret_cast<fid_nic*>(handle)).release();
    return 0;
  });
}

// Appends. libfabric passes the room that is left as `size`, but reads it as the whole; only the latter is safe for
// both.
int print_nic(const fid* handle, char* buffer, size_t size) {
  return guarded([&] {
    const size_t used = strnlen(buffer, size);
    std::snprintf(buffer + used, size - used, "%s", text_of(*reinterpret_cast<const fid_nic*>(handle)).c_str());
    return 0;
  });
}

constinit fi_ops nic_ops{sizeof(fi_ops), close_nic, kUnsupported, control_nic, kUnsupported, print_nic, nullptr};

// MPICH reads the three structures without checking for null.
OwnedNic empty_nic() {
  OwnedNic nic(zeroed<fid_nic>());
  nic->fid = {FI_CLASS_NIC, nullptr, &nic_ops};
  nic->device_attr = zeroed<fi_device_attr>();
  nic->bus_attr = zeroed<fi_bus_attr>();
  nic->link_attr = zeroed<fi_link_attr>();
  return nic;
}

std::string first_line(const std::string& path) { return std::string(trimmed(read_start_of(path))); }

std::string resolved(const std::string& path) {
  std::array<char, PATH_MAX> target{};
  return realpath(path.c_str(), target.data()) == nullptr ? "" : target.data();
}

std::string last_part(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// "0000:3b:00.1"
std::optional<fi_pci_attr> parse_pci_address(const std::string& text) {
  if (text.size() != 12 || text[4] != ':' || text[7] != ':' || text[10] != '.') return std::nullopt;
  const auto field = [&](size_t start, size_t length) { return parse_number("0x" + text.substr(start, length)); };
  const auto domain = field(0, 4), bus = field(5, 2), device = field(8, 2), function = field(11, 1);
  if (!domain || !bus || !device || !function) return std::nullopt;
  return fi_pci_attr{static_cast<uint16_t>(*domain), static_cast<uint8_t>(*bus), static_cast<uint8_t>(*device),
                     static_cast<uint8_t>(*function)};
}

// The nearest PCI function at or above a device: a sub-function, for one, has no address of its own.
std::optional<fi_pci_attr> pci_address_of(const std::string& device) {
  for (std::string path = resolved(device); !path.empty(); path.resize(path.rfind('/'))) {
    if (const std::optional<fi_pci_attr> address = parse_pci_address(last_part(path))) return address;
  }
  return std::nullopt;
}

// "100 Gb/sec (4X EDR)" or "2.5 Gb/sec (1X SDR)"
size_t bits_per_second(const std::string& rate) {
  constexpr double kBeyondAnyLink = 1e6;
  double gigabits = 0;
  const char* rest = std::from_chars(rate.data(), rate.data() + rate.size(), gigabits).ptr;
  const bool sound = std::string_view(rest).starts_with(" Gb/sec") && gigabits > 0 && gigabits < kBeyondAnyLink;
  return sound ? static_cast<size_t>(gigabits * 1e9) : 0;
}

OwnedNic describe_nic(const LocalAddress& local, bool with_bus, const std::string& sysfs) {
  const std::string directory = sysfs + "/class/infiniband/" + local.device;
  const PortDetails& details = local.details;
  OwnedNic nic = empty_nic();

  fi_device_attr& device = *nic->device_attr;
  device.name = copy_or_null(local.device.c_str());
  device.device_id = copy_or_null(format("0x%04x", details.part_id).c_str());
  device.device_version = copy_or_null(std::to_string(details.hardware_version).c_str());
  device.vendor_id = copy_or_null(format("0x%04x", details.vendor_id).c_str());
  device.driver = copy_or_null(last_part(resolved(directory + "/device/driver")).c_str());
  device.firmware = copy_or_null(details.firmware.c_str());

  if (const std::optional<fi_pci_attr> pci = with_bus ? pci_address_of(directory + "/device") : std::nullopt) {
    nic->bus_attr->bus_type = FI_BUS_PCI;
    nic->bus_attr->attr.pci = *pci;
  }

  const std::string interface = local.interface.name.substr(0, local.interface.name.find(':'));  // less its alias
  fi_link_attr& link = *nic->link_attr;
  link.address = copy_or_null(first_line(sysfs + "/class/net/" + interface + "/address").c_str());
  link.mtu = details.mtu;
  link.speed = bits_per_second(first_line(directory + "/ports/" + std::to_string(local.port) + "/rate"));
  if (link.speed == 0) link.speed = details.speed;
  link.state = FI_LINK_UP;  // an address has a device only while its port is active
  link.network_type = copy_or_null(details.ethernet ? "Ethernet" : "InfiniBand");
  return nic;
}

}  // namespace

void CloseNic::operator()(fid_nic* nic) const {
  if (nic->device_attr != nullptr) {
    for (const DeviceText& text : kDeviceTexts) std::free(nic->device_attr->*text.member);
  }
  if (nic->link_attr != nullptr) {
    std::free(nic->link_attr->address);
    std::free(nic->link_attr->network_type);
  }
  std::free(nic->device_attr);
  std::free(nic->bus_attr);
  std::free(nic->link_attr);
  std::free(nic);
}

// MPICH takes the first entry of each PCI address and spreads its ranks over those, yet needs names of one size. So a
// NIC shows its address only from its first entry of the leading IP version on.
std::vector<OwnedNic> describe_nics(const std::vector<LocalAddress>& locals, const std::string& sysfs) {
  std::vector<OwnedNic> nics;
  nics.reserve(locals.size());
  for (auto local = locals.begin(); local != locals.end(); ++local) {
    const bool with_bus = std::any_of(locals.begin(), local + 1, [&](const LocalAddress& each) {
      return each.device == local->device &&
             each.interface.address.ip_version == locals[0].interface.address.ip_version;
    });
    nics.push_back(local->device.empty() ? nullptr : describe_nic(*local, with_bus, sysfs));
  }
  return nics;
}

OwnedNic copy_nic(const fid_nic& nic) {
  OwnedNic copy = empty_nic();
  for (const DeviceText& text : kDeviceTexts) {
    copy->device_attr->*text.member = copy_or_null(nic.device_attr->*text.member);
  }
  *copy->bus_attr = *nic.bus_attr;
  const fi_link_attr& link = *nic.link_attr;
  *copy->link_attr = {nullptr, link.mtu, link.speed, link.state, nullptr};
  copy->link_attr->address = copy_or_null(link.address);
  copy->link_attr->network_type = copy_or_null(link.network_type);
  return copy;
}

}  // namespace xfer
