// Calls a handler when its descriptor is readable.
#pragma once

#include <poll.h>

#include <functional>
#include <mutex>
#include <span>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/list.hpp"

namespace xfer {

// It takes a descriptor of its own only at its first use. Once it has one, any thread may add a Watch.
class Reactor {
 public:
  // Destroy it before its descriptor is closed, and not from within its own handler.
  class Watch : public ListNode<> {
   public:
    Watch(Reactor& reactor, int fd, std::function<void()> handler);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    void pause();
    void resume();

   private:
    friend Reactor;
    Reactor* reactor_;
    int fd_;
    bool active_ = false;
    std::function<void()> handler_;
  };

  // Never blocks. Returns whether a handler ran.
  bool dispatch();
  // Readable while a watched descriptor is.
  [[nodiscard]] int fd();
  // From now on `other` has all of this reactor's watches, future ones too.
  void move_to(Reactor& other);

 private:
  Descriptor epoll_;
  Reactor* successor_ = nullptr;
  std::mutex watches_mutex_;
  List<Watch> watches_;
};

// A descriptor that becomes readable after a while.
class Timer {
 public:
  Timer();
  // Replaces the earlier setting, and makes the descriptor quiet until then. kForever stops it.
  void set(Duration from_now) const;
  [[nodiscard]] int fd() const { return timer_.get(); }

 private:
  Descriptor timer_;
};

// Returns when a descriptor is ready or the time is up. False if a signal's handler has ended it sooner.
bool sleep_on(std::span<pollfd> descriptors, Duration longest);

}  // namespace xfer
