// The calls that message_cost.c counts, over the libfabric provider that FI_PROVIDER names.
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "message_cost.h"

enum { kSender, kReceiver, kBystanders, kSides, kFirstOtherTag = 1000 };

static struct fi_info* info;
static struct fid_domain* domain[kSides];
static struct fid_av* addresses[kSides];
static struct fid_cq* queue[kSides];
static struct fid_ep* endpoint[2];
static fi_addr_t receiver;

static void open_side(int side) {
  struct fid_fabric* fabric = NULL;
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  CHECK(!fi_fabric(info->fabric_attr, &fabric, 0) && !fi_domain(fabric, info, &domain[side], 0));
  CHECK(!fi_cq_open(domain[side], &cq_attr, &queue[side], 0) &&
        !fi_av_open(domain[side], &av_attr, &addresses[side], 0));
}

static struct fid_ep* open_endpoint(int side) {
  struct fid_ep* made = NULL;
  CHECK(!fi_endpoint(domain[side], info, &made, 0) && !fi_ep_bind(made, &addresses[side]->fid, 0));
  CHECK(!fi_ep_bind(made, &queue[side]->fid, FI_SEND | FI_RECV) && !fi_enable(made));
  return made;
}

static void introduce(int side, int to) {
  char name[256];
  size_t length = sizeof name;
  CHECK(!fi_getname(&endpoint[side]->fid, name, &length) && fi_av_insert(addresses[to], name, 1, &receiver, 0, 0) == 1);
}

void set_up(const char* address) {
  struct fi_info* hints = fi_allocinfo();
  hints->caps = FI_TAGGED;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  const char* node = strcmp(address, "-") ? address : 0;
  for (int side = kSender; side <= kReceiver; side++) {
    CHECK(!fi_getinfo(FI_VERSION(1, 17), node, 0, node ? FI_SOURCE : 0, hints, &info));
    open_side(side);
    endpoint[side] = open_endpoint(side);
  }
  introduce(kSender, kReceiver);
  introduce(kReceiver, kSender);
}

// Returns the completions of all sides.
static long poll_all(void) {
  struct fi_cq_tagged_entry entry;
  long count = 0;
  for (int side = 0; side < kSides; side++) count += queue[side] && fi_cq_read(queue[side], &entry, 1) == 1;
  return count;
}

void add_load(const char* kind, long count) {
  static long scrap;
  const bool idle = !strcmp(kind, "idle");
  const bool posts = idle || !strcmp(kind, "posted");
  const bool sends = idle || !strcmp(kind, "unexpected");
  CHECK(posts || sends);
  if (idle) {
    open_side(kBystanders);
    introduce(kReceiver, kBystanders);
  }
  long awaited = 0;
  for (long tag = kFirstOtherTag; tag < kFirstOtherTag + count; tag++) {
    if (posts) CHECK(!fi_trecv(endpoint[kReceiver], &scrap, 8, 0, FI_ADDR_UNSPEC, tag, 0, 0));
    if (sends) CHECK(!fi_tsend(idle ? open_endpoint(kBystanders) : endpoint[kSender], &scrap, 8, 0, receiver, tag, 0));
    awaited += sends + idle;
  }
  while (awaited > 0) awaited -= poll_all();
  // Long enough for the peers to count as idle.
  struct fi_cq_tagged_entry entry;
  for (int turn = 0; turn < 2000; turn++) {
    usleep(100);
    CHECK(fi_cq_read(queue[kReceiver], &entry, 1) == -FI_EAGAIN);
  }
}

size_t largest_inject(void) { return info->tx_attr->inject_size; }

static inline void poll_both(void) {
  struct fi_cq_tagged_entry entries[4];
  for (int side = 1; side >= 0; side--) {
    ssize_t count = fi_cq_read(queue[side], entries, 4);
    CHECK(count > 0 || count == -FI_EAGAIN);
    if (count > 0) pending -= count;
  }
}

void counted_post(void) {
  CHECK(!fi_trecv(endpoint[1], received, message_bytes, 0, FI_ADDR_UNSPEC, 7, ignored_bits, received));
  ssize_t status;
  if (injects) {
    pending = 1;
    while ((status = fi_tinject(endpoint[0], sent, message_bytes, receiver, 7)) == -FI_EAGAIN) poll_both();
  } else {
    pending = 2;
    while ((status = fi_tsend(endpoint[0], sent, message_bytes, 0, receiver, 7, sent)) == -FI_EAGAIN) poll_both();
  }
  CHECK(!status);
}

void counted_poll(void) { poll_both(); }
