// Which receive gets which message: order, wildcards, probes and cancelling.
#include <stdlib.h>
#include <string.h>

#include "cases.h"

enum { kTiers = 3 };
static const int kTierSizes[kTiers] = {kRendezvousSize, kInlineSize, kEagerSize};

// One message of each tier, the largest first, tagged with its index.
struct Burst {
  char* data[kTiers];
  MPI_Request requests[kTiers];
};

static uint64_t seed_of(int source, int index) { return source * kTiers + index; }

static void start_burst(struct Burst* burst, int destination) {
  for (int i = 0; i < kTiers; i++) {
    burst->data[i] = new_pattern(kTierSizes[i], seed_of(rank, i));
    MPI_Isend(burst->data[i], kTierSizes[i], MPI_BYTE, destination, i, world, &burst->requests[i]);
  }
}

static void finish_burst(struct Burst* burst) {
  for (int i = 0; i < kTiers; i++) {
    MPI_Wait(&burst->requests[i], MPI_STATUS_IGNORE);
    free(burst->data[i]);
  }
}

static void check_message(const char* data, const MPI_Status* status, int source, int index) {
  CHECK_STATUS(status, source, index, kTierSizes[index]);
  CHECK_PATTERN(data, kTierSizes[index], seed_of(source, index));
}

static char inbox[kRendezvousSize];

static void small_does_not_overtake_large(void) {
  struct Burst burst;
  start_burst(&burst, next_rank());
  for (int i = 0; i < kTiers; i++) {
    MPI_Status status;
    MPI_Recv(inbox, sizeof inbox, MPI_BYTE, previous_rank(), MPI_ANY_TAG, world, &status);
    check_message(inbox, &status, previous_rank(), i);
  }
  finish_burst(&burst);
}

static void any_source(void) {
  if (rank != 0) {
    struct Burst burst;
    start_burst(&burst, 0);
    finish_burst(&burst);
    return;
  }
  int* seen = new_zeroed(ranks * sizeof *seen);
  for (int i = 0; i < (ranks - 1) * kTiers; i++) {
    MPI_Status status;
    MPI_Recv(inbox, sizeof inbox, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status);
    const int source = status.MPI_SOURCE;
    const bool possible = source > 0 && source < ranks && seen[source] < kTiers;
    CHECK(possible);
    if (possible) check_message(inbox, &status, source, seen[source]++);
  }
  free(seen);
}

// Everyone sends the same tags to rank 0, which takes the last sender's last message first.
static void receive_by_source_and_tag(void) {
  struct Burst burst;
  start_burst(&burst, 0);
  MPI_Barrier(world);
  for (int source = ranks - 1; rank == 0 && source >= 0; source--) {
    for (int i = kTiers - 1; i >= 0; i--) {
      MPI_Status status;
      MPI_Recv(inbox, sizeof inbox, MPI_BYTE, source, i, world, &status);
      check_message(inbox, &status, source, i);
    }
  }
  finish_burst(&burst);
}

static void the_oldest_receive_wins(void) {
  enum { kReceives = 4 };
  const int sources[kReceives] = {partner(), MPI_ANY_SOURCE, partner(), partner()};
  int values[kReceives];
  MPI_Request requests[kReceives];
  for (int i = 0; i < kReceives; i++) MPI_Irecv(&values[i], 1, MPI_INT, sources[i], 7, world, &requests[i]);
  meet_partner();
  for (int i = 0; i < kReceives; i++) MPI_Send(&i, 1, MPI_INT, partner(), 7, world);
  for (int i = 0; i < kReceives; i++) {
    MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    CHECK_EQUAL(values[i], i);
  }
}

static void communicators_and_high_tags_stay_apart(void) {
  MPI_Comm other;
  int* highest = NULL;
  int known = 0;
  MPI_Comm_dup(world, &other);
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest, &known);
  // MPIs have fewer tag bits where a provider lacks directed receives, and Intel's has few in any case.
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  MPI_Get_library_version(version, &known);
  CHECK(*highest >= (strstr(version, "Intel") != NULL ? 1 << 18 : 1 << 24));

  const MPI_Comm communicators[3] = {world, other, other};
  const int tags[3] = {*highest, *highest, *highest >> 1};
  const int values[3] = {0, 1, 2};
  MPI_Request requests[3];
  for (int i = 0; i < 3; i++) MPI_Isend(&values[i], 1, MPI_INT, partner(), tags[i], communicators[i], &requests[i]);
  for (int i = 2; i >= 0; i--) {
    int value = -1;
    MPI_Recv(&value, 1, MPI_INT, partner(), tags[i], communicators[i], MPI_STATUS_IGNORE);
    CHECK_EQUAL(value, i);
  }
  for (int i = 0; i < 3; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
  MPI_Comm_free(&other);
}

