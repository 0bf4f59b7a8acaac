#include "base/pci.hpp"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/files.hpp"
#include "base/parse.hpp"

namespace xfer {

PciPlace PciPlace::of(const std::string& directory) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(directory.c_str(), nullptr), std::free);
  if (!real) return {};
  const auto node = parse_number(trimmed(read_start_of(directory + "/numa_node")));
  return {std::string(real.get()) + "/", node ? static_cast<int>(*node) : -1};
}

// A path names the host bridge, and then each bridge below it.
unsigned PciPlace::nearness_to(const PciPlace& other) const {
  const auto shared = std::count(path.begin(), std::ranges::mismatch(path, other.path).in1, '/');
  return static_cast<unsigned>(shared) * 2 + (numa_node >= 0 && numa_node == other.numa_node ? 1 : 0);
}

}  // namespace xfer
