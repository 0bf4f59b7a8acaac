#include "provider.h"

#include <string.h>

#include "check.h"

static struct fi_info* find_provider(const char* address, Needs needs) {
  struct fi_info* hints = fi_allocinfo();
  struct fi_info* info = NULL;
  CHECK(hints);
  hints->caps = needs.caps;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->threading = needs.threading;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->cq_data_size = needs.cq_data_size;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if (needs.passes_descs) hints->domain_attr->mr_mode |= FI_MR_LOCAL;
  const char* node = strcmp(address, "-") ? address : NULL;
  CHECK(!fi_getinfo(FI_VERSION(1, 17), node, NULL, node ? FI_SOURCE : 0, hints, &info));
  fi_freeinfo(hints);

  const char* wanted = getenv("FI_PROVIDER");
  CHECK(wanted && !strcmp(info->fabric_attr->prov_name, wanted));
  return info;
}

Domain open_domain(const char* address, Needs needs) {
  Domain made = {.info = find_provider(address, needs)};
  struct fi_av_attr table = {.type = FI_AV_TABLE};
  CHECK(!fi_fabric(made.info->fabric_attr, &made.fabric, NULL));
  CHECK(!fi_domain(made.fabric, made.info, &made.domain, NULL));
  CHECK(!fi_av_open(made.domain, &table, &made.addresses, NULL));
  return made;
}

void close_domain(Domain* domain) {
  CHECK(!fi_close(&domain->addresses->fid));
  CHECK(!fi_close(&domain->domain->fid));
  CHECK(!fi_close(&domain->fabric->fid));
  fi_freeinfo(domain->info);
}

struct fid_ep* open_endpoint(const Domain* domain, struct fid_cq** queue) {
  struct fi_cq_attr tagged = {.format = FI_CQ_FORMAT_TAGGED};
  struct fid_ep* made = NULL;
  CHECK(!fi_cq_open(domain->domain, &tagged, queue, NULL));
  CHECK(!fi_endpoint(domain->domain, domain->info, &made, NULL));
  CHECK(!fi_ep_bind(made, &domain->addresses->fid, 0));
  CHECK(!fi_ep_bind(made, &(*queue)->fid, FI_SEND | FI_RECV));
  CHECK(!fi_enable(made));
  return made;
}

fi_addr_t insert_name(const Domain* domain, const void* name) {
  fi_addr_t inserted = FI_ADDR_NOTAVAIL;
  CHECK(fi_av_insert(domain->addresses, name, 1, &inserted, 0, NULL) == 1);
  return inserted;
}

uint64_t remote_address(const Domain* domain, const void* memory) {
  return domain->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
}
