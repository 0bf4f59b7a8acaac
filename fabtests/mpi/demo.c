// The MPI job of scripts/demo: a ping-pong between two ranks that checks what arrives, and prints latency and
// bandwidth.
#include <mpi.h>
#include <stdio.h>

enum { kLargest = 1 << 20 };

static unsigned char out[kLargest];
static unsigned char in[kLargest];
static int rank;

static unsigned char byte_of(int sender, int batch, int offset) {
  return (unsigned char)(offset % 251 + batch * 7 + sender * 101 + 1);
}

// Returns the seconds that `trips` round trips took. The data is made before and checked after that time.
static double time_batch(int size, int trips, int batch) {
  const int peer = 1 - rank;
  for (int i = 0; i < size; i++) out[i] = byte_of(rank, batch, i);
  MPI_Barrier(MPI_COMM_WORLD);

  const double began = MPI_Wtime();
  for (int trip = 0; trip < trips; trip++) {
    if (rank == 0) MPI_Send(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    MPI_Recv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
  }
  double seconds = MPI_Wtime() - began;

  for (int i = 0; i < size; i++) {
    if (in[i] == byte_of(peer, batch, i)) continue;
    fprintf(stderr, "byte %d of %d arrived wrong at rank %d\n", i, size, rank);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  return seconds;
}

int main(int argc, char** argv) {
  static const int kSizes[] = {8, 1024, 16384, kLargest};
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2) {
    fprintf(stderr, "this needs two ranks\n");
    MPI_Abort(MPI_COMM_WORLD, 2);
  }

  if (rank == 0) printf("  %10s %14s %12s\n", "bytes", "one way (us)", "MB/s");
  int batch = 0;
  for (size_t i = 0; i < sizeof kSizes / sizeof *kSizes; i++) {
    // Links differ a thousandfold in speed, so batches grow until one lasts long enough. The first only connects.
    int trips = 1;
    double seconds = 0;
    time_batch(kSizes[i], trips, batch++);
    do {
      trips *= 2;
      seconds = time_batch(kSizes[i], trips, batch++);
    } while (seconds < 0.2);
    const double one_way = seconds / trips / 2;
    if (rank == 0) printf("  %10d %14.2f %12.1f\n", kSizes[i], one_way * 1e6, kSizes[i] / one_way / 1e6);
  }
  MPI_Finalize();
  return 0;
}
