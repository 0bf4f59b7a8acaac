#include "engine/completion.hpp"

#include <bit>

namespace xfer {

namespace {

constexpr size_t kSmallestRing = 64;

}  // namespace

CompletionQueue::CompletionQueue() : ring_(kSmallestRing), mask_(ring_.size() - 1) {}

void CompletionQueue::shrink() {
  if (can_shrink()) resize(std::max(kSmallestRing, std::bit_ceil(2 * (tail_ - head_))));
}

void CompletionQueue::resize(size_t size) {
  SwellingVector<Completion> ring(size);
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

}  // namespace xfer
