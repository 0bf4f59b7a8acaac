#include "link/verbs/connection.hpp"

namespace xfer::verbs {
namespace {

using Kind = SendQueue::Slot::Kind;

// A packet that is only a header of this type returns credits, and costs none.
constexpr uint8_t kCreditType = 0;
// So many show that a short send queue holds a stream back, and not only a burst.
constexpr unsigned kCrampingStalls = 64;
// mlx5 delivers a read up to this size in its completion, from where the CPU copies it.
constexpr size_t kLongestScatteredRead = 64;

}  // namespace

void VerbsConnection::deliver_pack(const std::byte* packet, uint32_t size) {
  const auto deliver = [&](HeaderWord header, const std::byte* frame) { events->on_frame(*this, header, frame); };
  if (!unpack({packet, size}, deliver)) violated("a packet and its frames differ in size");
}

bool VerbsConnection::post_receive(Packet& packet) {
  ibv_sge part{reinterpret_cast<uintptr_t>(packet.bytes), kMaxFrame, packet.local_key};
  ibv_recv_wr request{reinterpret_cast<uintptr_t>(&packet) | kReceiveBit, nullptr, &part, 1};
  ibv_recv_wr* rejected = nullptr;
  errno = std::abs(ibv_post_recv(negotiation_->queue_pair(), &request, &rejected));
  if (errno == 0) ++own_receives_posted_;
  return errno == 0;
}

void VerbsConnection::on_any_receive(const ibv_wc& completion, Packet& packet) {
  const bool own_queue = !own_receives_.empty();
  if (own_queue) --own_receives_posted_;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
    return fail(completion);
  if (!sends_) [[unlikely]] {
    if (port_ != 0) return violated("it sent before the dialler did");
    // The dialler's first packet has overtaken the last message of rdma_cm's handshake.
    open(negotiation_->establish());
  }
  const auto header = load<FrameHeader>(packet.bytes);
  if (completion.byte_len < sizeof header) [[unlikely]]
    return violated("a packet is shorter than a header");
  if (state_ == State::kOpen) credits_ += header.link_word;
  const bool costs_credit = header.type != kCreditType || header.size != sizeof header;
  if (header.size != completion.byte_len) [[unlikely]] {
    deliver_pack(packet.bytes, completion.byte_len);
  } else if (costs_credit) {
    events->on_frame(*this, std::bit_cast<HeaderWord>(header), packet.bytes);
  }
  if (state_ != State::kOpen) [[unlikely]]
    return;
  if (own_queue && !post_receive(packet)) return fail(Ending::kBroken, Error::from_errno("ibv_post_recv"));
  if (costs_credit && ++owed_ > window_ / 2) return_credits();
  notify_if_writable();
}

// Credits are normally returned in frames that go the other way. A peer that needs a packet for them only streams, so
// its window is doubled, which makes such packets rarer.
void VerbsConnection::return_credits() {
  ring();
  if (owed_ <= window_ / 2 || state_ != State::kOpen) return;  // a pack has carried them
  // On iWARP only a flush frees any slot, so the spare ones are left to that.
  const bool has_slot = is_iwarp_ ? sends_->has_room() : sends_->has_spare_room();
  Packet* packet = has_slot ? queues_->take_packet(sizeof(FrameHeader)) : nullptr;
  if (packet == nullptr) return queues_->defer(*this);
  const uint32_t backing = 2 * window_ + kCreditPackets;
  if (queues_->shared_queue() != nullptr && window_ < kLargestWindow &&
      queues_->back_window(backed_packets_, backing)) {
    backed_packets_ = backing;
    owed_ += window_;
    window_ *= 2;
  }
  store(packet->bytes, FrameHeader{std::exchange(owed_, 0), sizeof(FrameHeader), kCreditType, 0});
  sends_->stage(*packet, sizeof(FrameHeader), 0, queues_->is_large(*packet));
  sends_->ring();
  check_refusal();
}

void VerbsConnection::notify_if_writable() {
  if (blocked_ && state_ == State::kOpen && sends_->has_room()) [[unlikely]] {
    blocked_ = false;
    events->on_writable();
  }
}

void VerbsConnection::on_send_completion(const ibv_wc& completion) {
  if (!sends_ || !sends_->is_outstanding(completion.wr_id)) [[unlikely]]
    return;
  if (state_ == State::kDraining && sends_->is_newest(completion.wr_id)) marker_pending_ = false;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    if (completion.status == IBV_WC_REM_ACCESS_ERR) rejected_ = sends_->slot(completion.wr_id).transfer;
    return fail(completion);
  }
  if (is_iwarp_ && !confirms(completion.wr_id)) [[unlikely]]
    return;
  retire_up_to(completion.wr_id);
  notify_if_writable();
}

