#include "link/verbs/connection.hpp"

namespace xfer::verbs {
namespace {

using Kind = SendQueue::Slot::Kind;

// A packet that is only a header of this type returns credits, and costs none.
constexpr uint8_t kCreditType = 0;

constexpr size_t kLargestPacked = kMaxFrame / 2;

}  // namespace

// Null if the frame is to have a packet of its own.
std::byte* VerbsConnection::reserve_in_pack(uint32_t size) {
  if (pack_.packet != nullptr) {
    const size_t start = round_up(pack_.size, kPackAlignment);
    if (start + size <= kMaxFrame) return pack_.packet->bytes + start;
    send_pack();
  }
  // Someone must send the pack if the application makes no further call. Whoever has armed the queues is asleep.
  if (size > kLargestPacked || !host_.context.settings.progress_thread || queues_->is_armed() || credits_ == 0 ||
      !sends_->has_room())
    return nullptr;
  pack_.packet = queues_->take_packet(kMaxFrame);
  if (pack_.packet == nullptr) return nullptr;
  --credits_;
  queues_->defer(*this);
  return pack_.packet->bytes;
}

void VerbsConnection::send_pack() {
  if (pack_.packet == nullptr) return;
  const auto [packet, size, frames] = std::exchange(pack_, {});
  if (frames == 0) {
    ++credits_;
    return PacketPool::give_back(*packet);
  }
  store(packet->bytes, std::exchange(owed_, 0));
  host_.context.counts.packed_frames += frames;
  sends_->send(*packet, size, frames, true);
  check_refusal();
}

void VerbsConnection::deliver_pack(const std::byte* packet, uint32_t size) {
  const auto deliver = [&](HeaderWord header, const std::byte* frame) { events->on_frame(*this, header, frame); };
  if (!unpack({packet, size}, deliver)) violated("a packet and its frames differ in size");
}

bool VerbsConnection::post_receive(Packet& packet) {
  ibv_sge part{reinterpret_cast<uintptr_t>(packet.bytes), kMaxFrame, packet.local_key};
  ibv_recv_wr request{reinterpret_cast<uintptr_t>(&packet) | kReceiveBit, nullptr, &part, 1};
  ibv_recv_wr* rejected = nullptr;
  errno = ibv_post_recv(negotiation_->queue_pair(), &request, &rejected);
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
  if (pack_.frames != 0) return send_pack();
  send_pack();
  Packet* packet = sends_->has_spare_room() ? queues_->take_packet(sizeof(FrameHeader)) : nullptr;
  if (packet == nullptr) return queues_->defer(*this);
  const uint32_t backing = 2 * window_ + kCreditPackets;
  if (queues_->shared_queue() != nullptr && window_ < kLargestWindow &&
      queues_->back_window(backed_packets_, backing)) {
    backed_packets_ = backing;
    owed_ += window_;
    window_ *= 2;
  }
  store(packet->bytes, FrameHeader{std::exchange(owed_, 0), sizeof(FrameHeader), kCreditType, 0});
  sends_->send(*packet, sizeof(FrameHeader), 0, queues_->is_large(*packet));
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
  retire_up_to(completion.wr_id);
  notify_if_writable();
}

void VerbsConnection::retire_up_to(uint64_t id) {
  uint32_t frames = sends_->retire_packets(id);
  while (sends_->is_outstanding(id)) {
    const SendQueue::Slot slot = sends_->retire_oldest();
    if (slot.kind == Kind::kPacket) [[likely]] {
      frames += slot.frames;
    } else if (slot.kind == Kind::kFlush) {
      for (Transfer* write : std::exchange(invisible_writes_, {})) end_transfer(*write, Transfer::Outcome::kDone);
    } else if (slot.kind == Kind::kTransfer && slot.transfer->until_visible) {
      invisible_writes_.push_back(slot.transfer);
    } else if (slot.kind == Kind::kTransfer) {
      if (slot.packet != nullptr && !slot.transfer->write)
        copy_payload(slot.transfer->local.start, slot.packet->bytes, slot.transfer->local.length);
      end_transfer(*slot.transfer, Transfer::Outcome::kDone);
    }
    if (slot.packet != nullptr) PacketPool::give_back(*slot.packet);
  }
  if (frames != 0) events->on_transmitted(frames);
}

void VerbsConnection::end_transfer(Transfer& transfer, Transfer::Outcome outcome) {
  transfer.registration = {};
  events->on_transfer(*this, transfer, outcome);
}

Connection::Start VerbsConnection::start(Transfer& transfer) {
  send_pack();
  Piece& local = transfer.local;
  const bool is_small = local.length <= kLargestBounce;
  const bool bounces = is_small && !sends_->writes_inline(transfer);
  const bool has_room = state_ == State::kOpen && sends_->has_room();
  Packet* bounce = has_room && bounces ? take_packet(local.length) : nullptr;
  if (!has_room || (bounces && bounce == nullptr)) {
    blocked_ = true;
    return Start::kBusy;
  }
  if (bounce != nullptr && transfer.write) copy_payload(bounce->bytes, local.start, local.length);
  if (!is_small) {
    const unsigned access = transfer.write ? kLocalRead : queues_->nic.read_target_access();
    std::optional<RemoteMr> pinned = nic->registration_of(local, transfer.whole, access);
    if (!pinned) return Start::kRefused;
    local.length = pinned->length;
    transfer.registration = std::move(pinned->registration);
  }
  sends_->transfer(transfer, bounce);
  if (transfer.until_visible) {
    flush_due_ = true;
    // One flush serves a batch of small writes, but a slice is timed by its own.
    transfer.timed ? flush_writes() : queues_->defer(*this);
  }
  check_refusal();
  return Start::kStarted;
}

void VerbsConnection::probe() {
  if (state_ == State::kConnecting) return probe_host();
  send_pack();
  // A queue without room holds a request that will complete or fail.
  if (state_ != State::kOpen || !sends_->has_room()) return;
  sends_->mark();
  check_refusal();
}

void VerbsConnection::flush_writes() {
  Packet* packet = sends_->has_spare_room() ? queues_->take_packet(1) : nullptr;
  if (packet == nullptr) return queues_->defer(*this);
  flush_due_ = false;
  sends_->flush(*packet);
}

void VerbsConnection::do_deferred_work() {
  send_pack();
  if (state_ == State::kOpen && flush_due_) {
    flush_writes();
    check_refusal();
  }
  if (state_ == State::kOpen && owed_ > window_ / 2) return_credits();
  notify_if_writable();
  send_pack();
}

}  // namespace xfer::verbs
