// The sending half of an established queue pair. It is the one place where work requests get their flags.
#pragma once

#include <array>

#include "link/link.hpp"
#include "link/verbs/negotiation.hpp"

namespace xfer::verbs {

class SendQueue {
 public:
  // What a posted request holds until a completion at or after it retires it.
  struct Slot {
    enum class Kind : uint8_t { kPacket, kTransfer, kFlush, kOther };

    Kind kind;
    Packet* packet;  // for frames it is also the copy that is sent again after a failure
    Transfer* transfer;
    uint16_t frames = 0;
  };

  SendQueue(const Established& established, fi_xfer_rail_counts& counts);
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue();

  // The last slots are kept for credits, flushes and probes. The very last is for the marker: the empty write that is
  // posted on closing, whose completion shows that the queue has drained.
  [[nodiscard]] bool has_room() const { return outstanding() < kDataSlots; }
  [[nodiscard]] bool has_spare_room() const { return outstanding() < kSendQueueDepth - 1; }
  [[nodiscard]] bool empty() const { return outstanding() == 0; }

  // Each of these takes its slot even if the NIC refuses the request, which refusal() then tells.

  // Returns whether it went inline.
  [[gnu::always_inline]] bool send(Packet& packet, uint32_t size, uint16_t frames, bool want_completion) {
    send_part_ = {reinterpret_cast<uintptr_t>(packet.bytes), size, packet.local_key};
    const bool inlined = size <= inline_limit_;
    send_request_.send_flags = inlined ? IBV_SEND_INLINE : 0;
    ++counts_.packets;
    counts_.inline_packets += inlined ? 1 : 0;
    counts_.packet_bytes += size;
    if (post(send_request_, {Slot::Kind::kPacket, &packet, nullptr, frames}, want_completion))
      ++counts_.signalled_packets;
    return inlined;
  }

  [[nodiscard]] bool writes_inline(const Transfer& transfer) const {
    return transfer.write && transfer.local.length <= inline_limit_;
  }

  // Through `bounce` if there is one, and else from the transfer's registration.
  void transfer(Transfer& transfer, Packet* bounce);
  // Reads a byte of the peer's, which makes earlier writes visible there.
  void flush(Packet& into);
  // An empty write, which only the peer's NIC sees.
  void mark();

  [[nodiscard]] int refusal() const { return refusal_; }

  // `id` is the wr_id of a completion.
  [[nodiscard]] bool is_outstanding(uint64_t id) const { return id / 2 - retired_ < outstanding(); }
  [[nodiscard]] bool is_newest(uint64_t id) const { return id / 2 + 1 == posted_; }
  [[nodiscard]] const Slot& slot(uint64_t id) const { return slots_[id / 2 % slots_.size()]; }

  // Retires the oldest while they are packets, up to `id`. Returns their frames.
  uint32_t retire_packets(uint64_t id) {
    uint32_t frames = 0;
    uint64_t position = retired_;
    for (; position <= id / 2 && slot(position * 2).kind == Slot::Kind::kPacket; ++position) {
      frames += slot(position * 2).frames;
      PacketPool::give_back(*slot(position * 2).packet);
    }
    retired_ = position;
    return frames;
  }

  // The caller gives its packet back.
  Slot retire_oldest() { return slots_[retired_++ % slots_.size()]; }

 private:
  static constexpr uint32_t kDataSlots = kSendQueueDepth - 4;
  static constexpr uint32_t kSignalInterval = 16;

  [[nodiscard]] uint64_t outstanding() const { return posted_ - retired_; }

  // Returns whether it asked for a completion.
  [[gnu::always_inline]] bool post(ibv_send_wr& request, const Slot& slot, bool want_completion) {
    request.wr_id = posted_ * 2;
    slots_[posted_++ % slots_.size()] = slot;
    const bool signalled = want_completion || posted_ >= next_signal_ || !has_room();
    if (signalled) {
      request.send_flags |= IBV_SEND_SIGNALED;
      next_signal_ = posted_ + kSignalInterval;
    }
    ibv_send_wr* rejected = nullptr;
    // Nothing may follow a request that was refused.
    if (refusal_ == 0) [[likely]]
      refusal_ = ibv_post_send(queue_pair_, &request, &rejected);
    return signalled;
  }

  ibv_qp* queue_pair_;
  uint32_t inline_limit_;
  int refusal_ = 0;
  uint64_t posted_ = 0;
  uint64_t retired_ = 0;
  uint64_t next_signal_ = kSignalInterval;
  fi_xfer_rail_counts& counts_;
  ibv_sge send_part_{};
  ibv_send_wr send_request_{};
  PrivateData peer_;
  std::array<Slot, kSendQueueDepth + 1> slots_{};
};

}  // namespace xfer::verbs
