// The calls that message_cost.c counts, over the libfabric provider that FI_PROVIDER names.
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <string.h>

#include "check.h"
#include "message_cost.h"

static struct fid_ep* endpoint[2];
static struct fid_cq* queue[2];
static fi_addr_t receiver;

void set_up(const char* address) {
  struct fi_info *hints = fi_allocinfo(), *info;
  hints->caps = FI_TAGGED;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  const char* node = strcmp(address, "-") ? address : 0;
  struct fid_av* av[2];
  for (int side = 0; side < 2; side++) {
    struct fid_fabric* fabric;
    struct fid_domain* domain;
    struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
    CHECK(!fi_getinfo(FI_VERSION(1, 17), node, 0, node ? FI_SOURCE : 0, hints, &info));
    CHECK(!fi_fabric(info->fabric_attr, &fabric, 0) && !fi_domain(fabric, info, &domain, 0));
    CHECK(!fi_cq_open(domain, &cq_attr, &queue[side], 0) && !fi_av_open(domain, &av_attr, &av[side], 0));
    CHECK(!fi_endpoint(domain, info, &endpoint[side], 0) && !fi_ep_bind(endpoint[side], &av[side]->fid, 0));
    CHECK(!fi_ep_bind(endpoint[side], &queue[side]->fid, FI_SEND | FI_RECV) && !fi_enable(endpoint[side]));
  }
  for (int side = 0; side < 2; side++) {
    char name[256];
    size_t length = sizeof name;
    CHECK(!fi_getname(&endpoint[side]->fid, name, &length) && fi_av_insert(av[!side], name, 1, &receiver, 0, 0) == 1);
  }
}

static inline void poll_both(void) {
  struct fi_cq_tagged_entry entries[4];
  for (int side = 1; side >= 0; side--) {
    ssize_t count = fi_cq_read(queue[side], entries, 4);
    CHECK(count > 0 || count == -FI_EAGAIN);
    if (count > 0) pending -= count;
  }
}

static inline void post_both(void) {
  CHECK(!fi_trecv(endpoint[1], &received, 8, 0, FI_ADDR_UNSPEC, 7, 0, &received));
  pending = 1;
  ssize_t status;
  while ((status = fi_tinject(endpoint[0], &sent, 8, receiver, 7)) == -FI_EAGAIN) poll_both();
  CHECK(!status);
}

void warm_up_post(void) { post_both(); }
void warm_up_poll(void) { poll_both(); }
void counted_post(void) { post_both(); }
void counted_poll(void) { poll_both(); }
