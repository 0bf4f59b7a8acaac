// The transport over the libfabric provider that FI_PROVIDER names, at its default completion level.
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_xfer.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <string.h>

#include "check.h"
#include "provider.h"
#include "transport.h"

enum { kEntriesPerPoll = 16 };

static Domain domain;
static struct fid_cq* queue;
static struct fid_ep* endpoint;
static struct fid_mr* region;
static void* descriptor;
static fi_addr_t peer_address;
static uint64_t peer_memory;
static uint64_t peer_key;
static uint64_t ignored_bits;
static size_t inject_size;
static long pending;

// The hints promise whatever lets a provider go faster: one thread, manual progress and registered buffers.
void transport_open(const char* address, void* memory, size_t length, unsigned uses, EndpointName* own) {
  const bool with_rma = uses & kWithRma;
  domain = open_domain(address, (Needs){.caps = FI_TAGGED | (with_rma ? FI_RMA : 0),
                                        .threading = FI_THREAD_DOMAIN,
                                        .cq_data_size = uses & kWithNotices ? 4 : 0,
                                        .passes_descs = !(uses & kWithoutDescs)});
  endpoint = open_endpoint(&domain, &queue);
  region = NULL;
  descriptor = NULL;
  if (!(uses & kWithoutDescs) && (with_rma || (domain.info->domain_attr->mr_mode & FI_MR_LOCAL))) {
    const uint64_t access = FI_SEND | FI_RECV | (with_rma ? FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE : 0);
    CHECK(!fi_mr_reg(domain.domain, memory, length, access, 0, 0, 0, &region, NULL));
    descriptor = fi_mr_desc(region);
    const uint64_t key = fi_mr_key(region);
    memcpy(own->key, &key, sizeof key);
    own->memory = remote_address(&domain, memory);
  }
  inject_size = domain.info->tx_attr->inject_size;

  own->length = sizeof own->bytes;
  CHECK(!fi_getname(&endpoint->fid, own->bytes, &own->length));
}

void transport_connect(const EndpointName* peer) {
  peer_address = insert_name(&domain, peer->bytes);
  peer_memory = peer->memory;
  memcpy(&peer_key, peer->key, sizeof peer_key);
}

void transport_close(void) {
  CHECK(!fi_close(&endpoint->fid));
  if (region) CHECK(!fi_close(&region->fid));
  CHECK(!fi_close(&queue->fid));
  close_domain(&domain);
}

void transport_ignore(uint64_t bits) { ignored_bits = bits; }

void transport_send(const void* buffer, size_t length, uint64_t tag) {
  ssize_t status = 0;
  if (length <= inject_size) {
    while ((status = fi_tinject(endpoint, buffer, length, peer_address, tag)) == -FI_EAGAIN) transport_poll();
  } else {
    while ((status = fi_tsend(endpoint, buffer, length, descriptor, peer_address, tag, NULL)) == -FI_EAGAIN) {
      transport_poll();
    }
    pending++;
  }
  CHECK(!status);
}

void transport_receive(void* buffer, size_t length, uint64_t tag) {
  ssize_t status = 0;
  while ((status = fi_trecv(endpoint, buffer, length, descriptor, FI_ADDR_UNSPEC, tag, ignored_bits, NULL)) ==
         -FI_EAGAIN) {
    transport_poll();
  }
  CHECK(!status);
  pending++;
}

static void transfer(bool write, void* buffer, size_t length, size_t offset) {
  const uint64_t remote = peer_memory + offset;
  ssize_t status = 0;
  while ((status = write ? fi_write(endpoint, buffer, length, descriptor, peer_address, remote, peer_key, NULL)
                         : fi_read(endpoint, buffer, length, descriptor, peer_address, remote, peer_key, NULL)) ==
         -FI_EAGAIN) {
    transport_poll();
  }
  CHECK(!status);
  pending++;
}

void transport_write(const void* buffer, size_t length, size_t offset) {
  transfer(true, (void*)buffer, length, offset);
}

void transport_read(void* buffer, size_t length, size_t offset) { transfer(false, buffer, length, offset); }

void transport_write_page(const void* buffer, size_t length, size_t offset, unsigned how) {
  const struct iovec source = {(void*)buffer, length};
  const struct fi_rma_iov target = {peer_memory + offset, length, peer_key};
  const struct fi_msg_rma write = {.msg_iov = &source,
                                   .desc = &descriptor,
                                   .iov_count = 1,
                                   .addr = peer_address,
                                   .rma_iov = &target,
                                   .rma_iov_count = 1,
                                   .data = 1};
  const uint64_t flags = FI_COMPLETION | (how & kMoreFollow ? FI_MORE : 0) | (how & kNotify ? FI_REMOTE_CQ_DATA : 0);
  ssize_t status = 0;
  while ((status = fi_writemsg(endpoint, &write, flags)) == -FI_EAGAIN) transport_poll();
  CHECK(!status);
  pending++;
}

// CQ data needs no receive, and its entry counts as any other.
void transport_expect_notice(void) { pending++; }

void transport_poll(void) {
  struct fi_cq_tagged_entry entries[kEntriesPerPoll];
  const ssize_t count = fi_cq_read(queue, entries, kEntriesPerPoll);
  if (count == -FI_EAGAIN) return;
  CHECK(count > 0);
  pending -= count;
}

long transport_pending(void) { return pending; }

void transport_wait(void) {
  while (pending) transport_poll();
}

double transport_cache_misses(void) {
  struct fi_xfer_ops* ops = NULL;
  struct fi_xfer_counts counts;
  CHECK(!fi_open_ops(&endpoint->fid, FI_XFER_OPS, 0, (void**)&ops, NULL));
  CHECK(!ops->counts(endpoint, &counts, sizeof counts));
  return (double)counts.cache_misses;
}
