// The calls of rdma/fi_ext_xfer.h.
#pragma once

#include <rdma/fabric.h>

namespace xfer {

// An endpoint's fi_open_ops.
int open_extension(fid* endpoint, const char* name, uint64_t flags, void** result, void* context);

}  // namespace xfer
