// The records that a connection has yet to send, behind those that it keeps until the peer has them.
#pragma once

#include <list>

#include "base/descriptor.hpp"
#include "link/tcp/soft_nic.hpp"

namespace xfer::tcp {

class SendBuffer {
 public:
  // Room for a record, until the next call that is not const.
  std::byte* reserve(size_t size) {
    if (end_ + size > start_ + capacity_) [[unlikely]]
      make_room(size);
    return at(end_);
  }
  void commit(size_t size) { end_ += size; }
  // Payload that follows the newest record. It is sent from where it lies.
  void attach(Payload payload) { attachments_.push_back({end_, std::move(payload)}); }

  // Gives the socket all that it takes. Returns 0 if nothing is left, and else an errno value.
  int send(const Descriptor& socket);

  // In bytes of records.
  [[nodiscard]] size_t size() const { return end_ - front_; }
  [[nodiscard]] size_t unsent() const { return end_ - sent_; }
  [[nodiscard]] bool has_unsent() const { return sent_ != end_ || !attachments_.empty(); }

  // With no record, it has a size of 0.
  [[nodiscard]] HeaderWord oldest_header() const { return size() != 0 ? load<HeaderWord>(at(front_)) : HeaderWord{}; }
  [[nodiscard]] Bytes oldest() const { return {at(front_), oldest_header().size()}; }
  [[nodiscard]] bool has_sent_oldest() const {
    const size_t end = front_ + oldest_header().size();
    return size() != 0 && end <= sent_ && (attachments_.empty() || end < attachments_.front().position);
  }
  void pop() { front_ += oldest().size(); }

  // Frees its memory if it is empty, and has been at the last call too.
  void trim();

 private:
  struct Attachment {
    size_t position;
    Payload payload;
  };

  [[nodiscard]] std::byte* at(size_t position) const { return bytes_.get() + (position - start_); }
  void make_room(size_t size);
  void on_sent(size_t bytes);

  std::unique_ptr<std::byte[]> bytes_;
  size_t capacity_ = 0;
  // Positions count all the bytes of records that there have been.
  size_t start_ = 0;  // of bytes_
  size_t front_ = 0;
  size_t sent_ = 0;
  size_t end_ = 0;
  size_t end_at_trim_ = 0;
  std::list<Attachment> attachments_;
};

}  // namespace xfer::tcp
