// Collectives, at sizes for which an MPI picks different algorithms.
#include <stdlib.h>

#include "cases.h"

static void in_each_tier(void (*run)(int size)) {
  run(kInlineSize);
  run(kEagerSize);
  run(kRendezvousSize);
  if (full) run(4 << 20);
}

static void broadcast_of(int size) {
  for (int root = 0; root < ranks; root++) {
    char* data = rank == root ? new_pattern(size, root) : new_zeroed(size);
    MPI_Bcast(data, size, MPI_BYTE, root, world);
    CHECK_PATTERN(data, size, root);
    free(data);
  }
}

// Checks for the sums of i + r over the first `terms` ranks r.
static void check_sums(const int* sums, int count, int terms) {
  int i = 0;
  while (i < count && sums[i] == i * terms + terms * (terms - 1) / 2) i++;
  CHECK_EQUAL(i, count);
}

static void reductions_of(int size) {
  const int count = size / (int)sizeof(int);
  int* mine = new_zeroed(size);
  int* sums[3] = {new_zeroed(size), new_zeroed(size), new_zeroed(size)};
  for (int i = 0; i < count; i++) mine[i] = i + rank;
  MPI_Allreduce(mine, sums[0], count, MPI_INT, MPI_SUM, world);
  MPI_Scan(mine, sums[1], count, MPI_INT, MPI_SUM, world);
  MPI_Reduce(mine, sums[2], count, MPI_INT, MPI_SUM, ranks - 1, world);
  check_sums(sums[0], count, ranks);
  check_sums(sums[1], count, rank + 1);
  if (rank == ranks - 1) check_sums(sums[2], count, ranks);
  for (int i = 0; i < 3; i++) free(sums[i]);
  free(mine);
}

static void gather_and_scatter_of(int size) {
  char* mine = new_pattern(size, rank);
  char* gathered = new_zeroed((size_t)size * ranks);
  char* everyones = new_zeroed((size_t)size * ranks);
  char* returned = new_zeroed(size);
  MPI_Gather(mine, size, MPI_BYTE, gathered, size, MPI_BYTE, 1, world);
  MPI_Scatter(gathered, size, MPI_BYTE, returned, size, MPI_BYTE, 1, world);
  MPI_Allgather(mine, size, MPI_BYTE, everyones, size, MPI_BYTE, world);
  CHECK_PATTERN(returned, size, rank);
  for (int source = 0; source < ranks; source++) CHECK_PATTERN(everyones + source * size, size, source);
  free(mine);
  free(gathered);
  free(everyones);
  free(returned);
}

// The second exchange is non-blocking, with a barrier in flight beside it.
static void all_to_all_of(int size) {
  char* out = new_zeroed((size_t)size * ranks);
  char* in = new_zeroed((size_t)size * ranks);
  char* back = new_zeroed((size_t)size * ranks);
  MPI_Request exchange;
  MPI_Request barrier;
  for (int peer = 0; peer < ranks; peer++) fill_pattern(out + peer * size, size, rank * ranks + peer);
  MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, world);
  MPI_Ialltoall(in, size, MPI_BYTE, back, size, MPI_BYTE, world, &exchange);
  MPI_Ibarrier(world, &barrier);
  MPI_Wait(&barrier, MPI_STATUS_IGNORE);
  MPI_Wait(&exchange, MPI_STATUS_IGNORE);
  for (int peer = 0; peer < ranks; peer++) {
    CHECK_PATTERN(in + peer * size, size, peer * ranks + rank);
    CHECK_PATTERN(back + peer * size, size, rank * ranks + peer);
  }
  free(out);
  free(in);
  free(back);
}

static void broadcast(void) { in_each_tier(broadcast_of); }
static void reductions(void) { in_each_tier(reductions_of); }
static void gather_and_scatter(void) { in_each_tier(gather_and_scatter_of); }
static void all_to_all(void) { in_each_tier(all_to_all_of); }

// Ranks are renumbered backwards, so a source that came from the wrong communicator would show.
static void split_communicator(void) {
  MPI_Comm pair;
  MPI_Status status;
  int value = -1;
  const int other = rank % 2;
  MPI_Comm_split(world, rank / 2, -rank, &pair);
  MPI_Sendrecv(&rank, 1, MPI_INT, other, 1, &value, 1, MPI_INT, MPI_ANY_SOURCE, 1, pair, &status);
  CHECK_STATUS(&status, other, 1, sizeof value);
  CHECK_EQUAL(value, partner());
  MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, pair);
  CHECK_EQUAL(value, rank + partner());
  MPI_Comm_free(&pair);
}

const struct Case kCollectiveCases[] = {CASE(broadcast),  CASE(reductions),         CASE(gather_and_scatter),
                                        CASE(all_to_all), CASE(split_communicator), {NULL, NULL}};
