// The calls that message_cost.c counts, over bare verbs: no tag, no copy and no flow control.
#include <pthread.h>

#include "bare_qp.h"
#include "check.h"
#include "message_cost.h"

enum { kSender, kReceiver, kSignalInterval = 16 };

static struct ibv_qp* queue_pairs[2];
static uint32_t keys[2];

static void* accept_sender(void* listener) { return bare_accept(listener)->qp; }

void set_up(const char* address) {
  struct rdma_cm_id* listener = bare_listen(address);
  pthread_t acceptor;
  CHECK(!pthread_create(&acceptor, NULL, accept_sender, listener));
  queue_pairs[kSender] = bare_connect(listener, rdma_get_local_addr(listener))->qp;
  CHECK(!pthread_join(acceptor, (void**)&queue_pairs[kReceiver]));
  keys[kSender] = bare_register(listener, sent, sizeof sent)->lkey;
  keys[kReceiver] = bare_register(listener, received, sizeof received)->lkey;
}

void add_load(const char* kind, long count) {
  (void)kind;
  CHECK(count == 0);
}

size_t largest_inject(void) { return kBareInline; }

// A wr_id is how many operations its completion ends.
void counted_post(void) {
  static unsigned sends;
  static struct ibv_sge from, into;
  static struct ibv_recv_wr receive = {.wr_id = 1, .sg_list = &into, .num_sge = 1};
  static struct ibv_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND};
  struct ibv_recv_wr* rejected_receive = NULL;
  struct ibv_send_wr* rejected_send = NULL;
  into = (struct ibv_sge){(uintptr_t)received, message_bytes, keys[kReceiver]};
  from = (struct ibv_sge){(uintptr_t)sent, message_bytes, keys[kSender]};
  send.wr_id = !injects;
  send.send_flags = (message_bytes <= kBareInline ? IBV_SEND_INLINE : 0) |
                    (!injects || ++sends % kSignalInterval == 0 ? IBV_SEND_SIGNALED : 0);
  pending = injects ? 1 : 2;
  CHECK(!ibv_post_recv(queue_pairs[kReceiver], &receive, &rejected_receive));
  CHECK(!ibv_post_send(queue_pairs[kSender], &send, &rejected_send));
}

void counted_poll(void) {
  for (int side = kReceiver; side >= kSender; side--) {
    struct ibv_wc completion;
    const int count = ibv_poll_cq(queue_pairs[side]->send_cq, 1, &completion);
    CHECK(count == 0 || (count == 1 && completion.status == IBV_WC_SUCCESS));
    if (count) pending -= (int)completion.wr_id;
  }
}
