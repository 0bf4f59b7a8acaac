// A connected queue pair with nothing on top: the floor under any library on verbs.
#pragma once

#include <rdma/rdma_cma.h>

enum { kBareDepth = 128, kBareInline = 64 };

// `address` is a local IP address. The listener's `pd` is that of every queue pair on its device.
struct rdma_cm_id* bare_listen(const char* address);

// These two return once the connection is established. Each queue pair has one completion queue, `qp->send_cq`.
struct rdma_cm_id* bare_accept(struct rdma_cm_id* listener);
struct rdma_cm_id* bare_connect(struct rdma_cm_id* own_listener, struct sockaddr* peer);

struct ibv_mr* bare_register(struct rdma_cm_id* listener, void* memory, size_t length);
