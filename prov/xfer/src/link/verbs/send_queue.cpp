#include "link/verbs/send_queue.hpp"

namespace xfer::verbs {
namespace {

ibv_send_wr rdma_request(ibv_wr_opcode opcode, ibv_sge* part, uint64_t address, uint64_t key) {
  ibv_send_wr request{};
  request.opcode = opcode;
  request.sg_list = part;
  request.num_sge = part != nullptr ? 1 : 0;
  request.wr.rdma = {address, static_cast<uint32_t>(key)};
  return request;
}

}  // namespace

SendQueue::SendQueue(const Established& established, fi_xfer_rail_counts& counts)
    : queue_pair_(established.queue_pair()),
      inline_limit_(established.inline_limit()),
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

void SendQueue::transfer(Transfer& transfer, Packet* bounce) {
  ibv_sge part{reinterpret_cast<uintptr_t>(bounce != nullptr ? bounce->bytes : transfer.local.start),
               static_cast<uint32_t>(transfer.local.length),
               bounce != nullptr ? bounce->local_key : transfer.registration.local_key()};
  ibv_send_wr request =
      rdma_request(transfer.write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, &part, transfer.address, transfer.key);
  if (writes_inline(transfer)) request.send_flags = IBV_SEND_INLINE;
  (transfer.write ? counts_.bytes_written : counts_.bytes_read) += transfer.local.length;
  // A flush follows the writes that are to be visible.
  post(request, {Slot::Kind::kTransfer, bounce, &transfer}, !transfer.until_visible);
}

void SendQueue::flush(Packet& into) {
  ibv_sge part{reinterpret_cast<uintptr_t>(into.bytes), 1, into.local_key};
  ibv_send_wr request = rdma_request(IBV_WR_RDMA_READ, &part, peer_.flush_address, peer_.flush_key);
  post(request, {Slot::Kind::kFlush, &into, nullptr}, true);
}

void SendQueue::mark() {
  ibv_send_wr request = rdma_request(IBV_WR_RDMA_WRITE, nullptr, peer_.flush_address, peer_.flush_key);
  post(request, {Slot::Kind::kOther, nullptr, nullptr}, true);
}

}  // namespace xfer::verbs
