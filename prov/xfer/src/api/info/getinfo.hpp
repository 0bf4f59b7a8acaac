#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace xfer {

// The provider's side of fi_getinfo. libfabric drops the code that it returns, so it logs why it has no answer.
int getinfo(uint32_t api_version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept;

}  // namespace xfer
