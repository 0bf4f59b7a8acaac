// A CUDA-aware MPI program: messages of every tier between GPU and host memory, and a broadcast. It needs 2 ranks.
#include <cuda.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), (void)MPI_Abort(MPI_COMM_WORLD, 1)))

enum { kMost = 1300000 };
static unsigned char expected[kMost], found[kMost], on_host[kMost];

static void store(void* to, int size, int seed) {
  for (int i = 0; i < size; i++) expected[i] = (unsigned char)(i / 251 + i + seed);
  if (to) CHECK(cuMemcpy((uintptr_t)to, (uintptr_t)expected, size) == CUDA_SUCCESS);
}

static void check(const void* at, int size, int seed) {
  store(NULL, size, seed);
  CHECK(cuMemcpy((uintptr_t)found, (uintptr_t)at, size) == CUDA_SUCCESS);
  CHECK(memcmp(found, expected, size) == 0);
}

// The GPU's buffer is a new one each time, and so tends to have the last one's address.
static void exchange(int rank, int size, int seed, int is_on_gpu) {
  CUdeviceptr allocated = 0;
  CHECK(cuMemAlloc(&allocated, kMost) == CUDA_SUCCESS);
  void* buffer = is_on_gpu ? (void*)(uintptr_t)allocated : on_host;
  store(buffer, size, rank == 0 ? seed : 0);
  if (rank == 0) MPI_Send(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  check(buffer, size, seed);
  store(buffer, size, rank == 1 ? seed + 1 : 0);
  MPI_Bcast(buffer, size, MPI_BYTE, 1, MPI_COMM_WORLD);
  check(buffer, size, seed + 1);
  CHECK(cuMemFree(allocated) == CUDA_SUCCESS);
}

int main(int argc, char** argv) {
  static const int kSizes[] = {8, 3000, 20000, 100000, kMost};
  CUcontext context = NULL;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
  int rank = 0;
  int seed = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (size_t i = 0; i < sizeof kSizes / sizeof *kSizes; i++) {
    for (int ranks_on_gpu = 1; ranks_on_gpu <= 3; ranks_on_gpu++)
      exchange(rank, kSizes[i], seed += 2, ranks_on_gpu >> rank & 1);
  }
  MPI_Finalize();
  return 0;
}
