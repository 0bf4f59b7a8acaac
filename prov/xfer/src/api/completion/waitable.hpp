// What a completion queue and a counter have in common: a worker, and a wait object.
#pragma once

#include "api/domain/domain.hpp"
#include "runtime/wait.hpp"

namespace xfer {

// Throws unless it is none, a descriptor, or left to the provider.
inline fi_wait_obj check_wait_object(fi_wait_obj asked) {
  require(asked == FI_WAIT_NONE || asked == FI_WAIT_UNSPEC || asked == FI_WAIT_FD || asked == FI_WAIT_YIELD, FI_ENOSYS,
          "the wait object must be FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD or FI_WAIT_YIELD");
  return asked == FI_WAIT_UNSPEC ? FI_WAIT_FD : asked;
}

// FI_GETWAIT and FI_GETWAITOBJ. `fd` gives the descriptor.
int control_wait_object(fi_wait_obj wait_object, int command, void* argument, auto fd) {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  require(argument != nullptr, FI_EINVAL, "fi_control: a null argument");
  if (command == FI_GETWAIT && wait_object == FI_WAIT_NONE) return -FI_ENODATA;
  store(static_cast<std::byte*>(argument), command == FI_GETWAIT ? fd() : static_cast<int>(wait_object));
  return 0;
}

class Waitable : public Used {
 public:
  Waitable(Domain& parent, fi_wait_obj wait_object)
      : domain(parent), worker(parent.workers.make()), wait_object_(check_wait_object(wait_object)) {}

  int control(int command, void* argument) {
    const Locked locked(worker);
    return control_wait_object(wait_object_, command, argument, [&] { return descriptor().fd(); });
  }

  void before_close() {
    const Locked locked(worker);
    descriptor_.reset();
  }

  Use<Domain> domain;
  const WorkerRef worker;

 protected:
  void require_wait_object() const {
    require(wait_object_ != FI_WAIT_NONE, FI_EINVAL,
            "this object was opened with FI_WAIT_NONE, and cannot be waited on");
  }

  // Needs the lock.
  WaitDescriptor& descriptor() {
    require_wait_object();
    return descriptor_ ? *descriptor_ : descriptor_.emplace();
  }

  std::optional<WaitDescriptor> descriptor_;

 private:
  fi_wait_obj wait_object_;
};

}  // namespace xfer
