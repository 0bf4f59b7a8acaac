#include "base/reactor.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/error.hpp"

namespace xfer {
namespace {

timespec to_timespec(Duration duration) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
  return {seconds.count(), (duration - seconds).count()};
}

}  // namespace

Reactor::Watch::Watch(Reactor& reactor, int fd, std::function<void()> handler)
    : reactor_(&reactor), fd_(fd), handler_(std::move(handler)) {
  while (reactor_->successor_ != nullptr) reactor_ = reactor_->successor_;
  resume();
  const std::lock_guard lock(reactor_->watches_mutex_);
  reactor_->watches_.push_back(*this);
}

Reactor::Watch::~Watch() {
  pause();
  const std::lock_guard lock(reactor_->watches_mutex_);
  unlink();
}

void Reactor::Watch::pause() {
  if (std::exchange(active_, false)) epoll_ctl(reactor_->fd(), EPOLL_CTL_DEL, fd_, nullptr);
}

void Reactor::Watch::resume() {
  if (active_) return;
  epoll_event event{.events = EPOLLIN, .data = {.ptr = this}};
  if (epoll_ctl(reactor_->fd(), EPOLL_CTL_ADD, fd_, &event) != 0) throw Error::from_errno("epoll_ctl");
  active_ = true;
}

int Reactor::fd() {
  if (!epoll_) epoll_ = {epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
  return epoll_.get();
}

void Reactor::move_to(Reactor& other) {
  const std::lock_guard lock(other.watches_mutex_);
  successor_ = &other;
  while (!watches_.empty()) {
    Watch& watch = watches_.pop_front();
    other.watches_.push_back(watch);
    watch.reactor_ = &other;
    if (std::exchange(watch.active_, false)) watch.resume();
  }
  epoll_ = {};
}

bool Reactor::dispatch() {
  constexpr int kMostEvents = 64;
  int handled = 0;
  // One at a time, since a handler may destroy other watches.
  for (epoll_event event{}; epoll_ && handled < kMostEvents && epoll_wait(fd(), &event, 1, 0) == 1; ++handled) {
    static_cast<Watch*>(event.data.ptr)->handler_();
  }
  return handled != 0;
}

Timer::Timer() : timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create") {}

void Timer::set(Duration from_now) const {
  itimerspec setting{};
  if (from_now != kForever) setting.it_value = to_timespec(std::max(from_now, Duration(1)));
  timerfd_settime(fd(), 0, &setting, nullptr);
}

bool sleep_on(std::span<pollfd> descriptors, Duration longest) {
  const timespec limit = to_timespec(std::max(longest, Duration::zero()));
  return ppoll(descriptors.data(), descriptors.size(), longest == kForever ? nullptr : &limit, nullptr) >= 0 ||
         errno != EINTR;
}

}  // namespace xfer
