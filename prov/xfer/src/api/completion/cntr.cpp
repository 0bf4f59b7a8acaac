#include "api/completion/cntr.hpp"

namespace xfer {

// Programs wait on counters that they opened with FI_WAIT_NONE, and other providers let them.
int Cntr::wait(uint64_t threshold, int timeout) {
  const uint64_t errors = [&] {
    const Locked locked(worker);
    return counter.errors();
  }();
  int result = -FI_ETIMEDOUT;
  const auto done = [&] {
    if (counter.errors() != errors) result = -FI_EAVAIL;
    if (counter.successes() >= threshold) result = 0;
    return result != -FI_ETIMEDOUT;
  };
  Wait(worker, &counter).until(done, timeout_of(timeout), OnSignal::kGoOn);
  return result;
}

bool Cntr::try_wait() {
  const Locked locked(worker);
  const bool armed = descriptor().arm(*locked, &counter);
  const std::pair values(counter.successes(), counter.errors());
  return std::exchange(seen_by_try_wait_, values) == values && armed;
}

namespace {

template <auto Get>
uint64_t read(fid_cntr* handle) {
  auto& object = static_cast<Cntr&>(*handle);
  const Locked worker(object.worker);
  guarded([&] {
    worker->poll();
    return 0;
  });
  return (object.counter.*Get)();
}

template <bool Errors, bool Adds>
int change(fid_cntr* handle, uint64_t value) {
  auto& object = static_cast<Cntr&>(*handle);
  const Locked worker(object.worker);
  // The sum wraps around, so this also sets a lower value.
  if (!Adds) value -= Errors ? object.counter.errors() : object.counter.successes();
  const bool may_trigger = !object.counter.thresholds.empty();
  return guarded([&] {
    object.counter.add(Errors ? 0 : value, Errors ? value : 0);
    if (may_trigger) worker->poll();
    return 0;
  });
}

int wait(fid_cntr* handle, uint64_t threshold, int timeout) {
  return guarded([&] { return static_cast<Cntr&>(*handle).wait(threshold, timeout); });
}

int control(fid* handle, int command, void* argument) {
  return guarded([&] { return object_of<Cntr>(handle).control(command, argument); });
}

fi_ops base_ops = object_ops<Cntr>(kUnsupported, control);
fi_ops_cntr counter_ops = {sizeof(fi_ops_cntr), read<&Counter::successes>, read<&Counter::errors>,
                           change<false, true>, change<false, false>,      wait,
                           change<true, true>,  change<true, false>};

}  // namespace

int open_counter(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** result, void* context) {
  return guarded([&] {
    require(attributes != nullptr && result != nullptr, FI_EINVAL, "fi_cntr_open: a null argument");
    require(attributes->flags == 0, FI_EBADFLAGS, "fi_cntr_open: unsupported flags");
    require(load<int>(&attributes->events) == FI_CNTR_EVENTS_COMP, FI_ENOSYS,
            "fi_cntr_open: only completions can be counted");
    auto* counter = new Cntr(static_cast<Domain&>(*domain), attributes->wait_obj);
    *(*result = counter) = {{FI_CLASS_CNTR, context, &base_ops}, &counter_ops};
    return 0;
  });
}

}  // namespace xfer
