// A job of any size: an all-to-all of small and of large messages, and a put to the next rank, all checked.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s arrived wrong\n", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void swap_with_all(int rank, int ranks, int count) {
  const size_t total = (size_t)ranks * count;
  int* out = calloc(total, sizeof *out);
  int* in = calloc(total, sizeof *in);
  if (!out || !in) abort();
  for (int i = 0; i < ranks * count; i++) out[i] = i * ranks + rank;
  MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
  for (int i = 0; i < ranks * count; i++) check(in[i] == (rank * count + i % count) * ranks + i / count, "a message");
  free(out);
  free(in);
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  swap_with_all(rank, ranks, 1);
  swap_with_all(rank, ranks, 100000);

  int previous = -1;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(&previous, sizeof previous, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Put(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, 1, MPI_INT, window);
  MPI_Win_fence(0, window);
  check((previous + 1) % ranks == rank && previous >= 0, "a put");
  MPI_Win_free(&window);
  return MPI_Finalize();
}
