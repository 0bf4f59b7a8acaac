// User-space instructions for one MPI message between two ranks of a host. The ranks take turns, so neither polls
// for what the other has yet to do. It runs under callgrind (marks.h).
//
//   lockstep_mpi KEY...
//
//   instructions:transport:BYTES    MPI_Irecv, MPI_Isend, and MPI_Test of each until it is done
#include <fcntl.h>
#include <mpi.h>
#include <semaphore.h>
#include <stdint.h>
#include <sys/mman.h>

#include "check.h"
#include "marks.h"

enum { kReceiver, kSender, kTag = 7, kWarmUp = 200, kMessages = 512, kMostWords = 8192 };

static struct Turns {
  sem_t begins[2];
  long finished[2];  // the number of the last message that each rank is done with
  long closed;       // and of the last that the receiver has seen both to be done with
} * turns;

static int rank;
static _Alignas(64) uint64_t message[kMostWords];
static MPI_Request request;

static void share_turns(void) {
  char name[64];
  snprintf(name, sizeof name, "/lockstep-%d", getpid());
  MPI_Bcast(name, sizeof name, MPI_CHAR, kReceiver, MPI_COMM_WORLD);
  const int file = shm_open(name, O_RDWR | O_CREAT, 0600);
  CHECK(file >= 0 && !ftruncate(file, sizeof *turns));
  turns = mmap(NULL, sizeof *turns, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  CHECK(turns != MAP_FAILED && !sem_init(&turns->begins[rank], 1, rank == kReceiver));
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == kReceiver) shm_unlink(name);
}

static void await_turn(void) {
  while (sem_wait(&turns->begins[rank])) {
  }
}

static void end_turn(void) { CHECK(!sem_post(&turns->begins[!rank])); }

__attribute__((noipa)) static void counted_post(int bytes) {
  if (rank == kSender) MPI_Isend(message, bytes, MPI_BYTE, kReceiver, kTag, MPI_COMM_WORLD, &request);
  if (rank == kReceiver) MPI_Irecv(message, bytes, MPI_BYTE, kSender, kTag, MPI_COMM_WORLD, &request);
}

__attribute__((noipa)) static bool counted_test(void) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done;
}

// A send may be done while its message still waits in the sender's library.
__attribute__((noipa)) static void counted_progress(void) {
  int found = 0;
  MPI_Iprobe(!rank, kTag + 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

// The receiver posts, the sender posts, and then they test by turns. Both leave after the same number of turns.
static void carry_message(int bytes) {
  static long number;
  const size_t words = bytes / sizeof *message;
  number++;
  for (size_t i = 0; rank == kSender && i < words; i++) message[i] = number * kMostWords + i;
  await_turn();
  counted_post(bytes);
  end_turn();
  for (bool over = false; !over; end_turn()) {
    await_turn();
    if (rank == kReceiver && turns->finished[kReceiver] == number && turns->finished[kSender] == number)
      turns->closed = number;
    over = turns->closed == number;
    if (turns->finished[rank] == number && turns->finished[!rank] != number) counted_progress();
    if (turns->finished[rank] != number && counted_test()) turns->finished[rank] = number;
  }
  for (size_t i = 0; i < words; i++) CHECK(message[i] == number * kMostWords + i);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  share_turns();
  for (char** key = argv + 1; *key; key++) {
    int bytes = 0;
    CHECK(sscanf(*key, "instructions:transport:%d", &bytes) == 1 && bytes > 0 && bytes <= (int)sizeof message);
    for (int i = 0; i < kWarmUp; i++) carry_message(bytes);
    mark_beginning(*key);
    for (int i = 0; i < kMessages; i++) carry_message(bytes);
    mark_end(*key, kMessages);
  }
  MPI_Finalize();
  return 0;
}
