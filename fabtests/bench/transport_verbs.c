// The transport over bare verbs. It has no tags, copies or flow control: a message lands in the oldest receive.
#include <stdbool.h>
#include <string.h>

#include "bare_qp.h"
#include "check.h"
#include "harness.h"
#include "transport.h"

enum { kSignalInterval = 16, kLongestChain = 32 };

static struct rdma_cm_id* listener;
static struct rdma_cm_id* connection;
static struct ibv_mr* region;
static uint64_t peer_memory;
static uint32_t peer_key;

static struct ibv_send_wr chain[kLongestChain];
static struct ibv_sge parts[kLongestChain];
static int chained;
static int unsignalled;
static uint64_t unreported;  // the wr_id of a signalled request is how many operations its completion ends
static long pending;

void transport_open(const char* address, void* memory, size_t length, unsigned uses, EndpointName* own) {
  (void)uses;
  listener = bare_listen(address);
  region = bare_register(listener, memory, length);
  own->memory = (uintptr_t)memory;
  memcpy(own->key, &region->rkey, sizeof region->rkey);
  memcpy(own->bytes, rdma_get_local_addr(listener), sizeof(struct sockaddr_storage));
}

void transport_connect(const EndpointName* peer) {
  connection = side == 0 ? bare_accept(listener) : bare_connect(listener, (struct sockaddr*)peer->bytes);
  peer_memory = peer->memory;
  memcpy(&peer_key, peer->key, sizeof peer_key);
}

void transport_close(void) {
  rdma_destroy_ep(connection);
  CHECK(!ibv_dereg_mr(region));
  rdma_destroy_ep(listener);
}

void transport_ignore(uint64_t bits) { (void)bits; }

static void ring_doorbell(void) {
  struct ibv_send_wr* last = &chain[chained - 1];
  last->next = NULL;
  if (unreported || unsignalled >= kSignalInterval) {
    last->send_flags |= IBV_SEND_SIGNALED;
    last->wr_id = unreported;
    unreported = unsignalled = 0;
  }
  chained = 0;
  CHECK(!ibv_post_send(connection->qp, chain, &last));
}

// An inline send needs no completion.
static void post(enum ibv_wr_opcode opcode, const void* buffer, size_t length, size_t offset, bool more) {
  const bool is_inline = opcode != IBV_WR_RDMA_READ && length <= kBareInline;
  const bool is_done = is_inline && opcode == IBV_WR_SEND;
  struct ibv_send_wr* request = &chain[chained];
  parts[chained] = (struct ibv_sge){(uintptr_t)buffer, length, region->lkey};
  request->sg_list = &parts[chained];
  request->num_sge = 1;
  request->opcode = opcode;
  request->send_flags = is_inline ? IBV_SEND_INLINE : 0;
  request->wr.rdma.remote_addr = peer_memory + offset;
  request->wr.rdma.rkey = peer_key;
  request->next = request + 1;
  pending += !is_done;
  unreported += !is_done;
  unsignalled++;
  if (++chained == kLongestChain || !more) ring_doorbell();
}

// It leaves at the next poll, so that the receive for its answer is posted first.
void transport_send(const void* buffer, size_t length, uint64_t tag) {
  (void)tag;
  post(IBV_WR_SEND, buffer, length, 0, true);
}

void transport_receive(void* buffer, size_t length, uint64_t tag) {
  (void)tag;
  struct ibv_sge part = {(uintptr_t)buffer, length, region->lkey};
  struct ibv_recv_wr request = {.wr_id = 1, .sg_list = &part, .num_sge = length != 0};
  struct ibv_recv_wr* rejected = NULL;
  CHECK(!ibv_post_recv(connection->qp, &request, &rejected));
  pending++;
}

void transport_write(const void* buffer, size_t length, size_t offset) {
  post(IBV_WR_RDMA_WRITE, buffer, length, offset, false);
}

void transport_read(void* buffer, size_t length, size_t offset) {
  post(IBV_WR_RDMA_READ, buffer, length, offset, false);
}

void transport_write_page(const void* buffer, size_t length, size_t offset, unsigned how) {
  post(how & kNotify ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE, buffer, length, offset, how & kMoreFollow);
}

void transport_expect_notice(void) { transport_receive(NULL, 0, 0); }

void transport_poll(void) {
  if (chained) ring_doorbell();
  struct ibv_wc completions[kSignalInterval];
  const int count = connection ? ibv_poll_cq(connection->qp->send_cq, kSignalInterval, completions) : 0;
  CHECK(count >= 0);
  for (int i = 0; i < count; i++) {
    CHECK(completions[i].status == IBV_WC_SUCCESS);
    pending -= (long)completions[i].wr_id;
  }
}

long transport_pending(void) { return pending; }

void transport_wait(void) {
  while (pending || chained) transport_poll();
}

double transport_cache_misses(void) { abort(); }
