// NVIDIA's GPUs.
#pragma once

#include "memory/gpu/gpu.hpp"

namespace xfer::cuda {

// Loads libcuda.so.1 at the first call, and does not start it. Throws an Error that says why it cannot be used.
GpuDriver& driver();

}  // namespace xfer::cuda
