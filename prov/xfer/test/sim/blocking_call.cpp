#include "sim/blocking_call.hpp"

#include <utility>

// AddressSanitizer has to be told of other stacks. These are null without it.
extern "C" {
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* stack, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** old_stack, size_t* old_size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, size_t size);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
}

namespace xfer::sim {
namespace {

constexpr size_t kStackSize = 256 << 10;

// Some tests close endpoints by the ten thousand.
std::vector<std::vector<std::byte>> spare_stacks;

bool is_sanitized() { return __sanitizer_start_switch_fiber != nullptr; }

}  // namespace

BlockingCall::BlockingCall(std::function<void()> body) : body_(std::move(body)) {
  if (spare_stacks.empty()) spare_stacks.emplace_back(kStackSize);
  stack_ = std::move(spare_stacks.back());
  spare_stacks.pop_back();
  getcontext(&inside_.context);
  inside_.stack = inside_.context.uc_stack.ss_sp = stack_.data();
  inside_.stack_size = inside_.context.uc_stack.ss_size = stack_.size();
  makecontext(&inside_.context, enter, 0);
  resume();
}

BlockingCall::~BlockingCall() {
  if (is_sanitized()) __asan_unpoison_memory_region(stack_.data(), stack_.size());
  spare_stacks.push_back(std::move(stack_));
}

void BlockingCall::enter() {
  BlockingCall& call = *running_;
  if (is_sanitized()) __sanitizer_finish_switch_fiber(nullptr, &call.outside_.stack, &call.outside_.stack_size);
  call.body_();
  call.returned_ = true;
  jump(call.inside_, call.outside_, true);
}

// Not swapcontext, of which AddressSanitizer warns in every run.
void BlockingCall::jump(Place& from, Place& to, bool for_good) {
  void* saved = nullptr;
  volatile bool has_left = false;
  getcontext(&from.context);
  if (!has_left) {
    has_left = true;
    if (is_sanitized()) __sanitizer_start_switch_fiber(for_good ? nullptr : &saved, to.stack, to.stack_size);
    setcontext(&to.context);
  }
  if (is_sanitized()) __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

void BlockingCall::resume() {
  if (returned_) return;
  clock_readings = 0;
  running_ = this;
  jump(outside_, inside_, false);
  running_ = nullptr;
  if (escape_) escape_();
}

void BlockingCall::sleep() { jump(inside_, outside_, false); }

void BlockingCall::escape(const std::function<void()>& action) {
  if (running_ == nullptr) return action();
  running_->escape_ = action;
  running_->sleep();
}

}  // namespace xfer::sim
