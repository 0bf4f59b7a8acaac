// What verbs and fork() do to each other.
#pragma once

#include <cstddef>

struct ibv_context;
struct ibv_device;

namespace xfer::verbs {

// This process's own context for the device, which stays open. librdmacm's will not do: it may have been opened in a
// parent, even by libfabric's own verbs provider, and a context carries traffic only for the process that opened it.
ibv_context* own_context(ibv_device* device);

// Whether a child lacks the pages that are pinned when it is forked. Linux 5.13 and later copy them for it.
bool pins_hide_pages();

// After the application's memory has been pinned. Undoes libibverbs' hiding of it where the kernel has no need of that.
void show_pages_to_children(void* start, size_t length);

}  // namespace xfer::verbs
