#include "link/verbs/forks.hpp"

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <unordered_map>

#include "base/per_process.hpp"
#include "link/verbs/handles.hpp"
#include "link/verbs/siw.hpp"

namespace xfer::verbs {

ibv_context* own_context(ibv_device* device) {
  struct Contexts {
    std::mutex mutex;
    std::unordered_map<ibv_device*, ibv_context*> by_device;
  };
  auto& contexts = per_process<Contexts>();
  const std::lock_guard lock(contexts.mutex);
  ibv_context*& context = contexts.by_device[device];
  if (context != nullptr) return context;
  context = check(ibv_open_device(device), "ibv_open_device");
  adapt_if_siw(*context);
  return context;
}

bool pins_hide_pages() { return ibv_is_fork_initialized() == IBV_FORK_ENABLED; }

void show_pages_to_children(void* start, size_t length) {
  // Once anything has been pinned, ibv_fork_init turns nothing on, and fails unless protection is on already.
  static const bool hidden_in_vain = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED && ibv_fork_init() == 0;
  if (!hidden_in_vain) return;
  const uintptr_t offset = reinterpret_cast<uintptr_t>(start) % getpagesize();
  madvise(static_cast<std::byte*>(start) - offset, offset + length, MADV_DOFORK);
}

}  // namespace xfer::verbs
