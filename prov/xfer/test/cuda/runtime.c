// A libcudart.so over the stand-in driver.
#include <cuda.h>
#include <cuda_runtime.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

cudaError_t cudaSetDevice(int ordinal) {
  CUcontext context = NULL;
  CUresult result = cuInit(0);
  if (result == CUDA_SUCCESS) result = cuDevicePrimaryCtxRetain(&context, ordinal);
  return (cudaError_t)(result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result);
}

cudaError_t cudaMalloc(void** start, size_t size) { return (cudaError_t)cuMemAlloc((CUdeviceptr*)start, size); }

cudaError_t cudaFree(void* start) { return (cudaError_t)cuMemFree((uintptr_t)start); }

cudaError_t cudaMallocHost(void** start, size_t size) {
  *start = malloc(size);
  return (cudaError_t)cuMemHostRegister(*start, size, 0);
}

cudaError_t cudaFreeHost(void* start) {
  const CUresult result = cuMemHostUnregister(start);
  free(start);
  return (cudaError_t)result;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, enum cudaMemcpyKind kind) {
  (void)kind;
  return (cudaError_t)cuMemcpy((uintptr_t)to, (uintptr_t)from, size);
}

cudaError_t cudaMemset(void* start, int value, size_t size) {
  void* bytes = malloc(size);
  if (bytes == NULL) return (cudaError_t)CUDA_ERROR_UNKNOWN;
  const cudaError_t result = cudaMemcpy(start, memset(bytes, value, size), size, cudaMemcpyHostToDevice);
  free(bytes);
  return result;
}

const char* cudaGetErrorName(cudaError_t error) {
  const char* name = NULL;
  cuGetErrorName((CUresult)error, &name);
  return name;
}

const char* cudaGetErrorString(cudaError_t error) { return cudaGetErrorName(error); }
