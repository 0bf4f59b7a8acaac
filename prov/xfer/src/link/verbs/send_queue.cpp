#include "link/verbs/send_queue.hpp"

#include <array>

namespace xfer::verbs {

SendQueue::SendQueue(const Established& established, fi_xfer_rail_counts& counts)
    : queue_pair_(established.queue_pair()),
      inline_limit_(established.inline_limit()),
      mask_(established.send_depth()),
      slots_(std::make_unique<Slot[]>(mask_ + 1)),
      counts_(counts),
      peer_(established.peer()) {
  send_request_.opcode = IBV_WR_SEND;
  send_request_.sg_list = &send_part_;
  send_request_.num_sge = 1;
  counts.inline_limit = inline_limit_;
  ++counts.connections;
}

SendQueue::~SendQueue() {
  while (!empty()) {
    if (Packet* packet = retire_oldest().packet) PacketPool::give_back(*packet);
  }
}

void SendQueue::stage_flush(Packet& into) {
  note_staged(true);
  last_flush_ = added_;
  slots_[added_++ & mask_] = {Slot::Kind::kFlush, 0, into.local_key, &into, nullptr};
}

void SendQueue::stage_marker() {
  note_staged(true);
  slots_[added_++ & mask_] = {Slot::Kind::kMarker, 0, 0, nullptr, nullptr};
}

// It fills in only the fields that the opcode uses.
[[gnu::always_inline]] inline void SendQueue::describe(const Slot& slot, ibv_send_wr& request, ibv_sge& part) const {
  const auto address_of = [](const std::byte* start) { return reinterpret_cast<uintptr_t>(start); };
  request.sg_list = &part;
  request.num_sge = 1;
  if (slot.kind == Slot::Kind::kTransfer) {
    const Transfer& transfer = *slot.transfer;
    part = {address_of(slot.packet != nullptr ? slot.packet->bytes : transfer.local.start),
            static_cast<uint32_t>(transfer.local.length), slot.size_or_key};
    request.opcode = transfer.write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    request.wr.rdma = {transfer.address, static_cast<uint32_t>(transfer.key)};
    request.send_flags = writes_inline(transfer) ? IBV_SEND_INLINE : 0;
    if (part.length >= kLongTransfer && !transfer.until_visible) request.send_flags |= IBV_SEND_SIGNALED;
  } else if (slot.kind == Slot::Kind::kPacket) {
    part = {address_of(slot.packet->bytes), slot.size_or_key, slot.packet->local_key};
    request.opcode = IBV_WR_SEND;
    request.send_flags = part.length <= inline_limit_ ? IBV_SEND_INLINE : 0;
  } else {
    const bool flushes = slot.kind == Slot::Kind::kFlush;
    const uint32_t size = (peer_.flags & PrivateData::kHasFlushWord) != 0 ? sizeof(uint64_t) : 1;
    if (flushes) part = {address_of(slot.packet->bytes), size, slot.size_or_key};
    request.num_sge = flushes ? 1 : 0;
    request.opcode = flushes ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    request.wr.rdma = {peer_.flush_address, peer_.flush_key};
    request.send_flags = IBV_SEND_SIGNALED;
  }
}

void SendQueue::ring() {
  if (staged_ == 0) return;
  std::array<ibv_send_wr, kLongestChain + kSpareSlots> requests;
  std::array<ibv_sge, requests.size()> parts;
  while (staged_ != 0) {
    const uint32_t count = std::min<uint32_t>(staged_, requests.size());
    const uint64_t first = added_ - staged_;
    for (uint32_t index = 0; index < count; ++index) {
      ibv_send_wr& request = requests[index];
      request.wr_id = (first + index) * 2;
      request.next = &request + 1;
      describe(slots_[(first + index) & mask_], request, parts[index]);
    }
    ibv_send_wr& last = requests[count - 1];
    last.next = nullptr;
    staged_ -= count;
    if (staged_ == 0 && is_signalled(std::exchange(wants_completion_, false))) {
      last.send_flags |= IBV_SEND_SIGNALED;
      if (last.opcode == IBV_WR_SEND) ++counts_.signalled_packets;
    }
    post(requests[0]);
  }
}

}  // namespace xfer::verbs
