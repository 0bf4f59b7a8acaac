// A scalable endpoint is a row of endpoints at every second port from its own on. The transmit and the receive context
// of one index are the two directions of one of them, so contexts run in parallel as endpoints do.
#pragma once

#include <rdma/fi_domain.h>

namespace xfer {

int open_scalable_endpoint(fid_domain* domain, fi_info* info, fid_ep** result, void* context);

}  // namespace xfer