[[gnu::flatten]] void VerbsConnection::retire_up_to(uint64_t id) {
  uint32_t frames = sends_->retire_packets(id);
  while (sends_->is_outstanding(id)) {
    const SendQueue::Slot slot = sends_->retire_oldest();
    if (slot.kind == Kind::kPacket) [[likely]] {
      frames += slot.frames;
    } else if (slot.kind == Kind::kFlush) {
      --flushes_;
      for (Transfer* transfer : unflushed_) {
        transfer->changes = load<uint64_t>(slot.packet->bytes);
        end_transfer(*transfer, Transfer::Outcome::kDone);
      }
      unflushed_.clear();
    } else if (slot.kind == Kind::kTransfer) {
      if (slot.packet != nullptr && !slot.transfer->write)
        copy_payload(slot.transfer->local.start, slot.packet->bytes, slot.transfer->local.length);
      slot.transfer->until_visible ? unflushed_.push_back(slot.transfer)
                                   : end_transfer(*slot.transfer, Transfer::Outcome::kDone);
    }
    if (slot.packet != nullptr) PacketPool::give_back(*slot.packet);
  }
  if (frames != 0) events->on_transmitted(frames);
}

void VerbsConnection::end_transfer(Transfer& transfer, Transfer::Outcome outcome) {
  if (transfer.registration) transfer.registration = {};
  events->on_transfer(*this, transfer, outcome);
}

[[gnu::noinline]] Connection::Start VerbsConnection::refuse_for_now() {
  if (!std::exchange(blocked_, true) && !sends_->has_room() && sends_->is_short() && ++stalls_ == kCrampingStalls)
    cramped = queues_->send_depth(Depth::kDeep) == kDeepSendQueue;
  ring();
  return Start::kBusy;
}

// For a transfer whose Mr, if it has one, is of no use.
[[gnu::noinline]] Connection::Start VerbsConnection::find_memory(Transfer& transfer, Packet*& bounce,
                                                                 uint32_t& local_key) {
  Piece& local = transfer.local;
  if (is_on_gpu(local)) return Start::kRefused;
  if (local.length <= kLargestBounce) {
    bounce = take_packet(local.length);
    if (bounce == nullptr) return refuse_for_now();
    if (transfer.write) copy_payload(bounce->bytes, local.start, local.length);
    local_key = bounce->local_key;
    return Start::kStarted;
  }
  if (!queues_->nic.has_cache()) ring();  // so that the NIC works while the kernel pins
  std::optional<RemoteMr> pinned =
      nic->pin_cached(local, transfer.whole, transfer.write ? kLocalRead : queues_->nic.read_target_access());
  if (!pinned) return Start::kRefused;
  local.length = pinned->length;
  local_key = pinned->registration.local_key();
  transfer.registration = std::move(pinned->registration);
  return Start::kStarted;
}

Connection::Start VerbsConnection::start(Transfer& transfer) {
  if (sends_->is_chain_full()) [[unlikely]]
    ring();
  if (state_ != State::kOpen || !sends_->has_room()) [[unlikely]]
    return refuse_for_now();
  Packet* bounce = nullptr;
  uint32_t local_key = 0;
  if (!sends_->writes_inline(transfer)) [[likely]] {
    const unsigned access = transfer.write ? kLocalRead : queues_->nic.read_target_access();
    if (const RemoteMr* range = nic->range_of(transfer.local, access)) {
      local_key = range->registration.local_key();
      if (transfer.local.mr->gpu != nullptr) [[unlikely]] {
        if (!transfer.write && transfer.local.length <= kLongestScatteredRead) return Start::kRefused;
        host_.context.counts.gpu_direct_bytes += transfer.local.length;
      }
    } else if (const Start found = find_memory(transfer, bounce, local_key); found != Start::kStarted) {
      return found;
    }
  }
  begin_batch();
  const bool is_long = transfer.local.length >= SendQueue::kLongTransfer;
  if (is_long) [[unlikely]]
    close_pack();  // so that its frames do not wait behind this
  sends_->stage(transfer, bounce, local_key);
  flush_due_ |= transfer.until_visible;
  if (is_long) [[unlikely]] {
    burst_ = 0;
    // A slice of a striped write is timed by its own flush.
    if (transfer.until_visible && transfer.timed) stage_flush();
  }
  if (!is_held()) ring();
  return Start::kStarted;
}

void VerbsConnection::probe() {
  if (state_ == State::kConnecting) return probe_host();
  // A queue without room holds a request that will complete or fail.
  if (state_ == State::kOpen && sends_->has_room()) {
    begin_batch();
    close_pack();
    sends_->stage_marker();
  }
  ring();
}

void VerbsConnection::do_deferred_work() {
  if (awaits_answer()) return queues_->defer(*this);
  end_burst();
  if (state_ == State::kOpen && owed_ > window_ / 2) return_credits();
  notify_if_writable();
  ring();
}

}  // namespace xfer::verbs
