// Several threads of each rank in MPI at once.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "cases.h"

enum { kThreads = 3 };

static int rounds(void) { return full ? 60 : 9; }

// Each thread gets a pointer to its number.
static void in_threads(void* (*run)(void*)) {
  pthread_t threads[kThreads];
  int numbers[kThreads];
  for (int i = 0; i < kThreads; i++) {
    numbers[i] = i;
    if (pthread_create(&threads[i], NULL, run, &numbers[i]) != 0) abort();
  }
  for (int i = 0; i < kThreads; i++) pthread_join(threads[i], NULL);
}

static MPI_Comm communicators[kThreads];

static void* exchange_on_own_tag(void* number) {
  static const int kSizes[] = {kInlineSize, kEagerSize, kRendezvousSize};
  const int tag = *(int*)number;
  for (int round = 0; round < rounds(); round++) {
    const int size = kSizes[(round + tag) % 3];
    const uint64_t seed = (round * kThreads + tag) * ranks;
    char* out = new_pattern(size, seed + rank);
    char* in = new_zeroed(size);
    MPI_Status status;
    MPI_Sendrecv(out, size, MPI_BYTE, next_rank(), tag, in, size, MPI_BYTE, previous_rank(), tag, communicators[tag],
                 &status);
    CHECK_STATUS(&status, previous_rank(), tag, size);
    CHECK_PATTERN(in, size, seed + previous_rank());
    free(out);
    free(in);
  }
  return NULL;
}

static void threads_exchange(void) {
  for (int i = 0; i < kThreads; i++) communicators[i] = world;
  in_threads(exchange_on_own_tag);
}

// MPICH gives a communicator a channel of its own only under these promises.
static void threads_exchange_on_their_own_communicators(void) {
  MPI_Info promises;
  MPI_Info_create(&promises);
  MPI_Info_set(promises, "mpi_assert_no_any_tag", "true");
  MPI_Info_set(promises, "mpi_assert_no_any_source", "true");
  for (int i = 0; i < kThreads; i++) MPI_Comm_dup_with_info(world, promises, &communicators[i]);
  in_threads(exchange_on_own_tag);
  for (int i = 0; i < kThreads; i++) MPI_Comm_free(&communicators[i]);
  MPI_Info_free(&promises);
}

static atomic_int* times_received;

static void* send_and_claim(void* number) {
  for (int round = 0; round < rounds(); round++) {
    const int out = round * kThreads + *(int*)number;
    int in = -1;
    MPI_Request request;
    MPI_Message message;
    MPI_Isend(&out, 1, MPI_INT, partner(), 1, world, &request);
    MPI_Mprobe(MPI_ANY_SOURCE, 1, world, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (in >= 0 && in < rounds() * kThreads) times_received[in]++;
  }
  return NULL;
}

static void threads_claim_each_message_once(void) {
  times_received = new_zeroed(sizeof *times_received * rounds() * kThreads);
  in_threads(send_and_claim);
  for (int i = 0; i < rounds() * kThreads; i++) CHECK_EQUAL(times_received[i], 1);
  free(times_received);
}

const struct Case kThreadCases[] = {CASE(threads_exchange),
                                    CASE(threads_exchange_on_their_own_communicators),
                                    CASE(threads_claim_each_message_once),
                                    {NULL, NULL}};
