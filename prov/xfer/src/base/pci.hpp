// Where a device is on the PCI bus, and how near it is to another.
#pragma once

#include <string>

namespace xfer {

struct PciPlace {
  // `directory` is a PCI device's, in sysfs, or a link to it. The place is empty if there is none.
  static PciPlace of(const std::string& directory);

  // Greater for each bridge that the two share, and among equals for the same NUMA node. 0 if nothing is known.
  [[nodiscard]] unsigned nearness_to(const PciPlace& other) const;

  std::string path;
  int numa_node = -1;
};

}  // namespace xfer
