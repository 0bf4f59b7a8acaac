// Asynchronous events, real and injected, and the rule that events are acknowledged.
//
// async_fd cannot be swapped for a descriptor of ours, because libibverbs hands it to the kernel with each new queue.
// So an injected event rides on a real one: a hidden completion queue is made to overflow, and ibv_get_async_event
// puts the injected event in the place of the resulting IBV_EVENT_CQ_ERR.
#include <algorithm>
#include <chrono>
#include <utility>

#include "strict/layer.hpp"
#include "strict/real.hpp"

using namespace strict;

namespace {

// Its address is the cq_context of every carrier.
char carrier_mark;

// Null for the events of a port or a device.
const void* object_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR: return event.element.cq;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return event.element.srq;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return event.element.qp;
    default: return nullptr;
  }
}

bool overflow(const Device& device, Carrier& carrier) {
  carrier.pd = REAL(ibv_alloc_pd)(carrier.context);
  carrier.cq = REAL(ibv_create_cq)(carrier.context, 1, &carrier_mark, nullptr, 0);
  if (carrier.pd == nullptr || carrier.cq == nullptr) return false;
  const auto receives = static_cast<uint32_t>(carrier.cq->cqe) + 1;
  ibv_qp_init_attr init{};
  init.send_cq = init.recv_cq = carrier.cq;
  init.cap = {1, receives, 1, 1, 0};
  init.qp_type = IBV_QPT_RC;
  carrier.qp = REAL(ibv_create_qp)(carrier.pd, &init);
  if (carrier.qp == nullptr) return false;

  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_INIT;
  attr.port_num = 1;
  if (REAL(ibv_modify_qp)(carrier.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) != 0)
    return false;
  for (uint32_t i = 0; i < receives; ++i) {
    ibv_sge nowhere{};  // siw takes no receive without one
    ibv_recv_wr wr{0, nullptr, &nowhere, 1};
    ibv_recv_wr* bad = nullptr;
    if (device.real.post_recv(carrier.qp, &wr, &bad) != 0) return false;
  }
  attr.qp_state = IBV_QPS_ERR;
  return REAL(ibv_modify_qp)(carrier.qp, &attr, IBV_QP_STATE) == 0;
}

// Also withdraws the carrier's event if nobody has read it, and waits for its acknowledgement if somebody has.
void destroy(const Carrier& carrier) {
  if (carrier.qp != nullptr) REAL(ibv_destroy_qp)(carrier.qp);
  if (carrier.cq != nullptr) REAL(ibv_destroy_cq)(carrier.cq);
  if (carrier.pd != nullptr) REAL(ibv_dealloc_pd)(carrier.pd);
}

// The carrier stays listed meanwhile, so that another reader still knows its event for what it is.
void discard(Locked& state, std::list<Carrier>::iterator carrier) {
  carrier->spent = true;
  state.unlock();
  destroy(*carrier);
  state.lock();
  state->carriers.erase(carrier);
}

bool is_carried(const ibv_async_event& event) {
  return event.event_type == IBV_EVENT_CQ_ERR && event.element.cq->cq_context == &carrier_mark;
}

void note_taken(State& state, const ibv_async_event& event, Source source) {
  const void* object = object_of(event);
  if (object == nullptr) return;
  state.taken.push_back({.object = object, .source = source, .type = event.event_type});
  QueuePair* pair = find(state.queue_pairs, event.element.qp);
  if (pair == nullptr) return;
  if (event.event_type == IBV_EVENT_COMM_EST && pair->connection) pair->connection->owes_notify = true;
  if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED && !pair->last_wqe) {
    pair->failed = true;
    pair->last_wqe = {pair->recv_cq->times_emptied, state.serial};
  }
}

// Replaces a carrier's event with the injected one. False if that has been cancelled.
bool unload(Locked& state, ibv_async_event& event) {
  auto carrier = std::find_if(state->carriers.begin(), state->carriers.end(),
                              [&](const Carrier& each) { return !each.spent && each.cq == event.element.cq; });
  REAL(ibv_ack_async_event)(&event);
  if (carrier == state->carriers.end()) return false;
  event = carrier->event;
  note_taken(*state, event, Source::injection);
  discard(state, carrier);
  return true;
}

int raise_on_queue_pairs(State& state, ibv_event_type type) {
  const bool fatal = type != IBV_EVENT_COMM_EST;
  int raised = 0;
  for (auto& [qp, pair] : state.queue_pairs) {
    if (pair.own.born != generation() || !pair.receiving || pair.failed) continue;
    if (!fatal && !(pair.connection && pair.connection->accepting)) continue;
    if (raise_event(state, qp->context, {.element = {.qp = qp}, .event_type = type})) ++raised;
    if (fatal) force_failure(state, pair);
  }
  return raised;
}

