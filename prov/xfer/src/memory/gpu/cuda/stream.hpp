// Copies on a CUDA stream of xfer's own, which never waits for one of the application's.
#pragma once

#include "memory/gpu/cuda/api.hpp"
#include "memory/gpu/gpu.hpp"

namespace xfer::cuda {

// `can_flush` is whether the driver flushes a NIC's writes for that GPU.
std::unique_ptr<Stream> open_stream(const Api& api, Life context, bool can_flush);

}  // namespace xfer::cuda
