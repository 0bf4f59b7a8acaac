// Memory files that processes share, and that vanish with their last user.
#pragma once

#include "base/descriptor.hpp"
#include "base/mapping.hpp"

namespace xfer {

// Zeroed, and sealed against any change of size.
Descriptor make_shared_file(size_t size);

// Throws unless the file is sealed at that size, since touching a shrunken one would raise SIGBUS.
Mapping map_shared_file(const Descriptor& file, size_t size);

}  // namespace xfer
