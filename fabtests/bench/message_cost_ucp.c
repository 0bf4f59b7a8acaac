// The calls that message_cost.c counts, over UCP.
#include <ucp/api/ucp.h>

#include "check.h"
#include "message_cost.h"

static ucp_worker_h worker[2];
static ucp_ep_h link_to_receiver;

static void on_send(void* request, ucs_status_t status, void* unused) {
  (void)unused;
  CHECK(!status);
  ucp_request_free(request);
  pending--;
}

static void on_receive(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info, void* unused) {
  (void)info, (void)unused;
  on_send(request, status, 0);
}

void set_up(const char* unused) {
  (void)unused;
  ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  ucp_worker_params_t single = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                .thread_mode = UCS_THREAD_MODE_SINGLE};
  for (int side = 0; side < 2; side++) {
    ucp_context_h context;
    CHECK(!ucp_init(&features, 0, &context) && !ucp_worker_create(context, &single, &worker[side]));
  }
  ucp_address_t* address;
  size_t length;
  CHECK(!ucp_worker_get_address(worker[1], &address, &length));
  ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
  CHECK(!ucp_ep_create(worker[0], &to, &link_to_receiver));
}

void add_load(const char* kind, long count) {
  (void)kind;
  CHECK(count == 0);  // loads are compared only with the same library's empty case
}

// UCP has one call, which completes at once where it can.
size_t largest_inject(void) { return SIZE_MAX; }

void counted_post(void) {
  ucp_request_param_t receive = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = on_receive};
  ucp_request_param_t send = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.send = on_send};
  CHECK(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(worker[1], received, message_bytes, 7, ~ignored_bits, &receive)));
  pending = 1 + UCS_PTR_IS_PTR(ucp_tag_send_nbx(link_to_receiver, sent, message_bytes, 7, &send));
}

void counted_poll(void) {
  ucp_worker_progress(worker[1]);
  ucp_worker_progress(worker[0]);
}
