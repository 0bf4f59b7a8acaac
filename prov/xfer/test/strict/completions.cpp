// Completion queues: their size, what polling retires, and their events.
#include <fcntl.h>

#include <cinttypes>

#include "strict/cards.hpp"
#include "strict/late_writes.hpp"
#include "strict/layer.hpp"
#include "strict/real.hpp"

using namespace strict;

namespace {

constexpr uint32_t poison = 0xdbdbdbdb;

// Soft-RoCE fills in or zeroes fields that NICs leave undefined.
void spoil(ibv_wc& wc, bool receive) {
  wc.wc_flags &= ~static_cast<unsigned>(IBV_WC_GRH);
  if (wc.status == IBV_WC_SUCCESS) {
    if (wc.opcode == IBV_WC_SEND || wc.opcode == IBV_WC_RDMA_WRITE) wc.byte_len = poison;
    return;
  }
  // No valid opcode, and IBV_WC_RECV the wrong way round.
  wc.opcode = static_cast<ibv_wc_opcode>(receive ? 0x5b : 0xdb);
  wc.byte_len = wc.imm_data = wc.src_qp = wc.wc_flags = poison;
  wc.pkey_index = wc.slid = static_cast<uint16_t>(poison);
  wc.sl = wc.dlid_path_bits = static_cast<uint8_t>(poison);
}

void check_unchanged(State& state, const QueuePair& pair, const Send& send) {
  if (send.digest && digest(send.pieces) != send.digest)
    violate(state, rule::buffer_changed,
            "the %" PRIu64 " bytes of request %#" PRIx64 " on queue pair %u changed before it was retired", send.length,
            send.wr_id, pair.qp->qp_num);
}

bool retire_sends(State& state, QueuePair& pair, ibv_wc& wc) {
  const uint64_t token = wc.wr_id;
  if (pair.sends.empty() || pair.sends.front().token > token) return false;
  const bool struck = token == pair.struck;
  if (struck) wc.status = IBV_WC_RETRY_EXC_ERR;
  while (!pair.sends.empty() && pair.sends.front().token <= token) {
    const Send& send = pair.sends.front();
    if (wc.status == IBV_WC_SUCCESS && !pair.failed) check_unchanged(state, pair, send);
    wc.wr_id = send.wr_id;
    if (send.read) --pair.reads;
    --pair.send_cq->outstanding;
    pair.sends.pop_front();
  }
  retire_late_writes(pair, token);
  if (pair.last_wqe && pair.send_cq == pair.recv_cq && (token & ~token_kind) > pair.last_wqe->serial)
    pair.marker_seen = true;
  if (wc.status == IBV_WC_RNR_RETRY_EXC_ERR)
    violate(state, rule::receiver_not_ready, "the peer of queue pair %u had no receive posted", wc.qp_num);
  if (struck) {
    force_failure(state, pair);
    flush_held(state, pair);
  }
  return true;
}

bool retire_receive(ReceiveQueue& queue, ibv_wc& wc) {
  auto node = queue.posted.extract(wc.wr_id);
  if (node) wc.wr_id = node.mapped().wr_id;
  return !node.empty();
}

bool retire_receive(QueuePair& pair, ibv_wc& wc) {
  if (!retire_receive(pair.receives(), wc)) return false;
  if (pair.shared == nullptr) --pair.recv_cq->outstanding;
  if (wc.status == IBV_WC_SUCCESS) ++pair.received;
  return true;
}

// False if a NIC would not have shown this completion.
bool retire(State& state, CompletionQueue* queue, ibv_wc& wc) {
  const bool receive = (wc.wr_id & token_kind) == receive_token;
  if (!receive && (wc.wr_id & token_kind) != send_token) return true;

  QueuePair** pair = queue != nullptr ? find(queue->queue_pairs, wc.qp_num) : nullptr;
  if (pair == nullptr) {
    // The queue pair is gone, or is an unwatched one on a watched shared queue.
    for (auto& [srq, shared] : state.shared_queues)
      if (retire_receive(shared, wc)) return queue == nullptr || !queue->departed.contains(wc.qp_num);
    return false;
  }
  if (!(receive ? retire_receive(**pair, wc) : retire_sends(state, **pair, wc))) return false;
  if (wc.status != IBV_WC_SUCCESS) note_failure(state, **pair);
  spoil(wc, receive);
  return true;
}

void check_polled(State& state, const ibv_comp_channel* channel) {
  for (auto& [cq, queue] : state.completion_queues) {
    if (queue.polled_since_armed || cq->channel != channel || (fcntl(channel->fd, F_GETFL) & O_NONBLOCK) != 0) continue;
    violate(state, rule::poll_after_arm, "waiting for a queue that was not polled after it was armed");
  }
}

}  // namespace

