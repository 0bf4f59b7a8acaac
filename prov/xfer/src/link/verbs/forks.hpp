// What verbs and fork() do to each other.
#pragma once

#include <cstddef>
#include <optional>

#include "base/error.hpp"

struct ibv_context;

namespace xfer::verbs {

// librdmacm opens each device once and for good, and the kernel serves only the process that opened it. This is the
// error of a child whose parent has had a connection.
std::optional<Error> fork_obstacle();

// Before a device of librdmacm's is used. Throws if it is a parent's.
void claim_device(ibv_context* context);

// Whether a child lacks the pages that are pinned when it is forked. Linux 5.13 and later copy them for it.
bool pins_hide_pages();

// After the application's memory has been pinned. Undoes libibverbs' hiding of it where the kernel has no need of that.
void show_pages_to_children(void* start, size_t length);

}  // namespace xfer::verbs
