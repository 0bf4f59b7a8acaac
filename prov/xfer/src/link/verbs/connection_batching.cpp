// How frames and transfers come to share a doorbell, and frames a packet.
//
// A batch is what the owner sends while it holds the connection. It leaves when it is released or full, when a frame
// follows that is not held, or at the next poll. A long burst is batched unasked.
#include "link/verbs/connection.hpp"

namespace xfer::verbs {
namespace {

constexpr size_t kLargestPacked = kMaxFrame / 2;
// An application that has its message often reads its queue until that is empty, before it answers.
constexpr uint64_t kPollsForAnswer = 4;

}  // namespace

// Someone must ring if the application makes no further call. Whoever has armed the queues is asleep.
bool VerbsConnection::is_attended() const { return host_.context.settings.progress_thread && !queues_->is_armed(); }

void VerbsConnection::place(Wager& wager) {
  wager_ = &wager;
  waiting_since_ = now();
}

// Whether the batch may wait for the next poll, although nobody has asked for that.
bool VerbsConnection::may_linger() {
  if (burst_ <= longest_unbatched_ || !is_attended()) return false;
  if (burst_ <= kLongestBurst && wager_ == nullptr) place(host_.streams);
  return true;
}

std::byte* VerbsConnection::reserve_in_batch(uint32_t size) {
  if (pack_.packet != nullptr) {
    const size_t start = round_up(pack_.size, kPackAlignment);
    if (start + size <= kMaxFrame) return pack_.packet->bytes + start;
    is_held() ? close_pack() : ring();
  }
  if (sends_->is_chain_full()) ring();
  begin_batch();
  // Without the service thread nothing is packed unasked.
  const bool may_pack = held == Hold::kForMore || host_.context.settings.progress_thread;
  const bool has_company = (may_pack && sends_->staged() >= kLongestUnpacked) || sends_->has_staged_transfer();
  if (size <= kLargestPacked && (has_company || (!is_held() && may_linger())) && open_pack())
    return pack_.packet->bytes;
  std::byte* frame = reserve_packet(size);
  if (frame == nullptr) ring();
  return frame;
}

bool VerbsConnection::commit_in_batch(std::byte* frame, HeaderWord header, bool want_receipt) {
  if (pack_.packet != nullptr) {
    pack_.size = store(frame, header) - sizeof header + header.size() - pack_.packet->bytes;
    ++pack_.frames;
    if (!is_held() && !may_linger()) ring();
    return false;
  }
  Packet& packet = seal_packet(frame, header);
  const bool inlined = sends_->stage(packet, header.size(), 1, want_receipt || queues_->is_large(packet));
  if (!is_held()) ring();
  return inlined;
}

void VerbsConnection::release() {
  if (!in_batch_) return;
  count_in_burst();
  if (!may_linger()) ring();
}

// It goes by whether the last acknowledgement was soon followed by a frame.
bool VerbsConnection::delays_ack() {
  const uint64_t polls = burst_began_ - std::exchange(acked_at_, queues_->polls());
  const bool was_followed = polls == 0 ? burst_ > 1 : polls <= kPollsForAnswer;
  if (!was_followed || in_batch_ || !is_attended() || !host_.answers.is_worth_it() || !open_pack()) return false;
  begin_batch();
  count_in_burst();
  place(host_.answers);
  return true;
}

// Whether the batch is only such an acknowledgement, and may wait a poll longer.
bool VerbsConnection::awaits_answer() const {
  return wager_ == &host_.answers && pack_.frames == 1 && sends_->staged() == 0 && !flush_due_ && !blocked_ &&
         owed_ <= window_ / 2 && queues_->polls() - acked_at_ < kPollsForAnswer && is_attended();
}

bool VerbsConnection::open_pack() {
  if (credits_ == 0 || !sends_->has_room()) return false;
  pack_.packet = queues_->take_packet(kMaxFrame);
  if (pack_.packet != nullptr) --credits_;
  return pack_.packet != nullptr;
}

void VerbsConnection::close_pack() {
  if (pack_.packet == nullptr) return;
  const auto [packet, size, frames] = std::exchange(pack_, {});
  if (frames == 0) {
    ++credits_;
    return PacketPool::give_back(*packet);
  }
  store(packet->bytes, std::exchange(owed_, 0));
  host_.context.counts.packed_frames += frames;
  sends_->stage(*packet, size, frames, true);
}

void VerbsConnection::stage_flush() {
  Packet* packet = sends_->has_spare_room() ? queues_->take_packet(sizeof(uint64_t)) : nullptr;
  if (packet == nullptr) return queues_->defer(*this);
  flush_due_ = false;
  ++flushes_;
  sends_->stage_flush(*packet);
}

void VerbsConnection::ring() {
  if (!std::exchange(in_batch_, false)) return;
  close_pack();
  // A run of lone writes shares the flush of the next poll.
  if (flush_due_ && state_ == State::kOpen && (flushes_ == 0 || sends_->staged() > 1)) stage_flush();
  if (wager_ != nullptr) std::exchange(wager_, nullptr)->on_waited(now() - waiting_since_);
  sends_->ring();
  check_refusal();
}

// At a poll. A long burst is mostly followed by another.
void VerbsConnection::end_burst() {
  const bool has_lingered = in_batch_ && burst_began_ == queues_->polls() && burst_ > longest_unbatched_;
  if (flush_due_ && state_ == State::kOpen) {
    begin_batch();
    close_pack();
    stage_flush();
  }
  ring();
  if (has_lingered)
    longest_unbatched_ = burst_ > kLongestBurst && host_.streams.is_worth_it() ? kLongestUnpacked : kLongestBurst;
}

}  // namespace xfer::verbs
