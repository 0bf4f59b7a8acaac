#pragma once

#include <cstddef>

namespace xfer {

// Whether all of the range is mapped, and its first and last pages can be read, and written if `writable`.
// Kernels before 5.14 can only tell whether it is mapped.
bool is_accessible(void* start, size_t length, bool writable);

// The same for every page, on any kernel. It faults them in, so it is for bytes that are about to be touched.
bool can_touch(void* start, size_t length, bool writable);

}  // namespace xfer
