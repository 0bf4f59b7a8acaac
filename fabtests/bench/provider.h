// Opening the libfabric provider that FI_PROVIDER names, for reliable datagrams with manual progress.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdbool.h>

typedef struct {
  uint64_t caps;
  enum fi_threading threading;
  size_t cq_data_size;
  bool passes_descs;
} Needs;

typedef struct {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* addresses;
} Domain;

// `address` is a local IP address, or "-" for the provider's choice.
Domain open_domain(const char* address, Needs needs);
void close_domain(Domain* domain);

// The endpoint has a completion queue of its own, for both directions, with tagged entries.
struct fid_ep* open_endpoint(const Domain* domain, struct fid_cq** queue);

fi_addr_t insert_name(const Domain* domain, const void* name);

// What a peer calls the first byte of a region that begins at `memory`.
uint64_t remote_address(const Domain* domain, const void* memory);
