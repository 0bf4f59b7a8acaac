// A call such as fi_close, on a stack of its own, so that the rest of the world goes on while it sleeps.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <functional>
#include <vector>

namespace xfer::sim {

class BlockingCall {
 public:
  // Runs `body` until it first sleeps.
  explicit BlockingCall(std::function<void()> body);
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;
  ~BlockingCall();

  [[nodiscard]] bool has_returned() const { return returned_; }
  // Runs it until it next sleeps.
  void resume();

  // Null outside such a call.
  static BlockingCall* running() { return running_; }
  void sleep();
  // Runs `action` on the program's own stack. A call that is running is never resumed.
  static void escape(const std::function<void()>& action);

  unsigned clock_readings = 0;  // since it last slept

 private:
  struct Place {
    ucontext_t context{};
    const void* stack = nullptr;
    size_t stack_size = 0;
  };

  static void enter();
  static void jump(Place& from, Place& to, bool for_good);

  static inline BlockingCall* running_ = nullptr;

  std::function<void()> body_;
  std::function<void()> escape_;
  std::vector<std::byte> stack_;
  Place inside_;
  Place outside_;
  bool returned_ = false;
};

}  // namespace xfer::sim
