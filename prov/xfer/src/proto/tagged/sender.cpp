#include "proto/tagged/sender.hpp"

namespace xfer::tagged {

Send::Send(SendPool& pool, const TxAttr& asked) : Operation(asked, send_flags(asked), pool.sink_), pool_(pool) {}

void Send::destroy() {
  if (offer_) pool_.offers_.remove(offer_->id);
  pool_.sends_.destroy(*this);
}

std::string Send::describe() const {
  return format("%zu bytes", buffer.length()) + PendingText::tag_text((action & FI_TAGGED) != 0, attr.tag);
}

// For a message that has left, and so needs only its length remembered.
[[gnu::flatten]] void Sender::await_level(TxAttr attr, size_t length) {
  Send& send = pool_.sends_.make(pool_, attr);
  send.buffer.assign({nullptr, length});
  outbox_.await_level(send, session_.sent());
}

void Sender::send(const TxAttr& attr, const Buffer& payload) {
  Connection* clear = session_.clear_connection();
  if (clear != nullptr && payload.pieces().size() == 1 && !is_on_gpu(payload.front()) &&
      try_send<false>(session_, *clear, attr, payload.front().start, payload.length()))
    return;
  Send& send = pool_.sends_.make(pool_, attr);
  send.take_buffer(payload);
  if (session_.context().config.is_datagram) Outbox::report(send);  // and so its failure never is
  outbox_.submit(send, [&] { return post(send); });
}

bool Sender::post(Send& send) {
  const size_t length = send.buffer.length();
  if (send.has_begun) return post_eager(send);
  if (session_.context().is_closing()) {
    send.attr.flags |= wire::kClosing;
    return post_eager(send);
  }
  if (paused_) return false;
  if (length > session_.context().settings().eager_limit || send.attr.level == Level::kMatch) return post_offer(send);
  if (budget_cost(length) <= allowance_) return is_on_gpu(send.buffer) ? post_eager_from_gpu(send) : post_eager(send);
  if (over_budget_) return post_offer(send);
  if (!std::exchange(awaits_grant_, true)) session_.send(wire::kWant, bytes_of(uint64_t{length}));
  return false;
}

// A message cannot be taken back once it has begun, so all of it is fetched first.
[[gnu::noinline]] bool Sender::post_eager_from_gpu(Send& send) {
  const size_t length = send.buffer.length();
  if (length > kStagingBlock) return post_offer(send);
  GpuWork& work = GpuWork::of(send.gpu);
  const Piece fetched = gpu_.fetch(work, send.buffer, 0, length);
  if (work.failure) {
    outbox_.fail(send, Error(*work.failure));
    return true;
  }
  if (fetched.length == 0) return false;
  send.buffer.assign(fetched);
  return post_eager(send);
}

// Posts frames from the send's offset on, and returns whether the last one has gone.
bool Sender::post_eager(Send& send) {
  const TxAttr& attr = send.attr;
  const size_t length = send.buffer.length();
  while (!send.has_begun || send.offset != length) {
    // Each frame but the last fills whole packets of any MTU, and the last takes as much as a frame can.
    const size_t head = send.has_begun ? sizeof(FrameHeader) : first_frame_size(attr, length, 0);
    const size_t most = send.has_begun ? kMaxFrame - head : kMaxFramePayload;
    const size_t part = length - send.offset <= most ? length - send.offset : kMaxFramePayload - head;
    const bool last = send.offset + part == length;
    const auto copy = [&](std::byte* to) { send.buffer.read(send.offset, to, part); };
    if (send.has_begun) {
      const bool want_receipt = last && attr.level == Level::kTransmit;
      if (!session_.try_send(wire::kEagerMore, last ? attr.ack_flag() : 0, part, copy, want_receipt)) return false;
    } else {
      std::byte* frame = session_.connection().reserve(first_frame_size(attr, length, part));
      if (frame == nullptr) return false;
      send_eager(session_, session_.connection(), frame, attr, length, part, copy);
    }
    send.has_begun = true;
    send.offset += part;
  }
  outbox_.await_level(send, session_.sent());
  return true;
}

void Sender::restart(uint64_t allowance) {
  allowance_ = allowance;
  awaits_grant_ = over_budget_ = paused_ = false;
}

void Sender::on_grant(wire::Grant grant) {
  allowance_ += grant.bytes;
  over_budget_ = grant.kind == wire::kBudgetSpent;
  if (grant.kind != wire::kUnasked) awaits_grant_ = false;
  session_.pump();
}

void Sender::on_pause(bool paused) {
  paused_ = paused;
  session_.pump();
}

}  // namespace xfer::tagged
