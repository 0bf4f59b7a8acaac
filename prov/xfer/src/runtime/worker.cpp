#include "runtime/worker.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;

// How late a polling application that watches the descriptors itself hears of a connection: soon after another, and
// when there has long been none.
constexpr Duration kShortestUpkeepInterval = 100us;
constexpr Duration kLongestUpkeepInterval = 1ms;
// Events come in runs, and each would otherwise wait for the service thread to wake.
constexpr Duration kWatchAfterEvent = kServiceInterval * 2;

}  // namespace

// A worker that has been merged gives its bias to nobody, so whoever still refers to it comes here.
BiasedLock::Slot* Locked::lock_slowly(const WorkerRef& ref) {
  for (Worker* worker = ref.latest_.load(std::memory_order_acquire);; worker = worker->successor_.get()) {
    BiasedLock::Slot* slot = worker->lock_.lock();
    if (!worker->successor_) {
      ref.latest_.store(worker, std::memory_order_release);
      return slot;
    }
    worker->lock_.unlock();  // it gives no bias
  }
}

void Worker::add(Engine& engine) {
  if (!timer_) timer_.emplace();
  if (!timer_watch_) timer_watch_.emplace(reactor_, timer_->fd(), [this] { timer_->set(kForever); });
  engines_.push_back(&engine);
  last_event_ = now();
  only_engine_ = engines_.size() == 1 ? &engine : nullptr;
  wake();
}

void Worker::remove(Engine& engine) {
  std::erase(engines_, &engine);
  only_engine_ = engines_.size() == 1 ? engines_.front() : nullptr;
}

void Worker::move_to(const std::shared_ptr<Worker>& other) {
  for (Engine* engine : engines_) other->add(*engine);
  engines_.clear();
  timer_watch_.reset();
  timer_.reset();
  reactor_.move_to(other->reactor_);
  other->blocked_threads_ += blocked_threads_;
  other->service_polls_ += service_polls_;
  successor_ = other;
  lock_.end_bias();
  wake();
  spare_sleepers_.clear();
}

bool Worker::poll_engines() {
  bool any = false;
  for (Engine* engine : engines_) any |= engine->poll();
  return any;
}

void Worker::follow_up(Posted posted) {
  if (posted != Posted::kAwaitsConnection) poll();
  if (posted != Posted::kNotYet) expect_events();
}

void Worker::consider_upkeep() {
  const bool connecting = std::ranges::any_of(engines_, &Engine::is_connecting);
  patience_ = connecting ? 0 : kPatience;
  const uint8_t due = due_.load(std::memory_order_relaxed) != 0 ? due_.exchange(0, std::memory_order_relaxed) : 0;
  if (due == 0 && !watches_ && !connecting) return;
  const Time time = now();
  if (connecting) {
    last_event_ = time;
    next_upkeep_ = std::min(next_upkeep_, time + kShortestUpkeepInterval);
  }
  watches_ = !is_serviced_ || time - last_event_ < kWatchAfterEvent;
  if (due != 0 || time >= next_upkeep_) upkeep(time, watches_ || (due & kEvents) != 0);
}

bool Worker::upkeep(Time time, bool dispatches) {
  next_upkeep_ = time + std::clamp((time - last_event_) / 64, kShortestUpkeepInterval, kLongestUpkeepInterval);
  const bool any = dispatches && reactor_.dispatch();
  for (Engine* engine : engines_) engine->tick(time);
  if (any) {
    // The event may have disarmed a link before a sleeper saw it, and more may follow.
    expect_events();
    next_upkeep_ = last_event_ = time;
  }
  return any;
}

bool Worker::poll_thoroughly() {
  const bool any = upkeep(now(), true);
  return poll_engines() || any;
}

bool Worker::arm() {
  for (Engine* engine : engines_) engine->arm();
  if (poll_engines()) return false;
  Duration interval = kForever;
  for (const Engine* engine : engines_) interval = std::min(interval, engine->tick_interval());
  if (timer_) timer_->set(interval);
  return true;
}

void Worker::enlist(xfer::Sleeper& sleeper, Watched* watched) {
  if (!sleeper.linked()) sleeper.bell.clear();
  sleepers_.add_once(sleeper);
  if (watched != nullptr) watched->watch(*this);
}

}  // namespace xfer
