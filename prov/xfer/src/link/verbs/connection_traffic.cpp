#include "link/verbs/connection.hpp"
#include "link/verbs/pack.hpp"

namespace xfer::verbs {
namespace {

using Kind = SendQueue::Slot::Kind;

// A packet that is only a header of this type returns credits, and costs none.
constexpr uint8_t kCreditType = 0;

// Up to this size a copy costs less than finding a registration.
constexpr size_t kLargestBounce = 4096;

constexpr size_t kLargestPacked = kMaxFrame / 2;

}  // namespace

Connection::Sent VerbsConnection::send_short(HeaderWord header, uint64_t first, uint64_t second, const void* payload,
                                             size_t length) {
  const auto fill = [&](std::byte * frame) __attribute__((always_inline)) {
    store(store(store(frame, header), first), second);
    copy_short(frame + header.size() - length, payload, length);
  };
  if (is_in_burst()) [[unlikely]] {
    const size_t start = round_up(pack_.size, kPackAlignment);
    if (pack_.packet == nullptr || start + kMaxFrameHeaders + kShortPayload > kMaxFrame) return Sent::kNo;
    fill(pack_.packet->bytes + start);
    pack_.size = start + header.size();
    ++pack_.frames;
    return Sent::kCopied;
  }
  Packet* packet = credits_ != 0 && sends_->has_room() ? rail_->take_spare_small_packet() : nullptr;
  if (packet == nullptr) [[unlikely]]
    return Sent::kNo;
  header.bits |= std::exchange(owed_, 0);
  fill(packet->bytes);
  --credits_;
  const bool inlined = sends_->send(*packet, header.size(), 1, false);
  check_refusal();
  return inlined ? Sent::kInline : Sent::kCopied;
}

std::byte* VerbsConnection::reserve(uint32_t size) {
  if (is_in_burst()) [[unlikely]] {
    if (std::byte* room = reserve_in_burst(size)) return room;
  }
  if (credits_ != 0 && sends_->has_room()) [[likely]] {
    reserved_ = take_packet(size);
    if (reserved_ != nullptr) [[likely]]
      return reserved_->bytes;
  }
  blocked_ = true;
  return nullptr;
}

// Null if the frame is to have a packet of its own.
std::byte* VerbsConnection::reserve_in_burst(uint32_t size) {
  if (pack_.packet != nullptr) {
    const size_t start = round_up(pack_.size, kPackAlignment);
    if (start + size <= kMaxFrame) return pack_.packet->bytes + start;
    send_pack();
  }
  // Whoever has armed the rail is asleep, and would not send the pack.
  if (size > kLargestPacked || !host_.options.may_pack || rail_->is_armed() || credits_ == 0 || !sends_->has_room())
    return nullptr;
  pack_.packet = rail_->take_packet(kMaxFrame);
  if (pack_.packet == nullptr) return nullptr;
  --credits_;
  rail_->chores.add_once(*this);
  return pack_.packet->bytes;
}

bool VerbsConnection::commit(FrameHeader header, bool want_receipt) {
  if (pack_.packet != nullptr) [[unlikely]] {
    const size_t start = round_up(pack_.size, kPackAlignment);
    store(pack_.packet->bytes + start, header);
    pack_.size = start + header.size;
    ++pack_.frames;
    return false;
  }
  Packet& packet = *std::exchange(reserved_, nullptr);
  header.link_word = std::exchange(owed_, 0);
  store(packet.bytes, header);
  --credits_;
  const bool inlined = sends_->send(
      packet, header.size, 1, want_receipt || rail_->is_large(packet));  // too dear to leave in an unsignalled tail
  check_refusal();
  return inlined;
}

void VerbsConnection::send_pack() {
  if (pack_.packet == nullptr) return;
  const auto [packet, size, frames] = std::exchange(pack_, {});
  if (frames == 0) {
    ++credits_;
    return PacketPool::give_back(*packet);
  }
  store(packet->bytes, std::exchange(owed_, 0));
  host_.counts.packed_frames += frames;
  sends_->send(*packet, size, frames, true);
  check_refusal();
}

void VerbsConnection::deliver_pack(const std::byte* packet, uint32_t size) {
  const auto deliver = [&](FrameHeader header, const std::byte* frame) { host_.events.on_frame(*this, header, frame); };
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
    if (announced_) return violated("it sent before the dialler did");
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
    host_.events.on_frame(*this, header, packet.bytes);
  }
  if (state_ != State::kOpen) [[unlikely]]
    return;
  if (own_queue && !post_receive(packet)) return fail(Ending::kBroken, Error::from_errno("ibv_post_recv"));
  if (costs_credit && ++owed_ > window_ / 2) return_credits();
  notify_if_writable();
}