void strict::check_room(State& state, CompletionQueue& queue) {
  size_t requests = queue.outstanding;
  for (const SharedQueue* shared : queue.shared) requests += shared->posted.size();
  if (requests > queue.size && !queue.overrun)
    violate(state, rule::cq_overrun, "%zu requests could complete on a queue of %zu entries", requests, queue.size);
  queue.overrun = requests > queue.size;
}

int strict::poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
  const Locked state;
  CompletionQueue* queue = find(state->completion_queues, cq);
  if (queue != nullptr && inherited(*state, queue->born, "ibv_poll_cq")) return -EPERM;
  ++state->stats.polls;
  const auto poll = state->devices[cq->context].real.poll_cq;
  int kept = 0;
  bool emptied = false;
  while (kept < count && !emptied) {
    const int polled = poll(cq, count - kept, completions + kept);
    if (polled < 0) return kept > 0 ? kept : polled;
    emptied = polled < count - kept;
    for (ibv_wc& wc : std::span(completions + kept, static_cast<size_t>(polled)))
      if (retire(*state, queue, wc)) completions[kept++] = wc;
  }
  if (queue != nullptr) {
    queue->polled_since_armed = true;
    if (emptied) {
      ++queue->times_emptied;
      if (!queue->departed.empty()) queue->departed.clear();  // clearing visits every bucket
    }
  }
  return kept;
}

int strict::req_notify_cq(ibv_cq* cq, int solicited_only) {
  const Locked state;
  if (CompletionQueue* queue = find(state->completion_queues, cq)) {
    if (inherited(*state, queue->born, "ibv_req_notify_cq")) return EPERM;
    // With no queue pair yet, no completion can have slipped in before.
    queue->polled_since_armed = queue->queue_pairs.empty();
  }
  return state->devices[cq->context].real.req_notify_cq(cq, solicited_only);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return fails(*context->device, "ibv_create_comp_channel") ? nullptr : REAL(ibv_create_comp_channel)(context);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel, int comp_vector) {
  if (fails(*context->device, "ibv_create_cq")) return nullptr;
  ibv_cq* cq = REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
  if (cq == nullptr) return nullptr;
  cq->cqe = cqe;
  Locked()->completion_queues[cq].size = static_cast<size_t>(cqe);
  return cq;
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  const Locked state;
  if (const int error = REAL(ibv_resize_cq)(cq, cqe)) return error;
  if (CompletionQueue* queue = find(state->completion_queues, cq)) {
    cq->cqe = cqe;
    queue->size = static_cast<size_t>(cqe);
    check_room(*state, *queue);
  }
  return 0;
}

int ibv_destroy_cq(ibv_cq* cq) {
  Locked state;
  if (const CompletionQueue* queue = find(state->completion_queues, cq)) {
    if (inherited(*state, queue->born, "ibv_destroy_cq")) return EPERM;
    if (!queue->queue_pairs.empty() || !acknowledged(state, cq, "ibv_destroy_cq")) return EBUSY;
    state->completion_queues.erase(cq);
    cancel_events(state, cq);
  }
  state.unlock();
  return REAL(ibv_destroy_cq)(cq);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  check_polled(*Locked(), channel);
  if (const int result = REAL(ibv_get_cq_event)(channel, cq, cq_context)) return result;
  Locked()->taken.push_back({.object = *cq, .source = Source::channel});
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned int nevents) {
  Locked state;
  unsigned matched = 0;
  state->taken.remove_if([&](const TakenEvent& event) {
    if (event.object != cq || event.source != Source::channel || matched == nevents) return false;
    ++matched;
    return true;
  });
  if (matched < nevents)
    violate(*state, rule::event_ack, "%u completion events acknowledged, of %u taken", nevents, matched);
  state.unlock();
  REAL(ibv_ack_cq_events)(cq, matched);
}
