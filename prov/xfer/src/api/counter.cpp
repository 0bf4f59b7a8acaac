#include "api/counter.hpp"

namespace xfer {

// Programs wait on counters that they opened with FI_WAIT_NONE, and other providers let them.
int CounterObject::wait(uint64_t threshold, int timeout) {
  const uint64_t errors = [&] {
    const BiasedLock::Guard guard(progress.lock);
    return counter.errors();
  }();
  int result = -FI_ETIMEDOUT;
  progress.wait(&counter, timeout_of(timeout), Progress::OnSignal::kGoOn, [&] {
    if (counter.errors() != errors) result = -FI_EAVAIL;
    if (counter.successes() >= threshold) result = 0;
    return result != -FI_ETIMEDOUT;
  });
  return result;
}

bool CounterObject::try_wait() {
  const BiasedLock::Guard guard(progress.lock);
  const bool armed = descriptor().arm(&counter);
  const std::pair values(counter.successes(), counter.errors());
  return std::exchange(seen_by_try_wait_, values) == values && armed;
}

namespace {

template <auto Get>
uint64_t read(fid_cntr* handle) {
  auto& object = static_cast<CounterObject&>(*handle);
  const BiasedLock::Guard guard(object.progress.lock);
  guarded([&] {
    object.progress.poll();
    return 0;
  });
  return (object.counter.*Get)();
}

template <auto Get, auto Set, bool Adds>
int change(fid_cntr* handle, uint64_t value) {
  auto& object = static_cast<CounterObject&>(*handle);
  const BiasedLock::Guard guard(object.progress.lock);
  (object.counter.*Set)(Adds ? (object.counter.*Get)() + value : value);
  return 0;
}

int wait(fid_cntr* handle, uint64_t threshold, int timeout) {
  return guarded([&] { return static_cast<CounterObject&>(*handle).wait(threshold, timeout); });
}

int control(fid* handle, int command, void* argument) {
  return guarded([&] { return object_of<CounterObject>(handle).control(command, argument); });
}

fi_ops base_ops = object_ops<CounterObject>(kUnsupported, control);
fi_ops_cntr counter_ops = {sizeof(fi_ops_cntr),
                           read<&Counter::successes>,
                           read<&Counter::errors>,
                           change<&Counter::successes, &Counter::set_successes, true>,
                           change<&Counter::successes, &Counter::set_successes, false>,
                           wait,
                           change<&Counter::errors, &Counter::set_errors, true>,
                           change<&Counter::errors, &Counter::set_errors, false>};

}  // namespace

int open_counter(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** result, void* context) {
  return guarded([&] {
    require(attributes != nullptr && result != nullptr, FI_EINVAL, "fi_cntr_open: a null argument");
    require(attributes->flags == 0, FI_EBADFLAGS, "fi_cntr_open: unsupported flags");
    require(load<int>(&attributes->events) == FI_CNTR_EVENTS_COMP, FI_ENOSYS,
            "fi_cntr_open: only completions can be counted");
    auto* counter = new CounterObject(static_cast<Domain&>(*domain), attributes->wait_obj);
    *(*result = counter) = {{FI_CLASS_CNTR, context, &base_ops}, &counter_ops};
    return 0;
  });
}

}  // namespace xfer
