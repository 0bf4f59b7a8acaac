// Records are read into the link's scratch buffer, and handled there. Long payload is read straight into its place.
#include <sys/socket.h>

#include "link/tcp/connection.hpp"

namespace xfer::tcp {
namespace {

// Where long payload may come next, little is read ahead, since that part of it has to be copied.
constexpr size_t kShortRead = 512;
constexpr unsigned kMostReadsInPoll = 16;

}  // namespace

bool TcpConnection::receive() {
  bool is_full = true;
  size_t total = 0;
  for (unsigned reads = 0; is_full && reads < kMostReadsInPoll; ++reads) total += read_some(is_full);
  if (total == 0) return false;
  is_probing_ = false;
  if (handled_ - told_ >= kWindow / 8 || untold_bytes_ >= kWindowBytes / 8) owe(Receipt::kNow);
  return true;
}

// `is_full` says whether there may be more.
size_t TcpConnection::read_some(bool& is_full) {
  std::byte* const scratch = host_.scratch.data();
  const size_t kept = unparsed_.size();
  const size_t wanted = is_deaf_ ? 0 : sink_.piece.length;
  const size_t ahead = wanted != 0 || is_stranger_ ? kShortRead : reads_.empty() ? Host::kLongestRead : kMaxFrame;
  ssize_t got = -1;
  if (wanted == 0) {
    got = recv(socket_.get(), scratch + kept, ahead, 0);
  } else {
    std::array<iovec, 2> parts{{{sink_.piece.start, wanted}, {scratch, ahead}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    if (!sink_.use([&] { got = recvmsg(socket_.get(), &message, 0); })) errno = EFAULT;
  }
  is_full = got == static_cast<ssize_t>(wanted + ahead);
  if (got <= 0) {
    if (got < 0 && errno == EFAULT) {
      on_bad_memory();
    } else if (got == 0 || errno != EAGAIN) {
      on_error(got == 0 ? 0 : errno);
    }
    return 0;
  }
  const size_t placed = std::min<size_t>(got, wanted);
  if (placed != 0) on_payload(placed);
  copy_payload(scratch, unparsed_.data(), kept);
  parse({scratch, kept + got - placed});
  return got;
}

void TcpConnection::parse(Bytes input) {
  while (!is_deaf_ && !input.empty()) {
    if (sink_.piece.length != 0) {
      input = input.subspan(take_payload(input));
      continue;
    }
    if (input.size() < sizeof(FrameHeader)) break;
    if (!has_preamble_) [[unlikely]] {
      on_preamble(load<Preamble>(input.data()));
      input = input.subspan(sizeof(Preamble));
      continue;
    }
    const auto header = load<HeaderWord>(input.data());
    if (header.size() < sizeof header || header.size() > (is_stranger_ ? kLargestGreeting : kMaxFrame)) [[unlikely]] {
      violated("a record has an impossible size");
    } else if (header.size() <= input.size()) {
      is_stranger_ ? on_strangers_record(header, input.data()) : on_record(header, input.data());
      input = input.subspan(header.size());
    } else {
      break;
    }
  }
  unparsed_.assign(is_deaf_ ? input.end() : input.begin(), input.end());
}

// A stranger may greet once, and then only ask whether this host is still there.
void TcpConnection::on_strangers_record(HeaderWord header, const std::byte* record) {
  if (has_greeting_ && is_own(header, kReceipt)) return;
  if (header.type() == kOwnType || std::exchange(has_greeting_, true)) return violated("it did not wait for a welcome");
  ++handled_;
  is_announced_ = true;
  events->on_established(*this);
  events->on_frame(*this, header, record);
}

void TcpConnection::on_record(HeaderWord header, const std::byte* record) {
  const auto word = static_cast<uint32_t>(header.bits);
  if (((word ^ retired_) & kCountMask) != 0) on_count(word & kCountMask);
  if (is_deaf_) [[unlikely]]
    return;
  untold_bytes_ += header.size();
  if (header.type() == kOwnType) {
    if ((word & kWantsReceipt) != 0 && handled_ != told_) owe(Receipt::kNow);
    return on_own_record(header, {record + sizeof header, header.size() - sizeof header});
  }
  ++handled_;
  has_greeting_ = true;
  if ((word & kWantsReceipt) != 0 && receipt_ == Receipt::kNone) {
    asked_at_ = host_.polls;
    const bool waits = is_answering_ && host_.is_attended() && wager_ == nullptr && host_.answers.is_worth_it();
    if (waits) {
      wager_ = &host_.answers;
      waiting_since_ = now();
    }
    owe(waits ? Receipt::kSoon : Receipt::kNow);
  }
  events->on_frame(*this, header, record);
}

void TcpConnection::owe(Receipt receipt) {
  if (state_ != State::kOpen || is_stranger_) return;
  receipt_ = std::max(receipt_, receipt);
  host_.defer(*this);
}

void TcpConnection::on_own_record(HeaderWord header, Bytes body) {
  if (header.flags() == kReceipt) return;
  if (!has_greeting_) return violated("its first record is no greeting");
  switch (header.flags()) {
    case kRead:
    case kWrite: return on_request(header.flags() == kWrite, body);
    case kData:
      if (reads_.empty()) return violated("it sent payload that was not asked for");
      return expect({reads_.front()->local}, body);
    case kRejected: {
      drop_sent_receipts();
      const HeaderWord next = out_.oldest_header();
      const std::vector<Transfer*>& transfers = is_own(next, kRead) ? reads_ : writes_;
      if ((!is_own(next, kRead) && !is_own(next, kWrite)) || transfers.empty())
        return violated("it rejected a request that was not made");
      rejected_ = transfers.front();
      return fail(Ending::kBroken, {FI_EIO, "it rejected a key"});
    }
    default: return violated("a record has an unknown kind");
  }
}

void TcpConnection::on_request(bool is_write, Bytes body) {
  const Span span = body.size() >= sizeof(Span) ? load<Span>(body.data()) : Span{};
  if (span.length == 0 || span.length > kLargestTransfer || (!is_write && answers_ == kMostReads))
    return violated("a read or write is impossible");
  // A connection that is closing gives no more access. No frame may be delivered before a write that went ahead of it.
  if (state_ != State::kOpen) {
    is_deaf_ = is_write;
    return;
  }
  const std::optional<Payload> payload = host_.nic.find(span, is_write ? kRemoteWrite : kRemoteRead);
  if (!payload) return reject();
  if (is_write) return expect(*payload, body.subspan(sizeof span));
  const auto answer = [&] {
    ++handled_;
    ++answers_;
    append(kData, {}, *payload);
  };
  payload->use(answer) ? send_or_keep() : reject();
}

// `inside` is what the record itself has of the payload: all or nothing.
void TcpConnection::expect(Payload payload, Bytes inside) {
  if (!inside.empty() && inside.size() != payload.piece.length) return violated("a record has the wrong payload");
  sink_ = std::move(payload);
  if (!inside.empty()) take_payload(inside);
}

// Returns how much of the input it was.
size_t TcpConnection::take_payload(Bytes input) {
  const size_t part = std::min(input.size(), sink_.piece.length);
  sink_.use([&] { copy_payload(sink_.piece.start, input.data(), part); }) ? on_payload(part) : on_bad_memory();
  return part;
}

void TcpConnection::on_payload(size_t bytes) {
  sink_.advance(bytes);
  if (sink_.piece.length != 0) return;
  ++handled_;
  if (std::exchange(sink_, {}).exposure) return owe(Receipt::kNow);
  end_transfer(reads_, Transfer::Outcome::kDone);
  if (has_room() && std::exchange(is_wanted_, false)) events->on_writable();
}

void TcpConnection::on_bad_memory() {
  if (sink_.exposure) return reject();
  is_deaf_ = true;
  on_error(EFAULT);
}

// As on a NIC, nothing behind the request takes effect. The peer closes the connection, once it has read why.
void TcpConnection::reject() {
  is_deaf_ = true;
  sink_ = {};
  append(kRejected);
  send_or_keep();
}

}  // namespace xfer::tcp
