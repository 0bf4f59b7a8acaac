// The sending half of an established queue pair. It is the one place where work requests get their flags.
#pragma once

#include <memory>

#include "link/link.hpp"
#include "link/verbs/negotiation.hpp"

namespace xfer::verbs {

// A request is posted at once, or else staged: it takes its slot, and ring() posts all such behind one doorbell.
class SendQueue {
 public:
  // What a request holds until a completion at or after it retires it.
  struct Slot {
    enum class Kind : uint8_t { kPacket, kTransfer, kFlush, kMarker };

    Kind kind;
    uint16_t frames;
    uint32_t size_or_key;  // a packet's size, or the lkey of a transfer's memory
    Packet* packet;        // for frames it is also the copy that is sent again after a failure
    Transfer* transfer;
  };

  // A transfer from this size on has a completion of its own, and does not wait for company.
  static constexpr size_t kLongTransfer = size_t{64} << 10;

  SendQueue(const Established& established, fi_xfer_rail_counts& counts);
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue();

  // The last slots are kept for an open pack, credits and flushes. The very last is for the marker: the empty write
  // that is posted on closing, whose completion shows that the queue has drained.
  [[nodiscard]] bool has_room() const { return added_ < room_until_; }
  [[nodiscard]] bool has_spare_room() const { return outstanding() < mask_ - 1; }
  [[nodiscard]] bool is_short() const { return mask_ == kShortSendQueue; }
  [[nodiscard]] bool empty() const { return outstanding() == 0; }

  // A request keeps its slot even if the NIC refuses it, which refusal() then tells.
  [[nodiscard]] int refusal() const { return refusal_; }

  // Posts a packet of one frame, while nothing is staged. Returns whether it went inline.
  [[gnu::always_inline]] bool send(Packet& packet, uint32_t size, bool want_completion) {
    send_part_ = {reinterpret_cast<uintptr_t>(packet.bytes), size, packet.local_key};
    send_request_.wr_id = added_ * 2;
    const bool inlined = add_packet(packet, size, 1);
    send_request_.send_flags = inlined ? IBV_SEND_INLINE : 0;
    if (is_signalled(want_completion)) {
      send_request_.send_flags |= IBV_SEND_SIGNALED;
      ++counts_.signalled_packets;
    }
    post(send_request_);
    return inlined;
  }

  // Returns whether it will go inline.
  bool stage(Packet& packet, uint32_t size, uint16_t frames, bool want_completion) {
    note_staged(want_completion);
    return add_packet(packet, size, frames);
  }
  // Through `bounce` if there is one.
  void stage(Transfer& transfer, Packet* bounce, uint32_t local_key) {
    note_staged(!transfer.until_visible);  // a flush follows the writes that are to be visible
    (transfer.write ? counts_.bytes_written : counts_.bytes_read) += transfer.local.length;
    slots_[added_++ & mask_] = {Slot::Kind::kTransfer, 0, local_key, bounce, &transfer};
  }
  // Reads the peer's flush word, which makes earlier writes visible there.
  void stage_flush(Packet& into);
  // An empty write, which only the peer's NIC sees.
  void stage_marker();
  void ring();

  [[nodiscard]] uint32_t staged() const { return staged_; }
  // Whether a doorbell should wait no longer, so that the NIC has work while the next chain is made.
  [[nodiscard]] bool is_chain_full() const { return staged_ >= full_chain_; }
  [[nodiscard]] bool has_staged_transfer() const {
    return staged_ != 0 && slots_[(added_ - 1) & mask_].kind == Slot::Kind::kTransfer;
  }

  // The CPU copies what is inline.
  [[nodiscard]] bool writes_inline(const Transfer& transfer) const {
    return transfer.write && transfer.local.length <= inline_limit_ && !is_on_gpu(transfer.local);
  }

  // `id` is the wr_id of a completion.
  [[nodiscard]] bool is_outstanding(uint64_t id) const { return id / 2 - retired() < outstanding(); }
  [[nodiscard]] bool is_newest(uint64_t id) const { return id / 2 + 1 == added_; }
  [[nodiscard]] bool has_flush_behind(uint64_t id) const { return id / 2 < last_flush_; }
  [[nodiscard]] bool is_read(uint64_t id) const {
    return slot(id).kind == Slot::Kind::kFlush || (slot(id).transfer != nullptr && !slot(id).transfer->write);
  }
  [[nodiscard]] const Slot& slot(uint64_t id) const { return slots_[id / 2 & mask_]; }

  // Retires the oldest while they are packets, up to `id`. Returns their frames.
  uint32_t retire_packets(uint64_t id) {
    uint32_t frames = 0;
    uint64_t position = retired();
    for (; position <= id / 2 && slot(position * 2).kind == Slot::Kind::kPacket; ++position) {
      frames += slot(position * 2).frames;
      PacketPool::give_back(*slot(position * 2).packet);
    }
    room_until_ = position + data_slots_;
    return frames;
  }

  // The caller gives its packet back.
  Slot retire_oldest() { return slots_[(room_until_++ - data_slots_) & mask_]; }

 private:
  static constexpr uint32_t kSpareSlots = 4;
  static constexpr uint32_t kSignalInterval = 16;
  static constexpr uint32_t kLongestChain = 32;

  [[nodiscard]] uint64_t retired() const { return room_until_ - data_slots_; }
  [[nodiscard]] uint64_t outstanding() const { return added_ - retired(); }

  void note_staged(bool want_completion) {
    ++staged_;
    wants_completion_ |= want_completion;
  }

  [[gnu::always_inline]] bool add_packet(Packet& packet, uint32_t size, uint16_t frames) {
    slots_[added_++ & mask_] = {Slot::Kind::kPacket, frames, size, &packet, nullptr};
    ++counts_.packets;
    counts_.packet_bytes += size;
    if (size > inline_limit_) return false;
    ++counts_.inline_packets;
    return true;
  }

  // For the newest request.
  [[gnu::always_inline]] bool is_signalled(bool want_completion) {
    if (!want_completion && added_ < next_signal_ && has_room()) return false;
    next_signal_ = added_ + kSignalInterval;
    return true;
  }

  [[gnu::always_inline]] void post(ibv_send_wr& first) {
    ibv_send_wr* rejected;  // NOLINT(cppcoreguidelines-init-variables): it is only written
    // Nothing may follow a request that was refused.
    if (refusal_ == 0) [[likely]]
      refusal_ = ibv_post_send(queue_pair_, &first, &rejected);
  }

  void describe(const Slot& slot, ibv_send_wr& request, ibv_sge& part) const;

  ibv_qp* queue_pair_;
  uint32_t inline_limit_;
  int refusal_ = 0;
  uint64_t mask_;  // also the depth
  uint64_t data_slots_ = mask_ - kSpareSlots;
  uint64_t added_ = 0;
  uint64_t room_until_ = data_slots_;
  uint64_t next_signal_ = kSignalInterval;
  uint32_t staged_ = 0;
  uint32_t full_chain_ = std::min<uint32_t>(kLongestChain, (mask_ + 1) / 2);
  bool wants_completion_ = false;  // for one of those that are staged
  std::unique_ptr<Slot[]> slots_;
  fi_xfer_rail_counts& counts_;
  ibv_sge send_part_{};
  ibv_send_wr send_request_{};
  PrivateData peer_;
  uint64_t last_flush_ = 0;  // its position
};

}  // namespace xfer::verbs
