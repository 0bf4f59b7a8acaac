// What the calls with FI_TRIGGER have in common.
#include <rdma/fi_trigger.h>

#include "api/transfer/arguments.hpp"

namespace xfer {

ssize_t defer(Endpoint& endpoint, uint64_t flags, void* context, uint64_t action,
              const std::function<std::function<void()>(Core&)>& prepare) {
  return guarded([&] {
    require((endpoint.caps & FI_TRIGGER) != 0, FI_EBADFLAGS, "FI_TRIGGER needs an endpoint with that capability");
    require((flags & (FI_INJECT | FI_PEEK | FI_CLAIM | FI_DISCARD)) == 0, FI_EBADFLAGS,
            "FI_TRIGGER does not go with a peek, or with an inject or a datagram, whose buffer is read at once");
    const auto* asked = static_cast<const fi_triggered_context*>(context);
    require(asked != nullptr && load<int>(&asked->event_type) == FI_TRIGGER_THRESHOLD, FI_EINVAL,
            "with FI_TRIGGER, the context is an fi_triggered_context of type FI_TRIGGER_THRESHOLD");
    const fi_trigger_threshold trigger = asked->trigger.threshold;
    require(trigger.cntr != nullptr && trigger.cntr->fid.ops->close == close_object<Cntr> &&
                &*static_cast<Cntr*>(trigger.cntr)->domain == &*endpoint.domain,
            FI_EINVAL, "a trigger needs a counter of the endpoint's domain");
    auto& counter = static_cast<Cntr&>(*trigger.cntr);
    endpoint.domain->workers.join(counter.worker, endpoint.worker);

    const Locked worker(endpoint.worker);
    Triggers& triggers = endpoint.engine->triggers();
    const std::shared_ptr<Counter> in_use(std::make_shared<Used::Use<Cntr>>(counter), &counter.counter);
    triggers.add(in_use, trigger.threshold, {context, action, prepare(*endpoint.engine)});
    if (triggers.is_any_due()) worker->poll();
    return 0;
  });
}

}  // namespace xfer