int raise_on_devices(State& state, ibv_event_type type) {
  int raised = 0;
  for (auto& [context, device] : state.devices)
    if (raise_event(state, context, {.element = {.port_num = 1}, .event_type = type})) ++raised;
  for (auto& [qp, pair] : state.queue_pairs)
    if (type == IBV_EVENT_DEVICE_FATAL && pair.own.born == generation()) force_failure(state, pair);
  return raised;
}

int raise_on_queues(State& state, ibv_event_type type) {
  int raised = 0;
  if (type == IBV_EVENT_CQ_ERR) {
    for (auto& [cq, queue] : state.completion_queues)
      if (raise_event(state, cq->context, {.element = {.cq = cq}, .event_type = type})) ++raised;
  } else {
    for (auto& [srq, queue] : state.shared_queues)
      if (raise_event(state, srq->context, {.element = {.srq = srq}, .event_type = type})) ++raised;
  }
  return raised;
}

}  // namespace

bool strict::raise_event(State& state, ibv_context* context, const ibv_async_event& event) {
  Carrier carrier{.context = context, .event = event};
  if (!overflow(state.devices[context], carrier)) {
    violate(state, rule::layer, "event %d could not be raised", event.event_type);
    destroy(carrier);
    return false;
  }
  state.carriers.push_back(carrier);
  return true;
}

int strict::raise_everywhere(State& state, strict_verbs_event event) {
  switch (event) {
    case STRICT_VERBS_QP_FATAL: return raise_on_queue_pairs(state, IBV_EVENT_QP_FATAL);
    case STRICT_VERBS_QP_ACCESS_ERR: return raise_on_queue_pairs(state, IBV_EVENT_QP_ACCESS_ERR);
    case STRICT_VERBS_QP_REQ_ERR: return raise_on_queue_pairs(state, IBV_EVENT_QP_REQ_ERR);
    case STRICT_VERBS_COMM_EST: return raise_on_queue_pairs(state, IBV_EVENT_COMM_EST);
    case STRICT_VERBS_CQ_ERR: return raise_on_queues(state, IBV_EVENT_CQ_ERR);
    case STRICT_VERBS_SRQ_ERR: return raise_on_queues(state, IBV_EVENT_SRQ_ERR);
    case STRICT_VERBS_DEVICE_FATAL: return raise_on_devices(state, IBV_EVENT_DEVICE_FATAL);
    case STRICT_VERBS_PORT_ERR: return raise_on_devices(state, IBV_EVENT_PORT_ERR);
    case STRICT_VERBS_PORT_ACTIVE: return raise_on_devices(state, IBV_EVENT_PORT_ACTIVE);
    case STRICT_VERBS_GID_CHANGE: return raise_on_devices(state, IBV_EVENT_GID_CHANGE);
  }
  return 0;
}

void strict::cancel_events(Locked& state, const void* object) {
  for (;;) {
    auto carrier = std::find_if(state->carriers.begin(), state->carriers.end(), [&](const Carrier& each) {
      return !each.spent && each.born == generation() && (each.context == object || object_of(each.event) == object);
    });
    if (carrier == state->carriers.end()) return;
    discard(state, carrier);
  }
}

bool strict::acknowledged(Locked& state, const void* object, const char* call) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  for (;;) {
    auto event = std::find_if(state->taken.begin(), state->taken.end(),
                              [&](const TakenEvent& each) { return each.object == object; });
    if (event == state->taken.end()) return true;
    if (event->taker == std::this_thread::get_id() || std::chrono::steady_clock::now() > deadline) break;
    state.unlock();
    std::this_thread::sleep_for(1ms);
    state.lock();
  }
  violate(*state, rule::event_ack, "%s would wait for ever for an acknowledgement, and is refused", call);
  return false;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  for (;;) {
    if (const int result = REAL(ibv_get_async_event)(context, event)) return result;
    Locked state;
    if (!is_carried(*event)) {
      note_taken(*state, *event, Source::device);
      return 0;
    }
    if (unload(state, *event)) return 0;
  }
}

void ibv_ack_async_event(ibv_async_event* event) {
  const void* object = object_of(*event);
  if (object == nullptr) return;  // libibverbs counts no such event either
  const Locked state;
  auto taken = std::find_if(state->taken.begin(), state->taken.end(), [&](const TakenEvent& each) {
    return each.object == object && each.source != Source::channel && each.type == event->event_type;
  });
  if (taken == state->taken.end()) {
    violate(*state, rule::event_ack, "asynchronous event %d was acknowledged twice", event->event_type);
    return;
  }
  if (taken->source == Source::device) REAL(ibv_ack_async_event)(event);
  state->taken.erase(taken);
}
