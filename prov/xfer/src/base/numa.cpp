#include "base/numa.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/descriptor.hpp"
#include "base/parse.hpp"

namespace xfer {

int numa_node_of(const void* address) {
  int node = -1;
  return syscall(SYS_get_mempolicy, &node, nullptr, 0, address, MPOL_F_NODE | MPOL_F_ADDR) == 0 ? node : -1;
}

int numa_node_of_device(const std::string& directory) {
  std::array<char, 8> text;
  const Descriptor file(open((directory + "/device/numa_node").c_str(), O_RDONLY | O_CLOEXEC));
  const ssize_t size = file ? read(file.get(), text.data(), text.size()) : 0;
  const auto node = size > 0 ? parse_number(trimmed({text.data(), static_cast<size_t>(size)})) : std::nullopt;
  return node ? static_cast<int>(*node) : -1;
}

}  // namespace xfer
