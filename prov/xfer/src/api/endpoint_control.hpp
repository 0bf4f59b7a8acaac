// The calls on an endpoint that move no data.
#pragma once

#include <rdma/fi_endpoint.h>

namespace xfer {

void install_control_ops(fid_ep& endpoint, void* context);

}  // namespace xfer
