// The transport over MPI, whose two ranks are also its pair. It has no RMA and no pages.
#include <mpi.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"
#include "pair.h"
#include "transport.h"

enum { kMostRequests = 2048, kExchangeTag = 100 };

static MPI_Request requests[kMostRequests];
static int pending;
static int peer;

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are waited for in another function.
int pair_start(void) {
  int rank = 0;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  peer = !rank;
  return rank;
}

void pair_exchange(const void* own, void* other, size_t length, void (*meanwhile)(void)) {
  (void)meanwhile;
  MPI_Sendrecv(own, (int)length, MPI_BYTE, peer, kExchangeTag, other, (int)length, MPI_BYTE, peer, kExchangeTag,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

double pair_distance(void) { return 0; }

void transport_open(const char* address, void* memory, size_t length, unsigned uses, EndpointName* own) {
  (void)address, (void)memory, (void)length, (void)own;
  CHECK(!uses);
}

void transport_connect(const EndpointName* name) { (void)name; }

static void leave(int signal_number) {
  (void)signal_number;
  _exit(0);
}

// Over UCX on verbs, MPI_Finalize now and then waits for ever for a rank that has gone. The figures are out by then.
void transport_close(void) {
  enum { kPatienceSeconds = 5 };
  MPI_Barrier(MPI_COMM_WORLD);
  signal(SIGALRM, leave);
  if (getenv("UCX_NET_DEVICES")) alarm(kPatienceSeconds);
  MPI_Finalize();
}

void transport_ignore(uint64_t bits) { (void)bits; }

void transport_send(const void* buffer, size_t length, uint64_t tag) {
  MPI_Isend(buffer, (int)length, MPI_BYTE, peer, (int)tag, MPI_COMM_WORLD, &requests[pending++]);
}

void transport_receive(void* buffer, size_t length, uint64_t tag) {
  MPI_Irecv(buffer, (int)length, MPI_BYTE, peer, (int)tag, MPI_COMM_WORLD, &requests[pending++]);
}

void transport_write(const void* buffer, size_t length, size_t offset) {
  (void)buffer, (void)length, (void)offset;
  abort();
}

void transport_read(void* buffer, size_t length, size_t offset) { transport_write(buffer, length, offset); }

void transport_write_page(const void* buffer, size_t length, size_t offset, unsigned how) {
  (void)how;
  transport_write(buffer, length, offset);
}

void transport_poll(void) {}

void transport_wait(void) {
  static MPI_Status statuses[kMostRequests];
  MPI_Waitall(pending, requests, statuses);
  pending = 0;
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