// Credits ride on frames going the other way. There have been none, so a wider window will save packets like this.
void VerbsConnection::return_credits() {
  if (pack_.frames != 0) return send_pack();
  send_pack();
  Packet* packet = sends_->has_spare_room() ? rail_->take_packet(sizeof(FrameHeader)) : nullptr;
  if (packet == nullptr) return rail_->chores.add_once(*this);
  const uint32_t backing = 2 * window_ + kCreditPackets;
  if (rail_->shared_queue() != nullptr && window_ < kLargestWindow && rail_->back_window(backed_packets_, backing)) {
    backed_packets_ = backing;
    owed_ += window_;
    window_ *= 2;
  }
  store(packet->bytes, FrameHeader{std::exchange(owed_, 0), sizeof(FrameHeader), kCreditType, 0});
  sends_->send(*packet, sizeof(FrameHeader), 0, rail_->is_large(*packet));
  check_refusal();
}

void VerbsConnection::notify_if_writable() {
  if (blocked_ && state_ == State::kOpen && sends_->has_room()) [[unlikely]] {
    blocked_ = false;
    host_.events.on_writable(*this);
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
  leader().notify_if_writable();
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
        std::memcpy(slot.transfer->local, slot.packet->bytes, slot.transfer->length);
      end_transfer(*slot.transfer, Transfer::Outcome::kDone);
    }
    if (slot.packet != nullptr) PacketPool::give_back(*slot.packet);
  }
  if (frames != 0) host_.events.on_transmitted(*this, frames);
}

void VerbsConnection::end_transfer(Transfer& transfer, Transfer::Outcome outcome) {
  transfer.registration = {};
  if (std::exchange(transfer.paced, false)) leader().bundle_->on_slice_ended(*this, transfer.length);
  host_.events.on_transfer(transfer, outcome);
}

std::optional<Exposure> VerbsConnection::expose(const void* start, size_t length) {
  return rail_->device.expose_source(start, length);
}

Connection::Start VerbsConnection::start(Transfer& transfer) { return start_part(transfer, {}); }

Connection::Start VerbsConnection::stripe(Transfer& transfer, const Stripe& stripe) {
  if (peer_addresses.size() < 2 || most_rails() < 2 || state_ != State::kOpen)
    return start_part(transfer, stripe.whole);
  const Start started = bundle().stripe(transfer, stripe);
  if (started == Start::kBusy) blocked_ = true;
  return started;
}

Connection::Start VerbsConnection::start_part(Transfer& transfer, std::span<std::byte> whole) {
  send_pack();
  const bool bounces = transfer.length <= kLargestBounce && !sends_->writes_inline(transfer);
  const bool has_room = state_ == State::kOpen && sends_->has_room();
  Packet* bounce = has_room && bounces ? take_packet(transfer.length) : nullptr;
  if (!has_room || (bounces && bounce == nullptr)) {
    leader().blocked_ = true;
    return Start::kBusy;
  }
  if (bounce != nullptr && transfer.write) std::memcpy(bounce->bytes, transfer.local, transfer.length);
  if (transfer.length > kLargestBounce) {
    Device& device = rail_->device;
    const auto first = reinterpret_cast<uintptr_t>(whole.data());
    transfer.registration = device.cache().acquire_part(transfer.local, transfer.length, {first, first + whole.size()},
                                                        transfer.write ? kLocalRead : device.read_target_access());
    if (!transfer.registration) return Start::kRefused;
  }
  sends_->transfer(transfer, bounce);
  if (transfer.until_visible) {
    flush_due_ = true;
    // One flush serves a batch of small writes, but a slice is timed by its own.
    transfer.paced ? flush_writes() : rail_->chores.add_once(*this);
  }
  check_refusal();
  return Start::kStarted;
}

void VerbsConnection::probe() {
  if (state_ == State::kConnecting) return knock();
  send_pack();
  // A queue without room holds a request that will complete or fail.
  if (state_ != State::kOpen || !sends_->has_room()) return;
  sends_->mark();
  check_refusal();
}

void VerbsConnection::flush_writes() {
  Packet* packet = sends_->has_spare_room() ? rail_->take_packet(1) : nullptr;
  if (packet == nullptr) return rail_->chores.add_once(*this);
  flush_due_ = false;
  sends_->flush(*packet);
}

void VerbsConnection::do_chores() {
  send_pack();
  if (state_ == State::kOpen && flush_due_) {
    flush_writes();
    check_refusal();
  }
  if (state_ == State::kOpen && owed_ > window_ / 2) return_credits();
  leader().notify_if_writable();
  send_pack();
}

}  // namespace xfer::verbs