// More than any queue or window of credits holds, all unexpected, and then taken from the far end.
static void thousands_outstanding(void) {
  const int count = full ? 20000 : 2000;
  int* values = new_zeroed(count * sizeof *values);
  MPI_Request* requests = new_zeroed(count * sizeof(MPI_Request));
  if (leads_pair()) {
    for (int i = 0; i < count; i++) {
      values[i] = i + 1;
      MPI_Isend(&values[i], 1, MPI_INT, partner(), i, world, &requests[i]);
    }
  }
  meet_partner();
  for (int i = count - 1; !leads_pair() && i >= 0; i--) {
    MPI_Irecv(&values[i], 1, MPI_INT, partner(), i, world, &requests[i]);
  }
  for (int i = 0; i < count; i++) {
    MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    CHECK_EQUAL(values[i], i + 1);
  }
  free(values);
  free(requests);
}

static void probe(void) {
  struct Burst burst;
  MPI_Status status;
  int found = 1;
  start_burst(&burst, next_rank());
  for (int i = 0; i < kTiers; i++) {
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status);
    CHECK_STATUS(&status, previous_rank(), i, kTierSizes[i]);
    MPI_Iprobe(previous_rank(), kTiers, world, &found, &status);
    CHECK(!found);
    MPI_Iprobe(previous_rank(), i, world, &found, &status);
    CHECK(found);
    MPI_Recv(inbox, sizeof inbox, MPI_BYTE, previous_rank(), i, world, &status);
    check_message(inbox, &status, previous_rank(), i);
  }
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &found, &status);
  CHECK(!found);
  finish_burst(&burst);
}

static void matched_probe(void) {
  struct Burst burst;
  MPI_Message messages[kTiers];
  MPI_Status status;
  int found = 1;
  start_burst(&burst, next_rank());
  for (int i = 0; i < kTiers; i++) {
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &messages[i], &status);
    CHECK_STATUS(&status, previous_rank(), i, kTierSizes[i]);
  }
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &found, &status);
  CHECK(!found);
  for (int i = kTiers - 1; i >= 0; i--) {
    MPI_Mrecv(inbox, sizeof inbox, MPI_BYTE, &messages[i], &status);
    check_message(inbox, &status, previous_rank(), i);
  }
  finish_burst(&burst);
}

static bool cancel(MPI_Request* request) {
  MPI_Status status;
  int cancelled = 0;
  MPI_Cancel(request);
  MPI_Wait(request, &status);
  MPI_Test_cancelled(&status, &cancelled);
  return cancelled;
}

static void cancel_before_the_match(void) {
  const int sources[3] = {partner(), MPI_ANY_SOURCE, partner()};
  int values[3] = {-1, -1, -1};
  MPI_Request requests[3];
  for (int i = 0; i < 3; i++) MPI_Irecv(&values[i], 1, MPI_INT, sources[i], 8, world, &requests[i]);
  CHECK(cancel(&requests[0]));
  CHECK(cancel(&requests[1]));
  meet_partner();
  MPI_Send(&rank, 1, MPI_INT, partner(), 8, world);
  MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
  CHECK_EQUAL(values[0], -1);
  CHECK_EQUAL(values[1], -1);
  CHECK_EQUAL(values[2], partner());
}

static void cancel_after_the_match(void) {
  int value = -1;
  MPI_Request request;
  MPI_Irecv(&value, 1, MPI_INT, partner(), 9, world, &request);
  MPI_Ssend(&rank, 1, MPI_INT, partner(), 9, world);
  meet_partner();
  CHECK(!cancel(&request));
  CHECK_EQUAL(value, partner());
}

const struct Case kMatchingCases[] = {CASE(small_does_not_overtake_large),
                                      CASE(any_source),
                                      CASE(receive_by_source_and_tag),
                                      CASE(the_oldest_receive_wins),
                                      CASE(communicators_and_high_tags_stay_apart),
                                      CASE(thousands_outstanding),
                                      CASE(probe),
                                      CASE(matched_probe),
                                      CASE(cancel_before_the_match),
                                      CASE(cancel_after_the_match),
                                      {NULL, NULL}};
