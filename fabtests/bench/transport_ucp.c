// The transport over UCP. UCX_TLS and UCX_NET_DEVICES choose the link.
#include <stdbool.h>
#include <string.h>
#include <ucp/api/ucp.h>

#include "check.h"
#include "transport.h"

enum { kNoticeTag = 1 << 30 };

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_mem_h region;
static ucp_rkey_h peer_key;
static uint64_t peer_memory;
static uint64_t ignored_bits;
static bool unflushed;
static long pending;

static void expose(void* memory, size_t length, EndpointName* own) {
  const ucp_mem_map_params_t range = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                      .address = memory,
                                      .length = length};
  void* key = NULL;
  size_t key_length = 0;
  CHECK(!ucp_mem_map(context, &range, &region) && !ucp_rkey_pack(context, region, &key, &key_length));
  CHECK(key_length <= sizeof own->key);
  memcpy(own->key, key, key_length);
  ucp_rkey_buffer_release(key);
  own->memory = (uintptr_t)memory;
}

// UCX registers buffers through its own cache.
void transport_open(const char* address, void* memory, size_t length, unsigned uses, EndpointName* own) {
  (void)address;
  const bool with_rma = uses & kWithRma;
  const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG | (with_rma ? UCP_FEATURE_RMA : 0)};
  const ucp_worker_params_t single = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SINGLE};
  CHECK(!ucp_init(&features, NULL, &context));
  CHECK(!ucp_worker_create(context, &single, &worker));

  ucp_address_t* name = NULL;
  CHECK(!ucp_worker_get_address(worker, &name, &own->length));
  CHECK(own->length <= sizeof own->bytes);
  memcpy(own->bytes, name, own->length);
  ucp_worker_release_address(worker, name);
  if (with_rma) expose(memory, length, own);
}

void transport_connect(const EndpointName* peer) {
  const ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t*)peer->bytes};
  CHECK(!ucp_ep_create(worker, &to, &endpoint));
  peer_memory = peer->memory;
  if (region) CHECK(!ucp_ep_rkey_unpack(endpoint, peer->key, &peer_key));
}

void transport_close(void) {
  if (region) ucp_rkey_destroy(peer_key);
  ucp_worker_destroy(worker);
  if (region) ucp_mem_unmap(context, region);
  ucp_cleanup(context);
  region = NULL;
}

void transport_ignore(uint64_t bits) { ignored_bits = bits; }

static void on_send(void* request, ucs_status_t status, void* unused) {
  (void)unused;
  CHECK(!status);
  ucp_request_free(request);
  pending--;
}

static void on_receive(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info, void* unused) {
  (void)info;
  on_send(request, status, unused);
}

// An operation that completed within its call has no request, and gets no callback.
static void track(ucs_status_ptr_t request) {
  CHECK(!UCS_PTR_IS_ERR(request));
  if (request) pending++;
}

static const ucp_request_param_t kSend = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.send = on_send};

void transport_write(const void* buffer, size_t length, size_t offset) {
  track(ucp_put_nbx(endpoint, buffer, length, peer_memory + offset, peer_key, &kSend));
  unflushed = true;
}

void transport_read(void* buffer, size_t length, size_t offset) {
  track(ucp_get_nbx(endpoint, buffer, length, peer_memory + offset, peer_key, &kSend));
}

void transport_send(const void* buffer, size_t length, uint64_t tag) {
  track(ucp_tag_send_nbx(endpoint, buffer, length, tag, &kSend));
}

void transport_receive(void* buffer, size_t length, uint64_t tag) {
  static const ucp_request_param_t kReceive = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = on_receive};
  track(ucp_tag_recv_nbx(worker, buffer, length, tag, ~ignored_bits, &kReceive));
}

// UCP has no CQ data. An empty message behind a fence takes its place.
void transport_write_page(const void* buffer, size_t length, size_t offset, unsigned how) {
  ucp_request_param_t registered = kSend;
  registered.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  registered.memh = region;
  track(ucp_put_nbx(endpoint, buffer, length, peer_memory + offset, peer_key, &registered));
  if (!(how & kNotify)) return;
  CHECK(!ucp_worker_fence(worker));
  transport_send(NULL, 0, kNoticeTag);
}

void transport_expect_notice(void) { transport_receive(NULL, 0, kNoticeTag); }

void transport_poll(void) { ucp_worker_progress(worker); }

long transport_pending(void) { return pending; }

void transport_wait(void) {
  if (unflushed) track(ucp_ep_flush_nbx(endpoint, &kSend));
  unflushed = false;
  while (pending) transport_poll();
}

double transport_cache_misses(void) { abort(); }
