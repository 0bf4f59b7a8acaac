#include "link/verbs/forks.hpp"

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "base/descriptor.hpp"

namespace xfer::verbs {
namespace {

constexpr uint32_t kNever = UINT32_MAX;
std::atomic<uint32_t> claimed_in_generation{kNever};

Error inherited_devices() {
  return {FI_EOPNOTSUPP, "this process is a fork of one that had used RDMA, and cannot use its devices",
          "fork before the first connection, or call exec in the child"};
}

}  // namespace

std::optional<Error> fork_obstacle() {
  const uint32_t generation = claimed_in_generation.load();
  if (generation == kNever || generation == fork_generation()) return std::nullopt;
  return inherited_devices();
}

void claim_device(ibv_context* context) {
  // Another library may have opened it in the parent. The kernel checks who writes before it reads the command.
  if (fork_generation() != 0 && write(context->cmd_fd, "", 0) < 0 && errno == EACCES) throw inherited_devices();
  claimed_in_generation.store(fork_generation());
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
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
