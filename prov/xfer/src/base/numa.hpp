// Which NUMA node something is on. A node of -1 is one that is not known.
#pragma once

#include <string>
#include <vector>

namespace xfer {

int numa_node_of(const void* address);

// `directory` is a device's, in sysfs.
int numa_node_of_device(const std::string& directory);

// The nodes of the CPUs that this process may run on, whichever thread asks. None if that is every node with a CPU.
std::vector<int> numa_nodes_of_process(const std::string& sysfs = "/sys");

}  // namespace xfer
