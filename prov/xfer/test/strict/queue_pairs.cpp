// The life of queue pairs and shared receive queues.
#include <cinttypes>
#include <utility>

#include "strict/cards.hpp"
#include "strict/layer.hpp"
#include "strict/real.hpp"

using namespace strict;

namespace {

// A connection that has received this much has had time to set its timer.
constexpr uint64_t busy_connection = 64;

bool fits(const Model& model, const ibv_qp_init_attr& attr) {
  const auto max_sge = static_cast<uint32_t>(model.max_sge);
  return attr.cap.max_inline_data <= model.max_inline && attr.cap.max_send_sge <= max_sge &&
         (attr.srq != nullptr || attr.cap.max_recv_sge <= max_sge);
}

void watch(State& state, ibv_qp* qp, const Model& model, const ibv_qp_init_attr& attr) {
  CompletionQueue* send_cq = find(state.completion_queues, attr.send_cq);
  CompletionQueue* recv_cq = find(state.completion_queues, attr.recv_cq);
  SharedQueue* shared = find(state.shared_queues, attr.srq);
  if (attr.qp_type != IBV_QPT_RC || send_cq == nullptr || recv_cq == nullptr ||
      (attr.srq != nullptr && shared == nullptr))
    return;

  QueuePair& pair = state.queue_pairs[qp];
  pair.qp = qp;
  pair.model = &model;
  pair.cap = attr.cap;
  pair.signal_all = attr.sq_sig_all != 0;
  pair.send_cq = send_cq;
  pair.recv_cq = recv_cq;
  pair.shared = shared;
  pair.own.pd = qp->pd;
  pair.own.slots = attr.cap.max_recv_wr;
  pair.own.max_sge = attr.cap.max_recv_sge;
  send_cq->queue_pairs[qp->qp_num] = recv_cq->queue_pairs[qp->qp_num] = &pair;
  ++state.stats.queue_pairs;
  state.stats.most_queue_pairs_live = std::max<uint64_t>(state.stats.most_queue_pairs_live, state.queue_pairs.size());
  state.stats.granted_inline = attr.cap.max_inline_data;
  if (shared == nullptr) return;
  check_drained(state, *shared);
  ++shared->feeds[recv_cq];
  recv_cq->shared.insert(shared);
  check_room(state, *recv_cq);
}

void reset(QueuePair& pair) {
  pair.send_cq->outstanding -= pair.sends.size();
  pair.recv_cq->outstanding -= pair.own.posted.size();
  pair.sends.clear();
  pair.late_writes.clear();
  pair.own.posted.clear();
  pair.last_wqe.reset();
  pair.reads = pair.struck = 0;
  pair.receiving = pair.sending = pair.failed = pair.marker_seen = false;
}

bool drained(const QueuePair& pair) {
  return !pair.receiving || pair.marker_seen ||
         (pair.last_wqe && pair.recv_cq->times_emptied > pair.last_wqe->times_emptied);
}

void check_history(State& state, const QueuePair& pair) {
  if (!pair.connection) return;
  const Connection& connection = *pair.connection;
  if (connection.owes_notify && !connection.established)
    violate(state, rule::notify, "COMM_EST for queue pair %u never reached rdma_notify", pair.qp->qp_num);
  if (connection.settings.rnr_timer < 0 && pair.received >= busy_connection && !is_iwarp(pair.qp->context))
    violate(state, rule::rnr_timer, "queue pair %u received %" PRIu64 " messages with the default timer",
            pair.qp->qp_num, pair.received);
}

void forget(State& state, QueuePair& pair) {
  const uint32_t number = pair.qp->qp_num;
  if (SharedQueue* shared = pair.shared) {
    if (!drained(pair)) shared->undrained = number;
    pair.recv_cq->departed.insert(number);
    if (--shared->feeds[pair.recv_cq] == 0) {
      shared->feeds.erase(pair.recv_cq);
      pair.recv_cq->shared.erase(shared);
    }
  }
  reset(pair);
  pair.send_cq->queue_pairs.erase(number);
  pair.recv_cq->queue_pairs.erase(number);
  ibv_qp* qp = pair.qp;
  state.queue_pairs.erase(qp);
}

void note_settings(strict_verbs_connection& settings, const ibv_qp_attr& attr, int mask) {
  if ((mask & IBV_QP_AV) != 0) settings.applied_tos = attr.ah_attr.grh.traffic_class;
  if ((mask & IBV_QP_TIMEOUT) != 0) settings.applied_ack_timeout = attr.timeout;
  // rdma_cm sets its own timer along with the path.
  if ((mask & IBV_QP_MIN_RNR_TIMER) != 0 && ((mask & IBV_QP_AV) == 0 || attr.min_rnr_timer != 0))
    settings.rnr_timer = attr.min_rnr_timer;
}

}  // namespace

