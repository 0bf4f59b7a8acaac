#include "base/numa.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/parse.hpp"

namespace xfer {
namespace {

constexpr size_t kMostCpus = 8192;  // the kernel's own limit
using Cpus = std::array<cpu_set_t, kMostCpus / CPU_SETSIZE>;

// `range` is "3" or "0-7".
bool has_any(const Cpus& cpus, const std::string& range) {
  const auto first = parse_number(range.substr(0, range.find('-')));
  const auto last = parse_number(range.substr(range.find('-') + 1));
  if (!first || !last) return false;
  for (size_t cpu = *first; cpu <= *last && cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof cpus, cpus.data())) return true;
  }
  return false;
}

}  // namespace

int numa_node_of(const void* address) {
  int node = -1;
  return syscall(SYS_get_mempolicy, &node, nullptr, 0, address, MPOL_F_NODE | MPOL_F_ADDR) == 0 ? node : -1;
}

int numa_node_of_device(const std::string& directory) {
  const auto node = parse_number(trimmed(read_start_of(directory + "/device/numa_node")));
  return node ? static_cast<int>(*node) : -1;
}

std::vector<int> numa_nodes_of_process(const std::string& sysfs) {
  Cpus allowed{};
  if (sched_getaffinity(getpid(), sizeof allowed, allowed.data()) != 0) return {};
  const std::string directory = sysfs + "/devices/system/node/";
  std::vector<int> nodes;
  bool is_bound = false;
  for (const std::string& name : list_directory(directory)) {
    const auto node = name.starts_with("node") ? parse_number(name.substr(4)) : std::nullopt;
    if (!node) continue;
    const std::vector<std::string> ranges = split_list(read_start_of(directory + name + "/cpulist"));
    if (std::ranges::any_of(ranges, [&](const std::string& range) { return has_any(allowed, range); })) {
      nodes.push_back(static_cast<int>(*node));
    } else if (!ranges.empty()) {
      is_bound = true;
    }
  }
  return is_bound ? nodes : std::vector<int>{};
}

}  // namespace xfer
