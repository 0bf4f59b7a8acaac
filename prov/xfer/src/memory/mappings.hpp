// The process's mappings, as /proc shows them. Another thread can change them at any time.
#pragma once

#include <vector>

#include "memory/range.hpp"

namespace xfer {

struct MappedArea {
  Range range;
  bool private_anonymous = false;  // false for hugetlb, which has a file behind it
};

// The whole mappings that overlap `range`, lowest first. Empty if /proc cannot be read.
std::vector<MappedArea> mappings_in(Range range);

// Whether the process has used up half of vm.max_map_count. Slow.
bool mappings_are_scarce();

}  // namespace xfer
