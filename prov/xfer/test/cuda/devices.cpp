// The stand-in's devices and contexts.
#include <cstdio>
#include <utility>

#include "cuda/state.hpp"

using namespace stand_in;

namespace {

bool exists(CUdevice device) { return device >= 0 && static_cast<size_t>(device) < state().contexts.size(); }

}  // namespace

CUresult cuInit(unsigned /*flags*/) {
  STAND_IN_CALL(kNothing);
  call.violate(rule::starts, "it starts the driver");
  call->is_started = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  STAND_IN_CALL(kNothing);
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** text) {
  switch (error) {
    case CUDA_ERROR_INVALID_VALUE: *text = "CUDA_ERROR_INVALID_VALUE"; break;
    case CUDA_ERROR_NOT_INITIALIZED: *text = "CUDA_ERROR_NOT_INITIALIZED"; break;
    case CUDA_ERROR_INVALID_CONTEXT: *text = "CUDA_ERROR_INVALID_CONTEXT"; break;
    case CUDA_ERROR_ALREADY_MAPPED: *text = "CUDA_ERROR_ALREADY_MAPPED"; break;
    case CUDA_ERROR_NOT_SUPPORTED: *text = "CUDA_ERROR_NOT_SUPPORTED"; break;
    default: *text = "CUDA_ERROR_UNKNOWN";
  }
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuDeviceGetCount(int* count) {
  STAND_IN_CALL(kStart);
  *count = static_cast<int>(call->contexts.size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  STAND_IN_CALL(kStart);
  *device = ordinal;
  return exists(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  STAND_IN_CALL(kStart);
  std::snprintf(name, size, "Stand-in GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  STAND_IN_CALL(kStart);
  std::snprintf(id, size, "0000:F%d:00.0", device);
  return CUDA_SUCCESS;
}

// As on GPUs before Hopper, a NIC's writes need a flush.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  STAND_IN_CALL(kStart);
  *value = attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED ||
           attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice /*device*/, CUdevice /*peer*/) {
  STAND_IN_CALL(kStart);
  *can = 1;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  STAND_IN_CALL(kStart);
  if (!exists(device)) return CUDA_ERROR_INVALID_VALUE;
  *flags = call->contexts[device].flags;
  *is_active = call->contexts[device].is_active ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  STAND_IN_CALL(kStart);
  if (!exists(device)) return CUDA_ERROR_INVALID_VALUE;
  *context = &call->contexts[device];
  if (!(*context)->is_active) call.violate(rule::starts, "it makes a primary context");
  (*context)->is_active = true;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  STAND_IN_CALL(kStart);
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  context_stack().push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  STAND_IN_CALL(kContext);
  if (context != nullptr) *context = context_stack().back();
  context_stack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  STAND_IN_CALL(kStart);
  if (!context_stack().empty()) context_stack().pop_back();
  if (context != nullptr) context_stack().push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  STAND_IN_CALL(kStart);
  *context = context_stack().empty() ? nullptr : context_stack().back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  STAND_IN_CALL(kContext);
  *device = context_stack().back()->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  STAND_IN_CALL(kStart);
  *id = call->resets * call->contexts.size() + context->ordinal + 1;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  STAND_IN_CALL(kNothing);
  std::swap(*mode, capture_mode());
  return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned* flags) {
  STAND_IN_CALL(kContext);
  *flags = context_stack().back()->flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags) {
  STAND_IN_CALL(kContext);
  context_stack().back()->flags = flags;
  return CUDA_SUCCESS;
}
