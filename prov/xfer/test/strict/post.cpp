// Checks work requests and passes them on. What a NIC would refuse is refused, with the NIC's error code.
#include <algorithm>
#include <cinttypes>

#include "strict/keys.hpp"
#include "strict/late_writes.hpp"
#include "strict/layer.hpp"

namespace strict {
namespace {

bool is_send(const ibv_send_wr& wr) {
  return wr.opcode == IBV_WR_SEND || wr.opcode == IBV_WR_SEND_WITH_IMM || wr.opcode == IBV_WR_SEND_WITH_INV;
}
bool is_write(const ibv_send_wr& wr) {
  return wr.opcode == IBV_WR_RDMA_WRITE || wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
bool is_read(const ibv_send_wr& wr) { return wr.opcode == IBV_WR_RDMA_READ; }
bool is_atomic(const ibv_send_wr& wr) {
  return wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}
bool is_inline(const ibv_send_wr& wr) { return (wr.send_flags & IBV_SEND_INLINE) != 0; }

int check_list(State& state, std::span<const ibv_sge> list, uint32_t limit) {
  if (list.size() > limit) {
    violate(state, rule::sge_count, "%zu SGEs on a queue made for %u", list.size(), limit);
    return EINVAL;
  }
  if (std::any_of(list.begin(), list.end(), [](const ibv_sge& sge) { return sge.length == 0; }))
    violate(state, rule::empty_sge, "an SGE has length 0, and should be left out");
  return 0;
}

int check_shape(State& state, const QueuePair& pair, const ibv_send_wr& wr, uint64_t length) {
  if (is_inline(wr) && !is_send(wr) && !is_write(wr)) {
    violate(state, rule::inline_opcode, "opcode %d cannot be inline", wr.opcode);
    return EINVAL;
  }
  if (is_inline(wr) && length > pair.cap.max_inline_data) {
    violate(state, rule::inline_size, "%" PRIu64 " bytes inline, where %u were granted", length,
            pair.cap.max_inline_data);
    return ENOMEM;
  }
  const auto is_gpus = [&](const ibv_sge& sge) { return is_on_gpu(state, sge); };
  if (is_inline(wr) && std::ranges::any_of(sges(wr), is_gpus)) {
    violate(state, rule::gpu_inline, "%" PRIu64 " bytes of GPU memory are inline", length);
    return EFAULT;
  }
  if (is_read(wr) && length <= 64 && std::ranges::any_of(sges(wr), is_gpus))
    violate(state, rule::gpu_scatter, "a read of %" PRIu64 " bytes ends in GPU memory", length);
  if (is_read(wr) && wr.num_sge > pair.model->max_read_sge) {
    violate(state, rule::read_sge_count, "a read has %d SGEs, and the NIC takes %d", wr.num_sge,
            pair.model->max_read_sge);
    return EINVAL;
  }
  if (is_atomic(wr) && (!pair.model->atomics || wr.num_sge != 1 || length != 8 || wr.wr.atomic.remote_addr % 8 != 0)) {
    violate(state, rule::atomic, "%s",
            pair.model->atomics ? "not one aligned word of 8 bytes" : "the NIC has no atomics");
    return EINVAL;
  }
  if (const uint64_t limit = state.devices[pair.qp->context].max_message; length > limit) {
    violate(state, rule::message_size, "%" PRIu64 " bytes, on a port that takes %" PRIu64, length, limit);
    return EINVAL;
  }
  return check_list(state, sges(wr), pair.cap.max_send_sge);
}

int check_queue(State& state, const QueuePair& pair, const ibv_send_wr& wr, bool signalled) {
  const uint32_t number = pair.qp->qp_num;
  if (!pair.sending && !pair.failed) {
    violate(state, rule::post_state, "queue pair %u is not ready to send", number);
    return EINVAL;
  }
  if (pair.sends.size() >= pair.cap.max_send_wr) {
    violate(state, rule::send_queue_full, "all %u slots of queue pair %u are unretired", pair.cap.max_send_wr, number);
    return ENOMEM;
  }
  if (pair.failed) return 0;
  if ((is_read(wr) || is_atomic(wr)) && pair.read_depth == 0) {
    violate(state, rule::read_depth, "queue pair %u was connected with an initiator depth of 0", number);
    return EINVAL;
  }
  if (pair.sends.size() + 1 == pair.cap.max_send_wr && !signalled &&
      std::none_of(pair.sends.begin(), pair.sends.end(), [](const Send& send) { return send.signalled; }))
    violate(state, rule::unsignalled_full, "queue pair %u is full, and no completion will ever free it", number);
  return 0;
}

template <typename Address>
bool overlap(Address first, size_t first_length, Address second, size_t second_length) {
  return std::max(first, second) < std::min(first + first_length, second + second_length);
}

// Whether `later` sends what `read` has yet to fetch, or overwrites it. A read of a word or less is taken to be a
// flush, whose value does not matter.
bool depends_on(const Send& read, const Send& later, bool writes) {
  if (writes && read.length > 8 && read.rkey == later.rkey &&
      overlap(read.remote_address, read.length, later.remote_address, later.length))
    return true;
  for (const Piece& destination : read.pieces)
    for (const Piece& source : later.pieces)
      if (overlap(destination.address, destination.length, source.address, source.length)) return true;
  return false;
}

void check_fence(State& state, QueuePair& pair, const ibv_send_wr& wr, const Send& send) {
  if (pair.reads == 0) return;
  if ((wr.send_flags & IBV_SEND_FENCE) != 0) {
    for (Send& earlier : pair.sends) earlier.read = false;
    pair.reads = 0;
  } else if (!send.read && std::any_of(pair.sends.begin(), pair.sends.end(), [&](const Send& earlier) {
               return earlier.read && depends_on(earlier, send, is_write(wr));
             })) {
    violate(state, rule::fence, "a request overlaps an unfinished read on queue pair %u", pair.qp->qp_num);
  }
}

void track_buffers(State& state, QueuePair& pair, const ibv_send_wr& wr, Send& send) {
  const bool fetches = is_read(wr) || is_atomic(wr);
  if (!is_inline(wr)) send.pieces = locate(state, pair.qp->pd, sges(wr), fetches);
  // A fenced request may send what an earlier read has yet to bring.
  if (!fetches && (wr.send_flags & IBV_SEND_FENCE) == 0) send.digest = digest(send.pieces);
  check_fence(state, pair, wr, send);
}

void count(strict_verbs_stats& stats, const QueuePair& pair, const ibv_send_wr& wr, const Send& send) {
  if (send.signalled) ++stats.signalled;
  if (is_read(wr)) ++stats.reads;
  if (is_write(wr)) ++stats.writes;
  if (is_write(wr) && send.length == 0) ++stats.empty_writes;
  if (!is_send(wr)) return;
  ++stats.sends;
  if (is_inline(wr)) {
    ++stats.inline_sends;
    stats.largest_inline = std::max(stats.largest_inline, send.length);
  } else if (send.length > 0 && send.length <= pair.cap.max_inline_data) {
    ++stats.missed_inline;
  }
}

ibv_send_wr empty_write(uint64_t token) {
  ibv_send_wr wr{};
  wr.wr_id = token;
  wr.opcode = IBV_WR_RDMA_WRITE;
  wr.send_flags = IBV_SEND_SIGNALED;
  return wr;
}

bool due(std::optional<uint64_t>& countdown) {
  if (!countdown || (*countdown)-- > 0) return false;
  countdown.reset();
  return true;
}

// A struck send is signalled, or replaced by an empty write if it must not arrive. Polling its completion turns that
// into an error and fails the queue pair, so everything before it goes through.
void inject(State& state, QueuePair& pair, ibv_send_wr& wr) {
  if (due(state.faults.fail_after))
    wr = empty_write(wr.wr_id);
  else if (due(state.faults.lose_ack_after))
    wr.send_flags |= IBV_SEND_SIGNALED;
  else
    return;
  pair.struck = wr.wr_id;
  ++state.stats.injected;
}

int forward(State& state, QueuePair& pair, ibv_send_wr& wr) {
  ibv_send_wr* bad = nullptr;
  return state.devices[pair.qp->context].real.post_send(pair.qp, &wr, &bad);
}

int post_one(State& state, QueuePair& pair, const ibv_send_wr& wr) {
  if (inherited(state, pair.own.born, "ibv_post_send")) return EPERM;
  Send send;
  send.token = send_token | ++state.serial;
  send.wr_id = wr.wr_id;
  send.signalled = pair.signal_all || (wr.send_flags & IBV_SEND_SIGNALED) != 0;
  send.read = is_read(wr);
  send.held = pair.struck != 0;
  for (const ibv_sge& sge : sges(wr)) send.length += sge.length;
  if (const int error = check_shape(state, pair, wr, send.length)) return error;
  if (const int error = check_queue(state, pair, wr, send.signalled)) return error;

  ibv_send_wr copy = wr;
  copy.next = nullptr;
  copy.wr_id = send.token;
  if (is_read(wr) || is_write(wr)) {
    send.remote_address = wr.wr.rdma.remote_addr;
    send.rkey = wr.wr.rdma.rkey;
    copy.wr.rdma.rkey = real_key(send.rkey);
  } else if (is_atomic(wr)) {
    copy.wr.atomic.rkey = real_key(wr.wr.atomic.rkey);
  }
  if (!pair.failed) track_buffers(state, pair, wr, send);
  if (!send.held) {
    if (!pair.failed) {
      hold_back(state, pair, copy, send);
      if (wr.opcode != IBV_WR_RDMA_WRITE) release_late_writes(state, pair, send.token);
      if (is_send(wr)) inject(state, pair, copy);
    }
    if (const int error = forward(state, pair, copy)) {
      pair.struck = 0;
      return error;
    }
  }
  count(state.stats, pair, wr, send);
  if (send.read) ++pair.reads;
  pair.sends.push_back(std::move(send));
  ++pair.send_cq->outstanding;
  check_room(state, *pair.send_cq);
  return 0;
}

template <typename Forward>
int post_one(State& state, ReceiveQueue& queue, const ibv_recv_wr& wr, Forward forward) {
  if (inherited(state, queue.born, "posting a receive")) return EPERM;
  if (const int error = check_list(state, sges(wr), queue.max_sge)) return error;
  if (queue.posted.size() >= queue.slots) {
    violate(state, rule::recv_queue_full, "all %u receive slots are unretired", queue.slots);
    return ENOMEM;
  }
  Receive receive{wr.wr_id, locate(state, queue.pd, sges(wr), true)};
  ibv_recv_wr copy = wr;
  ibv_recv_wr* bad = nullptr;
  copy.next = nullptr;
  copy.wr_id = receive_token | ++state.serial;
  if (const int error = forward(&copy, &bad)) return error;
  queue.posted.emplace(copy.wr_id, std::move(receive));
  ++state.stats.receives;
  return 0;
}

template <typename Request, typename Post>
int post_chain(Request* request, Request** bad, Post post) {
  for (; request != nullptr; request = request->next) {
    if (const int error = post(*request)) {
      *bad = request;
      return error;
    }
  }
  return 0;
}

}  // namespace

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad) {
  const Locked state;
  QueuePair* pair = find(state->queue_pairs, qp);
  if (pair == nullptr) return state->devices[qp->context].real.post_send(qp, request, bad);
  ++state->stats.doorbells;
  return post_chain(request, bad, [&](const ibv_send_wr& wr) { return post_one(*state, *pair, wr); });
}

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad) {
  const Locked state;
  auto forward = std::bind_front(state->devices[qp->context].real.post_recv, qp);
  QueuePair* pair = find(state->queue_pairs, qp);
  if (pair == nullptr) return forward(request, bad);
  return post_chain(request, bad, [&](const ibv_recv_wr& wr) {
    if (const int error = post_one(*state, pair->own, wr, forward)) return error;
    ++pair->recv_cq->outstanding;
    check_room(*state, *pair->recv_cq);
    return 0;
  });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad) {
  const Locked state;
  auto forward = std::bind_front(state->devices[srq->context].real.post_srq_recv, srq);
  SharedQueue* queue = find(state->shared_queues, srq);
  if (queue == nullptr) return forward(request, bad);
  check_drained(*state, *queue);
  const int error =
      post_chain(request, bad, [&](const ibv_recv_wr& wr) { return post_one(*state, *queue, wr, forward); });
  for (auto& [cq, users] : queue->feeds) check_room(*state, *cq);
  return error;
}

void flush_held(State& state, QueuePair& pair) {
  pair.struck = 0;
  for (Send& send : pair.sends) {
    if (!send.held) continue;
    send.held = false;
    ibv_send_wr wr = empty_write(send.token);
    if (forward(state, pair, wr) != 0) violate(state, rule::layer, "a request behind a fault could not be flushed");
  }
}

}  // namespace strict
