#include "proto/triggers.hpp"

#include <algorithm>

namespace xfer {

Triggers::Entry::~Entry() {
  if (counter) counter->thresholds.erase(threshold);
}

void Triggers::Entry::on_reached() {
  counter.reset();
  triggers.due_.splice(triggers.due_.end(), triggers.waiting_, place);
  triggers.on_due();
}

void Triggers::add(const std::shared_ptr<Counter>& counter, uint64_t threshold, Operation operation) {
  Entries fresh;
  Entry& entry = fresh.emplace_back(*this, std::move(operation));
  entry.place = fresh.begin();
  entry.threshold = counter->thresholds.emplace(threshold, &entry);
  entry.counter = counter;
  waiting_.splice(waiting_.end(), fresh);
  counter->add(0, 0);  // it may have been reached already
}

bool Triggers::post_due() {
  if (due_.empty()) return false;
  for (; !due_.empty(); due_.pop_front()) {
    try {
      due_.front().operation.post();
    } catch (...) {
      fail(due_.front().operation, current_error());
    }
  }
  return true;
}

void Triggers::fail(const Operation& operation, const Error& cause) const {
  const auto has = [&](uint64_t flag) { return (operation.action & flag) != 0; };
  const CompletionSink& sink = has(FI_SEND)   ? sinks_.sends
                               : has(FI_RECV) ? sinks_.receives
                               : has(FI_READ) ? sinks_.reads
                                              : sinks_.writes;
  sink.fail({.entry = {operation.context, operation.action, 0, nullptr, 0, 0}, .error = cause});
}

bool Triggers::cancel(void* context) {
  for (Entries* entries : {&waiting_, &due_}) {
    const auto found = std::ranges::find(*entries, context, [](const Entry& each) { return each.operation.context; });
    if (found == entries->end()) continue;
    fail(found->operation, {FI_ECANCELED, "cancelled"});
    entries->erase(found);
    return true;
  }
  return false;
}

void Triggers::cancel_all(uint64_t directions) {
  for (Entries* entries : {&waiting_, &due_}) {
    entries->remove_if([&](const Entry& each) {
      if ((directions & ((each.operation.action & FI_RECV) != 0 ? FI_RECV : FI_TRANSMIT)) == 0) return false;
      fail(each.operation, {FI_ECANCELED, "its endpoint was shut down"});
      return true;
    });
  }
}

size_t Triggers::describe(PendingText& text) const {
  return text.list("  ", waiting_, [](const Entry& each) {
    return format("triggered %s, context %p: waits for its counter, which is at %" PRIu64 ", to reach %" PRIu64,
                  operation_name(each.operation.action), each.operation.context, each.counter->successes(),
                  each.threshold->first);
  });
}

}  // namespace xfer
