// The calls of FI_ATOMIC.
#pragma once

#include <rdma/fi_atomic.h>

#include "api/arguments.hpp"

namespace xfer {

fi_ops_atomic atomic_ops(Usable fetching, Usable plain);

int query_atomic(fid_domain* domain, fi_datatype datatype, fi_op operation, fi_atomic_attr* attributes, uint64_t flags);

}  // namespace xfer
