#include "base/numa.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.hpp"
#include "base/parse.hpp"

namespace xfer {

int numa_node_of(const void* address) {
  int node = -1;
  return syscall(SYS_get_mempolicy, &node, nullptr, 0, address, MPOL_F_NODE | MPOL_F_ADDR) == 0 ? node : -1;
}

int numa_node_of_device(const std::string& directory) {
  const auto node = parse_number(trimmed(read_start_of(directory + "/device/numa_node")));
  return node ? static_cast<int>(*node) : -1;
}

}  // namespace xfer
