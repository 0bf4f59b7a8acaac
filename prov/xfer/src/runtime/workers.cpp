#include "runtime/workers.hpp"

#include <thread>

#include "runtime/wait.hpp"

namespace xfer {
namespace {

// How long closing waits for room to say goodbye to a peer that is owed nothing else.
constexpr Duration kCourtesy = std::chrono::milliseconds(500);

// Each costs descriptors, and more than the host has CPUs cannot run at once.
size_t most_workers() { return std::max(64U, std::thread::hardware_concurrency()); }

}  // namespace

Reactor& Workers::reactor() {
  const Locked worker(first_);
  static_cast<void>(worker->reactor().fd());
  return worker->reactor();
}

WorkerRef Workers::make() { return has_service_ ? WorkerRef() : first_; }

// Successors change only under the control mutex.
const std::shared_ptr<Worker>& Workers::root_of(const WorkerRef& ref) {
  const std::shared_ptr<Worker>* worker = &ref.first_;
  while ((*worker)->successor_) worker = &(*worker)->successor_;
  return *worker;
}

std::list<Workers::Running>::iterator Workers::find(const WorkerRef& worker) {
  return std::ranges::find_if(running_, [&](const Running& each) { return root_of(each.worker) == root_of(worker); });
}

void Workers::merge(const WorkerRef& one, const WorkerRef& other) {
  if (root_of(one) == root_of(other)) return;
  // The first worker always stays, and otherwise a running one.
  const auto claim = [&](const WorkerRef& ref) {
    return std::pair(root_of(ref) == root_of(first_), find(ref) != running_.end());
  };
  if (claim(other) > claim(one)) return merge(other, one);
  if (const auto leaving = find(other); leaving != running_.end()) running_.erase(leaving);
  const WorkerRef leaves(root_of(other));  // which no other thread brings up to date while it is locked
  const Locked stays(one);
  Locked(leaves)->move_to(root_of(one));
}

void Workers::join(const WorkerRef& one, const WorkerRef& other) {
  const std::lock_guard control(control_);
  merge(one, other);
}

void Workers::join_all(const WorkerRef& counter) {
  const std::lock_guard control(control_);
  is_single_ = true;
  merge(first_, counter);
  while (running_.size() > 1) merge(first_, WorkerRef(running_.back().worker));
}

void Workers::start(const WorkerRef& worker, std::optional<Engine>& engine, const std::function<void(Reactor&)>& make) {
  const std::lock_guard control(control_);
  if (is_single_ || running_.empty()) merge(first_, worker);
  if (find(worker) == running_.end() && running_.size() == most_workers())
    merge(std::ranges::min_element(running_, {},
                                   [](const Running& each) { return root_of(each.worker)->engines().size(); })
              ->worker,
          worker);
  if (find(worker) == running_.end()) {
    std::list<Running> fresh;
    fresh.emplace_back(root_of(worker));
    if (has_service_) fresh.back().serviced.emplace(root_of(worker));
    running_.splice(running_.end(), fresh);
  }
  const Locked locked(worker);
  try {
    make(locked->reactor());
    locked->add(*engine);
  } catch (...) {
    engine.reset();
    throw;
  }
}

void Workers::await_closing(const WorkerRef& worker, Engine& engine) {
  const bool may_lose = engine.config().is_datagram;
  const Duration deadline = may_lose ? kCourtesy : engine.config().settings.peer_deadline;
  Wait wait(worker, nullptr);
  const auto look = [&] {
    const Locked locked(worker);
    engine.continue_closing();
    return engine.close_backlog();
  };
  bool has_handed_over = false;
  // The deadline is for one peer, so it starts again while the dials only queue.
  for (CloseBacklog backlog = look();;) {
    has_handed_over = wait.polling_until([&] { return engine.continue_closing() != CloseProgress::kOwed; },
                                         deadline == Duration::zero() ? kForever : deadline);
    if (has_handed_over) break;
    const CloseBacklog earlier = std::exchange(backlog, look());
    if (!backlog.is_queuing_since(earlier)) break;
  }
  if (has_handed_over) {
    wait.polling_until([&] { return engine.continue_closing() == CloseProgress::kDone; }, kCourtesy);
  } else if (!may_lose) {
    XFER_WARN(FI_LOG_EP_CTRL,
              "closing %s with injected messages that a peer has not taken within FI_XFER_PEER_DEADLINE",
              engine.config().name.text().c_str());
  }
}

void Workers::stop(const WorkerRef& worker, std::optional<Engine>& engine,
                   const std::function<void(Worker&)>& last_look) {
  try {
    {
      const Locked locked(worker);
      engine->begin_closing(true);
    }
    await_closing(worker, *engine);
    // What is left after that is waited for with the lock.
    if (const Copier* copier = engine->copier())
      Wait(worker, nullptr).polling_until([&] { return !copier->is_busy(); }, engine->config().settings.patience());
    last_look(*Locked(worker));
  } catch (...) {
    XFER_WARN(FI_LOG_EP_CTRL, "%s", current_error().what());
  }
  const std::lock_guard control(control_);
  {
    const Locked locked(worker);
    locked->remove(*engine);
    engine.reset();
    if (!locked->engines().empty() || &*locked == root_of(first_).get()) return;
  }
  running_.erase(find(worker));
}

Workers::LockAll::LockAll(Workers& workers) : control_(workers.control_) {
  for (const Running& running : workers.running_) locked_.emplace_back(running.worker);
}

}  // namespace xfer
