// The timing loop's transport over the libfabric provider that FI_PROVIDER names, at its default completion level.
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <string.h>

#include "check.h"
#include "transport.h"

enum { kEntriesPerPoll = 16 };

static struct fid_fabric* fabric;
static struct fid_domain* domain;
static struct fid_cq* queue;
static struct fid_av* addresses;
static struct fid_ep* endpoint;
static struct fid_mr* region;
static void* descriptor;
static fi_addr_t peer_address;
static uint64_t peer_memory;
static uint64_t peer_key;
static size_t inject_size;
static long pending;

// The hints promise whatever lets a provider go faster: one thread, manual progress and registered buffers.
static struct fi_info* find_provider(const char* address, bool with_rma) {
  struct fi_info* hints = fi_allocinfo();
  struct fi_info* info = NULL;
  CHECK(hints);
  hints->caps = FI_TAGGED | (with_rma ? FI_RMA : 0);
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  const char* node = strcmp(address, "-") ? address : NULL;
  CHECK(!fi_getinfo(FI_VERSION(1, 17), node, NULL, node ? FI_SOURCE : 0, hints, &info));
  fi_freeinfo(hints);

  const char* wanted = getenv("FI_PROVIDER");
  CHECK(wanted && !strcmp(info->fabric_attr->prov_name, wanted));
  return info;
}

void transport_open(const char* address, void* memory, size_t length, bool with_rma, EndpointName* own) {
  struct fi_info* info = find_provider(address, with_rma);
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  CHECK(!fi_fabric(info->fabric_attr, &fabric, NULL));
  CHECK(!fi_domain(fabric, info, &domain, NULL));
  CHECK(!fi_cq_open(domain, &cq_attr, &queue, NULL));
  CHECK(!fi_av_open(domain, &av_attr, &addresses, NULL));
  CHECK(!fi_endpoint(domain, info, &endpoint, NULL));
  CHECK(!fi_ep_bind(endpoint, &addresses->fid, 0));
  CHECK(!fi_ep_bind(endpoint, &queue->fid, FI_SEND | FI_RECV));
  CHECK(!fi_enable(endpoint));
  if (with_rma || (info->domain_attr->mr_mode & FI_MR_LOCAL)) {
    const uint64_t access = FI_SEND | FI_RECV | (with_rma ? FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE : 0);
    CHECK(!fi_mr_reg(domain, memory, length, access, 0, 0, 0, &region, NULL));
    descriptor = fi_mr_desc(region);
    const uint64_t key = fi_mr_key(region);
    memcpy(own->key, &key, sizeof key);
    own->memory = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
  }
  inject_size = info->tx_attr->inject_size;
  fi_freeinfo(info);

  own->length = sizeof own->bytes;
  CHECK(!fi_getname(&endpoint->fid, own->bytes, &own->length));
}

void transport_connect(const EndpointName* peer) {
  CHECK(fi_av_insert(addresses, peer->bytes, 1, &peer_address, 0, NULL) == 1);
  peer_memory = peer->memory;
  memcpy(&peer_key, peer->key, sizeof peer_key);
}

void transport_close(void) {
  CHECK(!fi_close(&endpoint->fid));
  if (region) CHECK(!fi_close(&region->fid));
  CHECK(!fi_close(&addresses->fid));
  CHECK(!fi_close(&queue->fid));
  CHECK(!fi_close(&domain->fid));
  CHECK(!fi_close(&fabric->fid));
}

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
  while ((status = fi_trecv(endpoint, buffer, length, descriptor, FI_ADDR_UNSPEC, tag, 0, NULL)) == -FI_EAGAIN) {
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

void transport_poll(void) {
  struct fi_cq_tagged_entry entries[kEntriesPerPoll];
  const ssize_t count = fi_cq_read(queue, entries, kEntriesPerPoll);
  if (count == -FI_EAGAIN) return;
  CHECK(count > 0);
  pending -= count;
}

void transport_wait(void) {
  while (pending) transport_poll();
}
