// A system call costs more than all else that a small message does, so records share one where they can. They wait
// while the connection is held, during a poll, and in a long burst until the next poll.
#include "link/tcp/connection.hpp"

namespace xfer::tcp {
namespace {

constexpr size_t kLongestBatch = size_t{64} << 10;
// A frame waits behind no more payload than this.
constexpr size_t kMostMovingBytes = 4 * kLargestTransfer;
constexpr size_t kMostWrites = 256;

}  // namespace

std::byte* TcpConnection::reserve(uint32_t size) {
  if (has_room()) [[likely]]
    return out_.reserve(size);
  is_wanted_ = true;
  return nullptr;
}

void TcpConnection::seal(std::byte* record, HeaderWord header, bool want_receipt) {
  store(record, header.bits | (handled_ & kCountMask) | (want_receipt ? kWantsReceipt : 0));
  out_.commit(header.size());
  told_ = handled_;
  untold_bytes_ = 0;
  receipt_ = Receipt::kNone;
}

bool TcpConnection::commit(std::byte* frame, HeaderWord header, bool want_receipt) {
  if (is_stranger_ && events != &host_.context.callers) [[unlikely]] {
    is_stranger_ = false;
    host_.on_member(*this);
  }
  seal(frame, header, want_receipt);
  ++appended_;
  if (!host_.is_polling) is_answering_ = host_.polls - asked_at_ <= kPollsForAnswer;
  send_or_keep();
  return false;
}

// Short payload is copied into the record. The caller has made sure that its memory stands.
void TcpConnection::append(Kind kind, Bytes body, const Payload& payload) {
  const size_t inside = payload.piece.length <= kMaxFramePayload ? payload.piece.length : 0;
  const auto header = HeaderWord::of(sizeof(FrameHeader) + body.size() + inside, kOwnType, kind);
  std::byte* record = out_.reserve(header.size());
  copy_payload(record + sizeof header, body.data(), body.size());
  copy_payload(record + sizeof header + body.size(), payload.piece.start, inside);
  seal(record, header, false);
  ++appended_;
  if (inside != payload.piece.length) out_.attach(payload);
}

void TcpConnection::send_receipt(bool want_receipt) {
  seal(out_.reserve(sizeof(FrameHeader)), HeaderWord::of(sizeof(FrameHeader), kOwnType, kReceipt), want_receipt);
}

Connection::Start TcpConnection::start(Transfer& transfer) {
  if (is_on_gpu(transfer.local)) return Start::kRefused;
  std::vector<Transfer*>& transfers = transfer.write ? writes_ : reads_;
  if (!has_room() || moving_bytes_ >= kMostMovingBytes ||
      transfers.size() == (transfer.write ? kMostWrites : kMostReads)) {
    is_wanted_ = true;
    return Start::kBusy;
  }
  append(transfer.write ? kWrite : kRead, bytes_of(Span{transfer.key, transfer.address, transfer.local.length}),
         {transfer.write ? transfer.local : Piece{}});
  transfers.push_back(&transfer);
  moving_bytes_ += transfer.local.length;
  send_or_keep();
  return Start::kStarted;
}

void TcpConnection::release() {
  if (out_.has_unsent()) send_or_keep();
}

void TcpConnection::send_or_keep() {
  if (is_blocked_) return;
  if (out_.unsent() >= kLongestBatch) return flush();
  if (!is_held() && !host_.is_polling) {
    burst_ = std::exchange(burst_began_, host_.polls) == host_.polls ? burst_ + 1 : 1;
    if (burst_ <= longest_unbatched_ || !host_.is_attended()) return flush();
    if (burst_ <= kLongestBurst && wager_ == nullptr) {
      wager_ = &host_.streams;
      waiting_since_ = now();
    }
  }
  host_.defer(*this);
}

void TcpConnection::flush() {
  if (state_ != State::kOpen || !out_.has_unsent()) return;
  if (wager_ != nullptr) std::exchange(wager_, nullptr)->on_waited(now() - waiting_since_);
  const int error = out_.send(socket_);
  if (error != 0 && error != EAGAIN) return on_error(error);
  if (std::exchange(is_blocked_, error != 0) != is_blocked_)
    watch(EPOLL_CTL_MOD, is_blocked_ ? EPOLLIN | EPOLLOUT : EPOLLIN);
  drop_sent_receipts();
  if (!is_blocked_ && receipt_ != Receipt::kNone) host_.defer(*this);
}

void TcpConnection::drop_sent_receipts() {
  while (is_own(out_.oldest_header(), kReceipt) && out_.has_sent_oldest()) out_.pop();
}

bool TcpConnection::do_deferred_work() {
  const uint32_t retired = retired_;
  if (at_peers_kernel_ != retired_ && state_ == State::kOpen) on_count(at_peers_kernel_ & kCountMask);
  if (state_ == State::kDraining) {
    finish();
    return true;
  }
  if (is_blocked_) return retired != retired_;
  const bool may_wait = host_.polls - asked_at_ < kPollsForAnswer && host_.is_attended();
  if (receipt_ == Receipt::kSoon && may_wait && !out_.has_unsent()) {
    host_.defer(*this);
  } else if (receipt_ != Receipt::kNone) {
    if (receipt_ == Receipt::kSoon) is_answering_ = out_.has_unsent();
    send_receipt(false);
  }
  // A long burst is mostly followed by another.
  const bool has_lingered = burst_began_ + 1 == host_.polls && burst_ > longest_unbatched_;
  flush();
  if (has_lingered && std::exchange(burst_began_, 0) != 0)
    longest_unbatched_ = burst_ > kLongestBurst && host_.streams.is_worth_it() ? kLongestInStream : kLongestBurst;
  return retired != retired_;
}

// The peer has so many of our records. An older count is no news, since its kernel may have answered for it.
void TcpConnection::on_count(uint32_t count) {
  uint32_t due = (count - retired_) & kCountMask;
  if (due > kCountMask / 2) return;
  uint32_t frames = 0;
  const auto report = [&] {
    if (frames != 0) events->on_transmitted(std::exchange(frames, 0));
  };
  while (due != 0) {
    if (!out_.has_sent_oldest()) {
      violated("it has counted records that were never sent");
      break;
    }
    const auto header = out_.oldest_header();
    out_.pop();
    if (is_own(header, kReceipt)) continue;
    --due;
    at_peers_kernel_ += at_peers_kernel_ == retired_++ ? 1 : 0;
    frames += header.type() != kOwnType ? 1 : 0;
    answers_ -= is_own(header, kData) ? 1 : 0;
    if (!is_own(header, kWrite)) continue;
    report();
    end_transfer(writes_, Transfer::Outcome::kDone);
  }
  report();
  if (has_room() && std::exchange(is_wanted_, false)) events->on_writable();
}

// Ends the oldest of them.
void TcpConnection::end_transfer(std::vector<Transfer*>& transfers, Transfer::Outcome outcome) {
  Transfer& transfer = *transfers.front();
  transfers.erase(transfers.begin());
  moving_bytes_ -= transfer.local.length;
  events->on_transfer(*this, transfer, &transfer == rejected_ ? Transfer::Outcome::kRejected : outcome);
}

}  // namespace xfer::tcp
