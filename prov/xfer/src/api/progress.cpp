#include "api/progress.hpp"

#include <algorithm>

namespace xfer {
namespace {

using namespace std::chrono_literals;

// How late a polling application hears of a connection: soon after another, and when there has long been none.
constexpr Duration kShortestUpkeepInterval = 100us;
constexpr Duration kLongestUpkeepInterval = 1ms;
// About the cost of going to sleep and being woken.
constexpr Duration kSpinBeforeSleep = 20us;

}  // namespace

Progress::Progress() : timer_watch_(reactor, timer_.fd(), [this] { timer_.set(kForever); }) {}

void Progress::add(Engine& engine) {
  engines_.push_back(&engine);
  last_event_ = now();
  only_engine_ = engines_.size() == 1 ? &engine : nullptr;
  wake();
}

void Progress::remove(Engine& engine) {
  std::erase(engines_, &engine);
  only_engine_ = engines_.size() == 1 ? engines_.front() : nullptr;
}

bool Progress::poll_engines() {
  bool any = false;
  for (Engine* engine : engines_) any |= engine->poll();
  return any;
}

void Progress::consider_upkeep() {
  const bool connecting =
      std::any_of(engines_.begin(), engines_.end(), [](Engine* engine) { return engine->is_connecting(); });
  patience_ = connecting ? 0 : kPatience;
  const Time time = now();
  if (connecting) {
    last_event_ = time;
    next_upkeep_ = std::min(next_upkeep_, time + kShortestUpkeepInterval);
  }
  if (service_alarm != nullptr && time >= next_putting_off_) {
    next_putting_off_ = time + kServiceInterval * 3 / 4;
    service_alarm->set(kServiceInterval);
  }
  if (time >= next_upkeep_) upkeep(time);
}

bool Progress::upkeep(Time time) {
  next_upkeep_ = time + std::clamp((time - last_event_) / 64, kShortestUpkeepInterval, kLongestUpkeepInterval);
  const bool any = reactor.dispatch();
  for (Engine* engine : engines_) engine->tick(time);
  if (any) {
    // The event may have disarmed a link before a sleeper saw it, and more may follow.
    wake();
    patience_ = 0;
    next_upkeep_ = last_event_ = time;
  }
  return any;
}

bool Progress::poll_thoroughly() {
  const bool any = upkeep(now());
  return poll_engines() || any;
}

bool Progress::arm() {
  for (Engine* engine : engines_) engine->arm();
  if (poll_engines()) return false;
  Duration interval = kForever;
  for (const Engine* engine : engines_) interval = std::min(interval, engine->tick_interval());
  timer_.set(interval);
  return true;
}

void Progress::enlist(xfer::Sleeper& sleeper, Watched* watched) {
  if (!sleeper.linked()) sleeper.bell.clear();
  sleepers_.add_once(sleeper);
  if (watched != nullptr) watched->watch(*this);
}

void Progress::ring_sleepers() {
  while (!sleepers_.empty()) sleepers_.pop_front().bell.ring();
}

Progress::Wait::Wait(Progress& progress, Watched* watched, Duration timeout) : progress_(progress), watched_(watched) {
  const Time start = now();
  end_ = timeout == kForever ? Time::max() : start + timeout;
  spin_until_ = start + kSpinBeforeSleep;
}

Progress::Wait::~Wait() {
  if (!sleeper_) return;
  const BiasedLock::Guard guard(progress_.lock);
  --progress_.blocked_threads;
  progress_.sleepers_.remove_if_held(*sleeper_);
  progress_.spare_sleepers_.push_back(std::move(sleeper_));
}

void Progress::Wait::poll() {
  if (sleeper_) {
    progress_.sleepers_.remove_if_held(*sleeper_);
    progress_.poll_thoroughly();
  } else {
    progress_.poll();
  }
}

bool Progress::Wait::arm_if_tired() {
  armed_ = false;
  if (!sleeper_) {
    if (now() < spin_until_) return false;
    auto& spares = progress_.spare_sleepers_;
    if (spares.empty()) spares.push_back(std::make_unique<xfer::Sleeper>());
    sleeper_ = std::move(spares.back());
    spares.pop_back();
    ++progress_.blocked_threads;
  }
  armed_ = progress_.arm();
  if (armed_) progress_.enlist(*sleeper_, watched_);
  return true;
}

void Progress::Wait::pause(OnSignal on_signal) {
  if (!armed_) return;
  std::array<pollfd, 2> readable{{{progress_.reactor.fd(), POLLIN, 0}, {sleeper_->bell.fd(), POLLIN, 0}}};
  const bool slept = sleep_on(readable, end_ == Time::max() ? kForever : end_ - now());
  if (!slept && on_signal == OnSignal::kEnd) end_ = now();
}

WaitDescriptor::WaitDescriptor(Progress& progress)
    : progress_(progress),
      bell_watch_(both_, sleeper_.bell.fd(), {}),
      reactor_watch_(both_, progress.reactor.fd(), {}) {
  // Until it has been armed, nothing would wake a caller who sleeps on it.
  ring();
}

bool WaitDescriptor::arm(Watched* watched) {
  List<Sleeper>::remove_if_held(sleeper_);
  progress_.poll_thoroughly();
  if (!progress_.arm()) return false;
  progress_.enlist(sleeper_, watched);
  return true;
}

}  // namespace xfer
