// Where operations end: completion queues and counters.
#pragma once

#include <rdma/fi_eq.h>

#include <cstdint>
#include <deque>
#include <utility>

#include "base/error.hpp"
#include "base/name.hpp"
#include "base/swelling.hpp"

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

  void push(const Completion& completion) {
    if (tail_ - head_ > mask_) [[unlikely]]
      resize(ring_.size() * 2);
    ring_[tail_++ & mask_] = completion;
    changed();
  }
  void push(Failure failure);

  // Whether push_quietly will do: it neither grows the queue nor wakes anyone.
  [[nodiscard]] bool is_quiet() const { return tail_ - head_ <= mask_ && !is_watched(); }
  void push_quietly(const Completion& completion) { ring_[tail_++ & mask_] = completion; }

  // The successes before the first failure.
  [[nodiscard]] size_t readable() const { return std::min(tail_, failure_position_) - head_; }
  const Completion& pop() { return ring_[head_++ & mask_]; }

  [[nodiscard]] bool has_failure() const { return failure_position_ != kNoFailure; }
  Failure pop_failure();

  [[nodiscard]] bool empty() const { return head_ == tail_ && !has_failure(); }

  [[nodiscard]] bool can_shrink() const { return is_swollen(tail_ - head_, ring_.size(), sizeof(Completion)); }
  void shrink();

 private:
  static constexpr uint64_t kNoFailure = UINT64_MAX;

  void resize(size_t size);

  SwellingVector<Completion> ring_;
  uint64_t mask_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint64_t failure_position_ = kNoFailure;
  std::deque<std::pair<uint64_t, Failure>> failures_;
};

class Counter : public Watched {
 public:
  [[nodiscard]] uint64_t successes() const { return successes_; }
  [[nodiscard]] uint64_t errors() const { return errors_; }

  void set_successes(uint64_t value) {
    successes_ = value;
    changed();
  }
  void set_errors(uint64_t value) {
    errors_ = value;
    changed();
  }

 private:
  uint64_t successes_ = 0;
  uint64_t errors_ = 0;
};

// The queue and counter for one kind of operation. Either may be absent.
struct Outlet {
  CompletionQueue* queue = nullptr;
  Counter* counter = nullptr;

  void count_success() const {
    if (counter != nullptr) counter->set_successes(counter->successes() + 1);
  }

  void count_error() const {
    if (counter != nullptr) counter->set_errors(counter->errors() + 1);
  }

  // `report` implies that there is a queue.
  void succeed(bool report, const Completion& completion) const {
    if (report) queue->push(completion);
    count_success();
  }

  void fail(Failure failure) const {
    if (queue != nullptr) queue->push(std::move(failure));
    count_error();
  }
};

}  // namespace xfer
