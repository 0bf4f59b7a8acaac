#include "link/tcp/send_buffer.hpp"

#include <sys/socket.h>

namespace xfer::tcp {

// It stays at least half free, so that each byte is moved only once on average.
void SendBuffer::make_room(size_t size) {
  constexpr size_t kSmallest = 256;
  const size_t wanted = std::max(std::bit_ceil(2 * this->size() + size), kSmallest);
  auto larger = wanted > capacity_ ? std::make_unique_for_overwrite<std::byte[]>(wanted) : nullptr;
  if (front_ != end_) std::memmove(larger ? larger.get() : bytes_.get(), at(front_), end_ - front_);
  start_ = front_;
  if (!larger) return;
  bytes_ = std::move(larger);
  capacity_ = wanted;
}

void SendBuffer::on_sent(size_t bytes) {
  if (!attachments_.empty()) {
    auto& [position, payload] = attachments_.front();
    const size_t of_payload = std::min(bytes - std::min(bytes, position - sent_), payload.piece.length);
    payload.advance(of_payload);
    bytes -= of_payload;
    if (payload.piece.length == 0) attachments_.pop_front();
  }
  sent_ += bytes;
}

// One call gathers an attachment and the records on both sides of it.
int SendBuffer::send(const Descriptor& socket) {
  while (has_unsent()) {
    size_t offered = unsent();
    ssize_t taken = -1;
    if (attachments_.empty()) {
      taken = ::send(socket.get(), at(sent_), offered, MSG_NOSIGNAL);
    } else {
      const auto& [position, payload] = attachments_.front();
      const size_t end = attachments_.size() > 1 ? std::next(attachments_.begin())->position : end_;
      std::array<iovec, 3> parts{
          {{at(sent_), position - sent_}, {payload.piece.start, payload.piece.length}, {at(position), end - position}}};
      offered = end - sent_ + payload.piece.length;
      msghdr message{};
      message.msg_iov = parts.data();
      message.msg_iovlen = parts.size();
      if (!payload.use([&] { taken = sendmsg(socket.get(), &message, MSG_NOSIGNAL); })) return ESTALE;
    }
    if (taken < 0) return errno;
    on_sent(taken);
    if (static_cast<size_t>(taken) != offered) return EAGAIN;
  }
  return 0;
}

void SendBuffer::trim() {
  if (std::exchange(end_at_trim_, end_) != end_ || size() != 0) return;
  bytes_.reset();
  capacity_ = 0;
  start_ = end_;
}

}  // namespace xfer::tcp
