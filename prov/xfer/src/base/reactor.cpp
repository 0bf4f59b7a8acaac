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
    : reactor_(reactor), fd_(fd), handler_(std::move(handler)) {
  resume();
}

void Reactor::Watch::pause() {
  if (std::exchange(active_, false)) epoll_ctl(reactor_.fd(), EPOLL_CTL_DEL, fd_, nullptr);
}

void Reactor::Watch::resume() {
  if (active_) return;
  epoll_event event{.events = EPOLLIN, .data = {.ptr = this}};
  if (epoll_ctl(reactor_.fd(), EPOLL_CTL_ADD, fd_, &event) != 0) throw Error::from_errno("epoll_ctl");
  active_ = true;
}

Reactor::Reactor() : epoll_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {}

bool Reactor::dispatch() {
  constexpr int kMostEvents = 64;
  int handled = 0;
  // One at a time, since a handler may destroy other watches.
  for (epoll_event event{}; handled < kMostEvents && epoll_wait(fd(), &event, 1, 0) == 1; ++handled) {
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
