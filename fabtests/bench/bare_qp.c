#include "bare_qp.h"

#include "check.h"

static struct rdma_conn_param parameters = {
    .responder_resources = 8, .initiator_depth = 8, .retry_count = 7, .rnr_retry_count = 7};

static void make_queue_pair(struct rdma_cm_id* id) {
  struct ibv_cq* queue = ibv_create_cq(id->verbs, 2 * kBareDepth, NULL, NULL, 0);
  struct ibv_qp_init_attr attributes = {
      .send_cq = queue, .recv_cq = queue, .cap = {kBareDepth, kBareDepth, 1, 1, kBareInline}, .qp_type = IBV_QPT_RC};
  CHECK(queue && !rdma_create_qp(id, NULL, &attributes));
}

// A message that comes just before its receive is posted is tried again after 10 µs, and not after 655 ms.
static struct rdma_cm_id* with_short_retries(struct rdma_cm_id* id) {
  CHECK(!ibv_modify_qp(id->qp, &(struct ibv_qp_attr){.min_rnr_timer = 1}, IBV_QP_MIN_RNR_TIMER));
  return id;
}

struct rdma_cm_id* bare_listen(const char* address) {
  const struct rdma_addrinfo hints = {.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP};
  struct rdma_addrinfo* place = NULL;
  struct rdma_cm_id* listener = NULL;
  CHECK(!rdma_getaddrinfo(address, "0", &hints, &place) && !rdma_create_ep(&listener, place, NULL, NULL));
  CHECK(!rdma_listen(listener, 1));
  rdma_freeaddrinfo(place);
  return listener;
}

struct rdma_cm_id* bare_accept(struct rdma_cm_id* listener) {
  struct rdma_cm_id* id = NULL;
  CHECK(!rdma_get_request(listener, &id));
  make_queue_pair(id);
  CHECK(!rdma_accept(id, &parameters));
  return with_short_retries(id);
}

struct rdma_cm_id* bare_connect(struct rdma_cm_id* own_listener, struct sockaddr* peer) {
  enum { kMilliseconds = 10000 };
  struct rdma_cm_id* id = NULL;
  CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
  CHECK(!rdma_resolve_addr(id, NULL, peer, kMilliseconds) && !rdma_resolve_route(id, kMilliseconds));
  CHECK(id->pd == own_listener->pd);
  make_queue_pair(id);
  CHECK(!rdma_connect(id, &parameters));
  return with_short_retries(id);
}

struct ibv_mr* bare_register(struct rdma_cm_id* listener, void* memory, size_t length) {
  struct ibv_mr* region = ibv_reg_mr(listener->pd, memory, length,
                                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
  CHECK(region);
  return region;
}
