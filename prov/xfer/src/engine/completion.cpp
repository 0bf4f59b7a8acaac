#include "engine/completion.hpp"

namespace xfer {

CompletionQueue::CompletionQueue() : ring_(64), mask_(ring_.size() - 1) {}

void CompletionQueue::grow() {
  std::vector<Completion> larger(ring_.size() * 2);
  const uint64_t mask = larger.size() - 1;
  for (uint64_t position = head_; position != tail_; ++position) larger[position & mask] = ring_[position & mask_];
  ring_ = std::move(larger);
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
