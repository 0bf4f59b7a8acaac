// MPI's one-sided calls on 8 bytes, each followed by a flush. The target waits in a receive. See harness.h for how it
// is run.
//
//   put, get, fetchadd    a call and its flush
#include <mpi.h>
#include <stdint.h>

#include "check.h"
#include "harness.h"
#include "key.h"
#include "transport.h"

enum { kOrigin, kTarget };

static MPI_Win window;
static uint64_t* word;     // this rank's part of the window
static uint64_t expected;  // in the target's, when the rounds so far are over

static void renew_word(void) {
  *word = expected += 1000003;
  MPI_Win_sync(window);
}

static void check_word(void) {
  MPI_Win_sync(window);
  CHECK(side != kTarget || *word == expected);
}

static void put(long rounds) {
  for (long round = 1; side == kOrigin && round <= rounds; round++) {
    const uint64_t value = expected + round;
    MPI_Put(&value, 1, MPI_UINT64_T, kTarget, 0, 1, MPI_UINT64_T, window);
    MPI_Win_flush(kTarget, window);
  }
  expected += rounds;
}

static void get(long rounds) {
  for (long round = 0; side == kOrigin && round < rounds; round++) {
    uint64_t value = 0;
    MPI_Get(&value, 1, MPI_UINT64_T, kTarget, 0, 1, MPI_UINT64_T, window);
    MPI_Win_flush(kTarget, window);
    CHECK(value == expected);
  }
}

static void fetch_and_add(long rounds) {
  static const uint64_t kOne = 1;
  for (long round = 0; side == kOrigin && round < rounds; round++) {
    uint64_t value = 0;
    MPI_Fetch_and_op(&kOne, &value, MPI_UINT64_T, kTarget, 0, MPI_SUM, window);
    MPI_Win_flush(kTarget, window);
    CHECK(value == expected + round);
  }
  expected += rounds;
}

static double take_figure(const char* key) {
  Work work = {.prepare = renew_word, .check = check_word, .operations = 1, .counted_rounds = 200};
  if (has_word(key, "put")) work.run = put;
  if (has_word(key, "get")) work.run = get;
  if (has_word(key, "fetchadd")) work.run = fetch_and_add;
  CHECK(work.run);
  return figure_of(key, &work);
}

int main(int argc, char** argv) {
  enum { kWindowBytes = 4096 };
  char** keys = start_harness(argc, argv, NULL);
  MPI_Win_allocate(kWindowBytes, sizeof *word, MPI_INFO_NULL, MPI_COMM_WORLD, &word, &window);
  MPI_Win_lock_all(0, window);
  for (char** key = keys; *key; key++) report(*key, take_figure);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  transport_close();
  return 0;
}
