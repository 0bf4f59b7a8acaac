#pragma once

#include <atomic>
#include <memory>

#include "base/descriptor.hpp"

namespace xfer {

// The one T of this process. It is never destroyed, since threads may outlive static destructors, and a forked child
// gets a new one, since its parent's may be locked or have a thread.
template <typename T>
T& per_process() {
  struct Instance {
    uint32_t generation = fork_generation();
    T value{};
    Instance* parents = nullptr;
  };
  static std::atomic<Instance*> current{nullptr};
  Instance* instance = current.load();
  if (instance != nullptr && instance->generation == fork_generation()) return instance->value;
  auto fresh = std::make_unique<Instance>();
  fresh->parents = instance;
  return current.compare_exchange_strong(instance, fresh.get()) ? fresh.release()->value : instance->value;
}

}  // namespace xfer
