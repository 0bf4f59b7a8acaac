#include "strict/late_writes.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <utility>

#include "strict/layer.hpp"
#include "strict/real.hpp"

namespace strict {
namespace {

// Through the kernel, since registered pages need not be mapped any more.
bool gather(const ibv_send_wr& wr, const Send& send, std::vector<char>& bytes) {
  std::vector<iovec> from;
  if ((wr.send_flags & IBV_SEND_INLINE) != 0)
    for (const ibv_sge& sge : sges(wr)) from.push_back({reinterpret_cast<void*>(sge.addr), sge.length});
  for (const Piece& piece : send.pieces) from.push_back({piece.address, piece.length});
  bytes.resize(send.length);
  const iovec to{bytes.data(), bytes.size()};
  return syscall(SYS_process_vm_readv, getpid(), &to, 1UL, from.data(), from.size(), 0UL) ==
         static_cast<long>(bytes.size());
}

}  // namespace

LateWrite::~LateWrite() {
  if (mr != nullptr && born == generation()) REAL(ibv_dereg_mr)(mr);
}

void hold_back(State& state, QueuePair& pair, ibv_send_wr& wr, const Send& send) {
  // A fenced write may send what an earlier read has yet to bring.
  if (wr.opcode != IBV_WR_RDMA_WRITE || send.length == 0 || (wr.send_flags & IBV_SEND_FENCE) != 0) return;
  if (!std::exchange(state.faults.hold_back_write, false)) return;
  LateWrite& late = pair.late_writes.emplace_back();
  if (gather(wr, send, late.bytes)) {
    late.mr = REAL(ibv_reg_mr_iova2)(pair.qp->pd, late.bytes.data(), late.bytes.size(),
                                     reinterpret_cast<uintptr_t>(late.bytes.data()), IBV_ACCESS_RELAXED_ORDERING);
  }
  if (late.mr == nullptr) {
    pair.late_writes.pop_back();
    violate(state, rule::layer, "a write could not be copied and pinned, so it was not held back");
    return;
  }
  late.remote_address = wr.wr.rdma.remote_addr;
  late.rkey = wr.wr.rdma.rkey;
  wr.num_sge = 0;
  wr.send_flags &= ~static_cast<unsigned>(IBV_SEND_INLINE);
  ++state.stats.injected;
}

void release_late_writes(State& state, QueuePair& pair, uint64_t token) {
  for (LateWrite& late : pair.late_writes) {
    if (late.before != 0) continue;
    late.before = token;
    ibv_sge sge{reinterpret_cast<uintptr_t>(late.bytes.data()), static_cast<uint32_t>(late.bytes.size()),
                late.mr->lkey};
    ibv_send_wr wr{};
    wr.wr_id = send_token;  // older than every request, so a completion of it is dropped
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.opcode = IBV_WR_RDMA_WRITE;
    wr.wr.rdma = {late.remote_address, late.rkey};
    ibv_send_wr* bad = nullptr;
    if (state.devices[pair.qp->context].real.post_send(pair.qp, &wr, &bad) != 0)
      violate(state, rule::layer, "a write that was held back could not be posted");
  }
}

void retire_late_writes(QueuePair& pair, uint64_t token) {
  pair.late_writes.remove_if([&](const LateWrite& late) { return late.before != 0 && late.before <= token; });
}

}  // namespace strict
