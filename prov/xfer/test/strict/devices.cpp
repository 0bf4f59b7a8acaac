// Opens devices, takes over their inline calls, and reports the limits of the chosen NIC.
#include "strict/cards.hpp"
#include "strict/layer.hpp"
#include "strict/real.hpp"

#undef ibv_query_port

using namespace strict;

namespace {

void apply_limits(const State& state, ibv_device_attr& attr) {
  const Model& model = *state.model;
  attr.max_cqe = std::min(attr.max_cqe, state.most_completions);
  attr.max_sge = std::min(attr.max_sge, model.max_sge);
  attr.max_sge_rd = std::min(attr.max_sge_rd, model.max_read_sge);
  attr.max_srq_sge = std::min(attr.max_srq_sge, model.max_sge);
  attr.max_qp_rd_atom = std::min(attr.max_qp_rd_atom, model.read_depth);
  attr.max_qp_init_rd_atom = std::min(attr.max_qp_init_rd_atom, model.read_depth);
  if (!model.shared_queues) attr.max_srq = attr.max_srq_wr = attr.max_srq_sge = 0;
  if (!model.atomics) attr.atomic_cap = IBV_ATOMIC_NONE;
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input, ibv_device_attr_ex* attr,
                    size_t size) {
  const auto query = Locked()->devices[context].query;
  const int error = query(context, input, attr, size);
  if (error == 0) apply_limits(*Locked(), attr->orig_attr);
  return error;
}

int query_port(ibv_context* context, uint8_t number, ibv_port_attr* attr, size_t size) {
  const auto query = Locked()->devices[context].query_port;
  const int error = query(context, number, attr, size);
  if (error == 0 && size >= sizeof *attr) apply_speed(*Locked(), *context->device, *attr);
  return error;
}

}  // namespace

ibv_context* ibv_open_device(ibv_device* device) {
  if (fails(*device, "ibv_open_device")) return nullptr;
  ibv_context* context = REAL(ibv_open_device)(device);
  if (context == nullptr) return nullptr;

  Device known{.real = context->ops};
  ibv_port_attr port{};
  if (REAL(ibv_query_port)(context, 1, reinterpret_cast<_compat_ibv_port_attr*>(&port)) == 0)
    known.max_message = port.max_msg_sz;
  if (verbs_context* extended = verbs_get_ctx_op(context, query_device_ex)) {
    known.query = extended->query_device_ex;
    extended->query_device_ex = query_device_ex;
  }
  if (verbs_context* extended = verbs_get_ctx_op(context, query_port)) {
    known.query_port = extended->query_port;
    extended->query_port = query_port;
  }
  context->ops.post_send = post_send;
  context->ops.post_recv = post_recv;
  context->ops.post_srq_recv = post_srq_recv;
  context->ops.poll_cq = poll_cq;
  context->ops.req_notify_cq = req_notify_cq;
  Locked()->devices[context] = known;
  return context;
}

int ibv_close_device(ibv_context* context) {
  Locked state;
  cancel_events(state, context);
  // Closing frees whatever was left open.
  std::erase_if(state->queue_pairs, [&](auto& entry) { return entry.first->context == context; });
  std::erase_if(state->shared_queues, [&](auto& entry) { return entry.first->context == context; });
  std::erase_if(state->completion_queues, [&](auto& entry) { return entry.first->context == context; });
  state->devices.erase(context);
  state.unlock();
  return REAL(ibv_close_device)(context);
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return fails(*context->device, "ibv_alloc_pd") ? nullptr : REAL(ibv_alloc_pd)(context);
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const int error = REAL(ibv_query_device)(context, device_attr);
  if (error == 0) apply_limits(*Locked(), *device_attr);
  return error;
}
