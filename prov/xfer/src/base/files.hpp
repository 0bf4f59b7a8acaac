// Reading what the kernel says under /proc and /sys. Each is empty for what cannot be read.
#pragma once

#include <string>
#include <vector>

namespace xfer {

// Its first 4 KiB.
std::string read_start_of(const std::string& path);

// The names in it, sorted.
std::vector<std::string> list_directory(const std::string& path);

}  // namespace xfer
