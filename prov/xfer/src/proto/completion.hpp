// Where operations end: completion queues and counters.
#pragma once

#include <rdma/fi_eq.h>

#include <cstdint>
#include <deque>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "base/name.hpp"
#include "base/shrinking.hpp"

namespace xfer {

// Something that an application can sleep on.
class Watched {
 public:
  class Sleeper {
   public:
    virtual void wake() = 0;

   protected:
    ~Sleeper() = default;
  };

  // Wakes `sleeper` at the next change, once.
  void watch(Sleeper& sleeper) { sleeper_ = &sleeper; }

  [[nodiscard]] bool is_watched() const { return sleeper_ != nullptr; }

 protected:
  void changed() {
    if (sleeper_ != nullptr) [[unlikely]]
      std::exchange(sleeper_, nullptr)->wake();
  }

 private:
  Sleeper* sleeper_ = nullptr;
};

struct Completion {
  fi_cq_tagged_entry entry;
  fi_addr_t source;
};

struct Failure {
  fi_cq_tagged_entry entry{};
  size_t lost_bytes = 0;
  Error error;
  std::optional<Name> stranger{};  // a sender that is not in the address table
  fi_addr_t source = FI_ADDR_NOTAVAIL;
};

// It grows, so it never overruns. Failures keep their place among the successes.
class CompletionQueue : public Watched {
 public:
  CompletionQueue();

  // Whether a push makes no call: it neither grows the queue nor wakes anyone.
  [[nodiscard]] bool is_quiet() const { return tail_ - head_ <= mask_ && !is_watched(); }

  [[gnu::always_inline]] void push(const Completion& completion) {
    if (!is_quiet()) [[unlikely]]
      prepare_push();
    push_quietly(completion);
  }
  // While is_quiet().
  void push_quietly(const Completion& completion) { ring_[tail_++ & mask_] = completion; }
  void push(Failure failure);

  // The successes before the first failure.
  [[nodiscard]] size_t readable() const { return std::min(tail_, failure_position_) - head_; }
  const Completion& pop() { return ring_[head_++ & mask_]; }

  [[nodiscard]] bool has_failure() const { return failure_position_ != kNoFailure; }
  Failure pop_failure();

  [[nodiscard]] bool empty() const { return head_ == tail_ && !has_failure(); }

  // Gives back what a burst has left. Returns whether it is still large enough to be worth another call.
  bool shrink();

 private:
  static constexpr uint64_t kNoFailure = UINT64_MAX;

  [[gnu::cold]] void prepare_push();
  void resize(size_t size);

  ShrinkingVector<Completion> ring_;
  uint64_t mask_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint64_t failure_position_ = kNoFailure;
  std::deque<std::pair<uint64_t, Failure>> failures_;
};

class Counter : public Watched {
 public:
  // Waits for the successes to reach a number.
  class Threshold {
   public:
    // It comes from deep within a call or a poll, so it may only take note.
    virtual void on_reached() = 0;

   protected:
    ~Threshold() = default;
  };
  using Thresholds = std::multimap<uint64_t, Threshold*>;

  [[nodiscard]] uint64_t successes() const { return successes_; }
  [[nodiscard]] uint64_t errors() const { return errors_; }

  [[gnu::noinline]] void add(uint64_t successes, uint64_t errors) {
    successes_ += successes;
    errors_ += errors;
    if (!thresholds.empty()) [[unlikely]]
      pass_thresholds();
    changed();
  }

  Thresholds thresholds;  // each leaves as it is reached

 private:
  void pass_thresholds();

  uint64_t successes_ = 0;
  uint64_t errors_ = 0;
};

// The queue and counter for one kind of operation. Either may be absent.
struct CompletionSink {
  CompletionQueue* queue = nullptr;
  Counter* counter = nullptr;

  void count_success() const {
    if (counter != nullptr) counter->add(1, 0);
  }

  void count_error() const {
    if (counter != nullptr) counter->add(0, 1);
  }

  // `report` implies that there is a queue.
  [[gnu::always_inline]] void succeed(bool report, const Completion& completion) const {
    count_success();
    if (report) queue->push(completion);
  }

  // Whether succeed() makes no call.
  [[nodiscard]] bool is_quiet(bool report) const { return counter == nullptr && (!report || queue->is_quiet()); }

  void fail(Failure failure) const {
    if (queue != nullptr) queue->push(std::move(failure));
    count_error();
  }
};

struct CompletionSinks {
  CompletionSink sends;
  CompletionSink receives;
  CompletionSink reads;
  CompletionSink writes;
  CompletionSink remote_reads;
  CompletionSink remote_writes;
};

// "tagged send", "RMA read" and so on, from the flags of a completion.
const char* operation_name(uint64_t flags);

}  // namespace xfer
