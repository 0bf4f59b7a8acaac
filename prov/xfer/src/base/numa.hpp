// Which NUMA node something is on. Each answers -1 if that is not known.
#pragma once

#include <string>

namespace xfer {

int numa_node_of(const void* address);

// `directory` is a device's, in sysfs.
int numa_node_of_device(const std::string& directory);

}  // namespace xfer
