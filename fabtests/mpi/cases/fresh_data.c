// Every send carries what its buffer holds at that call.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "cases.h"

enum { kRounds = 20 };

typedef int (*InitSend)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);

static void change_start_wait(InitSend init, int size) {
  char* data = new_zeroed(size);
  MPI_Request request;
  int fresh = 0;
  if (leads_pair()) {
    init(data, size, MPI_BYTE, partner(), 1, world, &request);
  } else {
    MPI_Recv_init(data, size, MPI_BYTE, partner(), 1, world, &request);
  }
  for (int round = 0; round < kRounds; round++) {
    if (leads_pair()) fill_pattern(data, size, round);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    fresh += first_difference(data, size, round) == (size_t)size;
    meet_partner();
  }
  if (rank == 1) printf("%d bytes: %d of %d starts carried their own data\n", size, fresh, kRounds);
  CHECK_EQUAL(fresh, kRounds);
  MPI_Request_free(&request);
  free(data);
}

static void in_each_tier(InitSend init) {
  change_start_wait(init, kInlineSize);
  change_start_wait(init, 2000);  // injected, but too long to go inline
  change_start_wait(init, 20000);
  change_start_wait(init, kRendezvousSize);
}

static void send_init_20_of_20(void) { in_each_tier(MPI_Send_init); }

static void bsend_init_20_of_20(void) {
  int size = kRounds * (kRendezvousSize + MPI_BSEND_OVERHEAD);
  void* space = new_zeroed(size);
  MPI_Buffer_attach(space, size);
  in_each_tier(MPI_Bsend_init);
  MPI_Buffer_detach(&space, &size);
  free(space);
}

// A registration that outlived its pages would send, or receive into, the old ones.
static void replaced_pages(void) {
  enum { kSize = 256 << 10, kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS };
  char* data = mmap(NULL, kSize, PROT_READ | PROT_WRITE, kAnonymous, -1, 0);
  if (data == MAP_FAILED) abort();
  for (int round = 0; round < 9; round++) {
    if (round % 3 == 1) CHECK(mmap(data, kSize, PROT_READ | PROT_WRITE, kAnonymous | MAP_FIXED, -1, 0) == data);
    if (round % 3 == 2) CHECK_EQUAL(madvise(data, kSize, MADV_DONTNEED), 0);
    if (leads_pair()) {
      fill_pattern(data, kSize, round);
      MPI_Send(data, kSize, MPI_BYTE, partner(), 2, world);
    } else {
      MPI_Recv(data, kSize, MPI_BYTE, partner(), 2, world, MPI_STATUS_IGNORE);
      CHECK_PATTERN(data, kSize, round);
    }
  }
  munmap(data, kSize);
}

const struct Case kFreshDataCases[] = {
    CASE(send_init_20_of_20), CASE(bsend_init_20_of_20), CASE(replaced_pages), {NULL, NULL}};
