// Point to point: every send mode, at every size, to a receive that is already posted and to one that comes late.
#include <stdlib.h>

#include "cases.h"

typedef int (*Send)(const void*, int, MPI_Datatype, int, int, MPI_Comm);
typedef int (*StartSend)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);

// The buffer is overwritten as soon as the send returns, and the byte after the message must stay as it is.
static void send_to_posted(Send send) {
  for (const int* size = message_sizes(); *size >= 0; size++) {
    char* data = leads_pair() ? new_pattern(*size, *size) : new_zeroed(*size + 1);
    if (leads_pair()) {
      meet_partner();
      send(data, *size, MPI_BYTE, partner(), 1, world);
      fill_pattern(data, *size, ~0ULL);
    } else {
      MPI_Request request;
      MPI_Status status;
      MPI_Irecv(data, *size + 1, MPI_BYTE, partner(), 1, world, &request);
      meet_partner();
      MPI_Wait(&request, &status);
      CHECK_STATUS(&status, partner(), 1, *size);
      CHECK_PATTERN(data, *size, *size);
      CHECK_EQUAL(data[*size], 0);
    }
    free(data);
  }
}

// Both ranks of a pair send at once.
static void send_to_late(StartSend start) {
  for (const int* size = message_sizes(); *size >= 0; size++) {
    char* out = new_pattern(*size, *size + rank);
    char* in = new_zeroed(*size);
    MPI_Request request;
    MPI_Status status;
    start(out, *size, MPI_BYTE, partner(), 2, world, &request);
    meet_partner();
    MPI_Recv(in, *size, MPI_BYTE, partner(), 2, world, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_STATUS(&status, partner(), 2, *size);
    CHECK_PATTERN(in, *size, *size + partner());
    free(out);
    free(in);
  }
}

static void standard_send(void) {
  send_to_posted(MPI_Send);
  send_to_late(MPI_Isend);
}

static void synchronous_send(void) {
  send_to_posted(MPI_Ssend);
  send_to_late(MPI_Issend);
}

static void ready_send(void) { send_to_posted(MPI_Rsend); }

static void buffered_send(void) {
  int size = 4 * (largest_message_size() + MPI_BSEND_OVERHEAD);
  void* space = new_zeroed(size);
  MPI_Buffer_attach(space, size);
  send_to_posted(MPI_Bsend);
  send_to_late(MPI_Ibsend);
  MPI_Buffer_detach(&space, &size);
  free(space);
}

static void synchronous_send_waits_for_its_match(void) {
  int value = rank;
  if (leads_pair()) {
    MPI_Request request;
    int done = 0;
    MPI_Issend(&value, 1, MPI_INT, partner(), 3, world, &request);
    for (int trip = 0; trip < 3; trip++) meet_partner();
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Send(NULL, 0, MPI_BYTE, partner(), 4, world);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  } else {
    for (int trip = 0; trip < 3; trip++) meet_partner();
    MPI_Recv(NULL, 0, MPI_BYTE, partner(), 4, world, MPI_STATUS_IGNORE);
    MPI_Recv(&value, 1, MPI_INT, partner(), 3, world, MPI_STATUS_IGNORE);
    CHECK_EQUAL(value, partner());
  }
}

static void shift_to(int destination, int source) {
  for (const int* size = message_sizes(); *size >= 0; size++) {
    char* data = new_pattern(*size, *size + rank);
    char* copy = new_zeroed(*size);
    MPI_Status status;
    MPI_Sendrecv(data, *size, MPI_BYTE, destination, 5, copy, *size, MPI_BYTE, source, 5, world, &status);
    CHECK_STATUS(&status, source, 5, *size);
    CHECK_PATTERN(copy, *size, *size + source);
    free(data);
    free(copy);
  }
}

static void ring(void) { shift_to(next_rank(), previous_rank()); }

static void send_to_self(void) { shift_to(rank, rank); }

static void truncation(void) {
  static const int kSizes[] = {kInlineSize, kEagerSize, kRendezvousSize};
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  for (int i = 0; i < 3; i++) {
    const int room = kSizes[i] / 2;
    char* data = leads_pair() ? new_pattern(kSizes[i], i) : new_zeroed(kSizes[i]);
    if (leads_pair()) {
      CHECK_EQUAL(MPI_Send(data, kSizes[i], MPI_BYTE, partner(), 6, world), MPI_SUCCESS);
    } else {
      int error = MPI_SUCCESS;
      MPI_Error_class(MPI_Recv(data, room, MPI_BYTE, partner(), 6, world, MPI_STATUS_IGNORE), &error);
      CHECK_EQUAL(error, MPI_ERR_TRUNCATE);
      for (int beyond = room; beyond < kSizes[i]; beyond++) CHECK_EQUAL(data[beyond], 0);
    }
    free(data);
  }
}

const struct Case kSendModeCases[] = {
    CASE(standard_send), CASE(synchronous_send), CASE(synchronous_send_waits_for_its_match),
    CASE(ready_send),    CASE(buffered_send),    CASE(ring),
    CASE(send_to_self),  CASE(truncation),       {NULL, NULL}};
