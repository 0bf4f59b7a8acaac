/* The calls of CUDA's runtime that libfabric's fabtests load, under NVIDIA's names. */
#ifndef STAND_IN_CUDA_RUNTIME_H
#define STAND_IN_CUDA_RUNTIME_H

#include <stddef.h>

typedef enum { cudaSuccess = 0 } cudaError_t;
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2 };

cudaError_t cudaSetDevice(int ordinal);
cudaError_t cudaMalloc(void** start, size_t size);
cudaError_t cudaFree(void* start);
cudaError_t cudaMallocHost(void** start, size_t size);
cudaError_t cudaFreeHost(void* start);
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, enum cudaMemcpyKind kind);
cudaError_t cudaMemset(void* start, int value, size_t size);
const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);

#endif
