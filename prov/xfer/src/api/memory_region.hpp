// fid_mr. Local buffers need no registration, so a region matters only to peers.
#pragma once

#include <rdma/fi_domain.h>

namespace xfer {

extern fi_ops_mr registration_ops;

}  // namespace xfer
