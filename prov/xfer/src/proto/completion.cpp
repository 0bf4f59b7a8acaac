#include "proto/completion.hpp"

#include <bit>

namespace xfer {

namespace {

constexpr size_t kSmallestRing = 64;

}  // namespace

CompletionQueue::CompletionQueue() : ring_(kSmallestRing), mask_(ring_.size() - 1) {}

void CompletionQueue::prepare_push() {
  changed();
  if (tail_ - head_ > mask_) resize(ring_.size() * 2);
}

bool CompletionQueue::shrink() {
  if (is_oversized(tail_ - head_, ring_.size(), sizeof(Completion)))
    resize(std::max(kSmallestRing, std::bit_ceil(2 * (tail_ - head_))));
  return is_oversized(0, ring_.size(), sizeof(Completion));
}

void CompletionQueue::resize(size_t size) {
  ShrinkingVector<Completion> ring(size);
  const uint64_t mask = ring.size() - 1;
  for (uint64_t position = head_; position != tail_; ++position) ring[position & mask] = ring_[position & mask_];
  ring_ = std::move(ring);
  mask_ = mask;
}

void CompletionQueue::push(Failure failure) {
  failures_.emplace_back(tail_, std::move(failure));
  failure_position_ = failures_.front().first;
  changed();
}

Failure CompletionQueue::pop_failure() {
  Failure failure = std::move(failures_.front().second);
  failures_.pop_front();
  failure_position_ = failures_.empty() ? kNoFailure : failures_.front().first;
  return failure;
}

void Counter::pass_thresholds() {
  while (!thresholds.empty() && thresholds.begin()->first <= successes_)
    thresholds.extract(thresholds.begin()).mapped()->on_reached();
}

const char* operation_name(uint64_t flags) {
  if ((flags & FI_ATOMIC) != 0) return "atomic";
  if ((flags & FI_RMA) != 0) return (flags & FI_READ) != 0 ? "RMA read" : "RMA write";
  if ((flags & FI_TAGGED) != 0) return (flags & FI_SEND) != 0 ? "tagged send" : "tagged receive";
  return (flags & FI_SEND) != 0 ? "send" : "receive";
}

}  // namespace xfer
