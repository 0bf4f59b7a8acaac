#include "engine/surplus.hpp"

namespace xfer {
namespace {

// The hash and id tables swell only with one of these.
void for_each_store(auto& core, auto visit) {
  visit(core.operation_pool);
  visit(core.receive_pool);
  visit(core.unexpected_pool);
  visit(core.pull_pool);
  visit(core.pull_slice_pool);
  visit(core.remote_pool);
  visit(core.slice_pool);
  for (CompletionQueue* queue : {core.sends.queue, core.receives.queue}) {
    if (queue != nullptr) visit(*queue);
  }
}

}  // namespace

bool has_surplus(const Core& core) {
  bool any = false;
  for_each_store(core, [&](const auto& store) { any = any || store.can_shrink(); });
  return any;
}

void give_back_surplus(Core& core) {
  for_each_store(core, [](auto& store) { store.shrink(); });
  for (Matcher& matcher : core.matchers) matcher.shrink();
  core.operation_ids.shrink();
  core.pull_ids.shrink();
  core.slice_ids.shrink();
}

}  // namespace xfer
