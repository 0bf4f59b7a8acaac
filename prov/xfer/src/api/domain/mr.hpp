// fid_mr. Local buffers need no registration, but one that has a desc is pinned once and for all.
#pragma once

#include <rdma/fi_domain.h>

#include "memory/registration.hpp"

namespace xfer {

extern fi_ops_mr registration_ops;

// From libfabric's bits to ours.
inline unsigned remote_access_of(uint64_t flags) {
  return ((flags & FI_REMOTE_READ) != 0 ? kRemoteRead : 0U) | ((flags & FI_REMOTE_WRITE) != 0 ? kRemoteWrite : 0U);
}

}  // namespace xfer