void strict::note_failure(State& state, QueuePair& pair) {
  if (std::exchange(pair.failed, true) || pair.shared == nullptr) return;
  raise_event(state, pair.qp->context, {.element = {.qp = pair.qp}, .event_type = IBV_EVENT_QP_LAST_WQE_REACHED});
}

void strict::force_failure(State& state, QueuePair& pair) {
  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_ERR;
  if (REAL(ibv_modify_qp)(pair.qp, &attr, IBV_QP_STATE) != 0)
    violate(state, rule::layer, "queue pair %u could not be made to fail", pair.qp->qp_num);
  note_failure(state, pair);
}

void strict::check_drained(State& state, SharedQueue& queue) {
  if (const auto number = std::exchange(queue.undrained, std::nullopt))
    violate(state, rule::srq_drain,
            "queue pair %u was destroyed without LAST_WQE_REACHED and then a drain, and its SRQ is still in use",
            *number);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (fails(*pd->context->device, "ibv_create_qp")) return nullptr;
  const Model& model = *Locked()->model;
  // No attribute gives the inline limit, so asking too much is how a program finds it, and breaks no rule.
  if (!fits(model, *qp_init_attr)) {
    errno = EINVAL;
    return nullptr;
  }
  ibv_qp_cap cap = qp_init_attr->cap;
  ++qp_init_attr->cap.max_send_wr;  // for a write that is held back
  ibv_qp* qp = REAL(ibv_create_qp)(pd, qp_init_attr);
  qp_init_attr->cap = cap;
  if (qp == nullptr) return nullptr;

  const Locked state;
  cap.max_inline_data = std::min(cap.max_inline_data, state->inline_clamp);
  if (qp_init_attr->srq != nullptr) cap.max_recv_wr = cap.max_recv_sge = 0;
  qp_init_attr->cap = cap;
  watch(*state, qp, model, *qp_init_attr);
  return qp;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  if (const int error = REAL(ibv_query_qp)(qp, attr, attr_mask, init_attr)) return error;
  const Locked state;
  if (const QueuePair* pair = find(state->queue_pairs, qp)) attr->cap = init_attr->cap = pair->cap;
  return 0;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const Locked state;
  QueuePair* pair = find(state->queue_pairs, qp);
  if (pair != nullptr && inherited(*state, pair->own.born, "ibv_modify_qp")) return EPERM;
  const int error = REAL(ibv_modify_qp)(qp, attr, attr_mask);
  if (error != 0 || pair == nullptr) return error;

  note_settings((pair->connection ? *pair->connection : pair->unclaimed).settings, *attr, attr_mask);
  if ((attr_mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) pair->read_depth = attr->max_rd_atomic;
  if ((attr_mask & IBV_QP_STATE) == 0) return 0;
  switch (attr->qp_state) {
    case IBV_QPS_RESET: reset(*pair); break;
    case IBV_QPS_RTR: pair->receiving = true; break;
    case IBV_QPS_RTS: pair->sending = true; break;
    case IBV_QPS_ERR: note_failure(*state, *pair); break;
    default: break;
  }
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  Locked state;
  if (QueuePair* pair = find(state->queue_pairs, qp)) {
    if (inherited(*state, pair->own.born, "ibv_destroy_qp")) return EPERM;
    if (!acknowledged(state, qp, "ibv_destroy_qp")) return EBUSY;
    check_history(*state, *pair);
    forget(*state, *pair);
    cancel_events(state, qp);
  }
  state.unlock();
  return REAL(ibv_destroy_qp)(qp);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  const Model& model = *Locked()->model;
  const ibv_srq_attr asked = srq_init_attr->attr;
  if (!model.shared_queues || asked.max_sge > static_cast<uint32_t>(model.max_sge)) {
    errno = model.shared_queues ? EINVAL : EOPNOTSUPP;
    return nullptr;
  }
  ibv_srq* srq = REAL(ibv_create_srq)(pd, srq_init_attr);
  if (srq == nullptr) return nullptr;
  srq_init_attr->attr = asked;

  const Locked state;
  SharedQueue& queue = state->shared_queues[srq];
  queue.pd = pd;
  queue.slots = asked.max_wr;
  queue.max_sge = asked.max_sge;
  return srq;
}

int ibv_destroy_srq(ibv_srq* srq) {
  Locked state;
  if (const SharedQueue* queue = find(state->shared_queues, srq)) {
    if (inherited(*state, queue->born, "ibv_destroy_srq")) return EPERM;
    if (!queue->feeds.empty() || !acknowledged(state, srq, "ibv_destroy_srq")) return EBUSY;
    state->shared_queues.erase(srq);
    cancel_events(state, srq);
  }
  state.unlock();
  return REAL(ibv_destroy_srq)(srq);
}
