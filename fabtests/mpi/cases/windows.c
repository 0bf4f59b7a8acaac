// One-sided communication: each way to synchronise, each kind of window, and the atomic operations.
#include <stdlib.h>
#include <string.h>

#include "cases.h"

struct Window {
  MPI_Win handle;
  char* base;
  char* owned;  // what to free, if the memory is not the MPI's
};

// Zeroed on every rank by the time that it returns. Displacements are in bytes.
static struct Window open_window(int size, bool allocated_by_mpi) {
  struct Window window = {0};
  MPI_Info hints;
  MPI_Info_create(&hints);
  // Without both of these, MPICH 5.0 sends atomics as messages of its own.
  MPI_Info_set(hints, "disable_shm_accumulate", "true");
  MPI_Info_set(hints, "accumulate_ops", "same_op");
  if (allocated_by_mpi) {
    MPI_Win_allocate(size, 1, hints, world, &window.base, &window.handle);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window.handle);
    memset(window.base, 0, size);
    MPI_Win_unlock(rank, window.handle);
    MPI_Barrier(world);
  } else {
    window.base = window.owned = new_zeroed(size);
    MPI_Win_create(window.base, size, 1, hints, world, &window.handle);
  }
  MPI_Info_free(&hints);
  return window;
}

static void close_window(struct Window* window) {
  MPI_Win_free(&window->handle);
  free(window->owned);
}

static void put(const void* data, int size, int target, MPI_Aint offset, MPI_Win window) {
  MPI_Put(data, size, MPI_BYTE, target, offset, size, MPI_BYTE, window);
}

static void get(void* data, int size, int target, MPI_Aint offset, MPI_Win window) {
  MPI_Get(data, size, MPI_BYTE, target, offset, size, MPI_BYTE, window);
}

// Inside a passive epoch on all ranks: after this, each may read in its own memory what the others have written.
static void settle(MPI_Win window) {
  MPI_Win_flush_all(window);
  MPI_Barrier(world);
  MPI_Win_sync(window);
}

// It comes first, and takes no lock, so that under Open MPI a put is what opens the connection. Whether it can go
// inline is not known until then (open-mpi/ompi#1903).
static void small_put_as_first_contact(void) {
  enum { kLongest = 64 };
  struct Window window = open_window(kLongest * kLongest, false);
  char out[kLongest][kLongest];
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window.handle);
  for (int i = 0; i < kLongest; i++) {
    fill_pattern(out[i], i + 1, rank + i);
    put(out[i], i + 1, next_rank(), i * kLongest, window.handle);
  }
  settle(window.handle);
  for (int i = 0; i < kLongest; i++) CHECK_PATTERN(window.base + i * kLongest, i + 1, previous_rank() + i);
  MPI_Win_unlock_all(window.handle);
  close_window(&window);
}

// Opens or closes an epoch in which each rank accesses the next one.
typedef void (*Synchronise)(MPI_Win window, bool opening);

// Puts at an odd offset between two guard bytes, and gets the same bytes back.
static void put_and_get(Synchronise synchronise, bool allocated_by_mpi) {
  struct Window window = open_window(largest_message_size() + 2, allocated_by_mpi);
  for (const int* size = message_sizes(); *size >= 0; size++) {
    char* out = new_pattern(*size, *size + rank);
    char* back = new_zeroed(*size);
    synchronise(window.handle, true);
    put(out, *size, next_rank(), 1, window.handle);
    synchronise(window.handle, false);
    CHECK_PATTERN(window.base + 1, *size, *size + previous_rank());
    CHECK(window.base[0] == 0 && window.base[*size + 1] == 0);

    synchronise(window.handle, true);
    get(back, *size, next_rank(), 1, window.handle);
    synchronise(window.handle, false);
    CHECK_PATTERN(back, *size, *size + rank);
    free(out);
    free(back);
  }
  close_window(&window);
}

static void by_fence(MPI_Win window, bool opening) {
  MPI_Win_fence(opening ? MPI_MODE_NOPRECEDE : MPI_MODE_NOSUCCEED, window);
}

static MPI_Group group_of(int member) {
  MPI_Group everyone;
  MPI_Group group;
  MPI_Comm_group(world, &everyone);
  MPI_Group_incl(everyone, 1, &member, &group);
  MPI_Group_free(&everyone);
  return group;
}

static void by_post_and_start(MPI_Win window, bool opening) {
  if (opening) {
    MPI_Group origin = group_of(previous_rank());
    MPI_Group target = group_of(next_rank());
    MPI_Win_post(origin, 0, window);
    MPI_Win_start(target, 0, window);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
  } else {
    MPI_Win_complete(window);
    MPI_Win_wait(window);
  }
}

static void by_lock(MPI_Win window, bool opening) {
  if (opening) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank(), 0, window);
  } else {
    MPI_Win_unlock(next_rank(), window);
    MPI_Barrier(world);
  }
}

static void window_fence(void) { put_and_get(by_fence, false); }
static void window_post_start_complete_wait(void) { put_and_get(by_post_and_start, false); }
static void window_lock(void) { put_and_get(by_lock, false); }
static void window_allocated_by_mpi(void) { put_and_get(by_fence, true); }

// After a local flush the buffer may change, and after a full one the target has the data.
static void window_flush(void) {
  struct Window window = open_window(largest_message_size(), false);
  MPI_Win_lock_all(0, window.handle);
  for (const int* size = message_sizes(); *size >= 0; size++) {
    char* data = new_pattern(*size, *size + rank);
    put(data, *size, partner(), 0, window.handle);
    MPI_Win_flush_local(partner(), window.handle);
    memset(data, 0, *size);
    MPI_Win_flush(partner(), window.handle);
    meet_partner();
    MPI_Win_sync(window.handle);
    CHECK_PATTERN(window.base, *size, *size + partner());

    MPI_Request request;
    MPI_Rget(data, *size, MPI_BYTE, partner(), 0, *size, MPI_BYTE, window.handle, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(data, *size, *size + rank);
    free(data);
    meet_partner();  // it has checked its window, which the next put may now overwrite
  }
  MPI_Win_unlock_all(window.handle);
  close_window(&window);
}

static void window_strided_put(void) {
  enum { kRuns = 12, kRun = 100 };
  struct Window window = open_window(2 * kRuns * kRun, false);
  char out[kRuns][kRun];
  MPI_Datatype every_other;
  MPI_Type_vector(kRuns, kRun, 2 * kRun, MPI_BYTE, &every_other);
  MPI_Type_commit(&every_other);
  for (int run = 0; run < kRuns; run++) fill_pattern(out[run], kRun, run * ranks + rank);
  by_fence(window.handle, true);
  MPI_Put(out, sizeof out, MPI_BYTE, next_rank(), 0, 1, every_other, window.handle);
  by_fence(window.handle, false);
  for (int run = 0; run < kRuns; run++) {
    CHECK_PATTERN(window.base + 2 * run * kRun, kRun, run * ranks + previous_rank());
    for (int i = kRun; i < 2 * kRun; i++) CHECK_EQUAL(window.base[2 * run * kRun + i], 0);
  }
  MPI_Type_free(&every_other);
  close_window(&window);
}

// The same addresses come and go, so keys that an origin has seen keep going stale.
static void window_dynamic(void) {
  MPI_Win window;
  MPI_Win_create_dynamic(MPI_INFO_NULL, world, &window);
  for (int round = 0; round < 6; round++) {
    const int size = round % 2 ? kRendezvousSize : kInlineSize;
    char* memory = new_zeroed(size);
    char* out = new_pattern(size, round * ranks + rank);
    char* back = new_zeroed(size);
    MPI_Aint mine = 0;
    MPI_Aint theirs = 0;
    MPI_Win_attach(window, memory, size);
    MPI_Get_address(memory, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, partner(), 1, &theirs, 1, MPI_AINT, partner(), 1, world, MPI_STATUS_IGNORE);

    MPI_Win_lock(MPI_LOCK_SHARED, partner(), 0, window);
    put(out, size, partner(), theirs, window);
    MPI_Win_flush(partner(), window);
    get(back, size, partner(), theirs, window);
    MPI_Win_unlock(partner(), window);
    meet_partner();

    MPI_Win_detach(window, memory);
    CHECK_PATTERN(memory, size, round * ranks + partner());
    CHECK_PATTERN(back, size, round * ranks + rank);
    free(memory);
    free(out);
    free(back);
  }
  MPI_Win_free(&window);
}

static int turns(void) { return full ? 200 : 10; }

// Every rank, the target too, works on the same elements of rank 0.
static void window_accumulate(void) {
  enum { kCount = 1500 };
  struct Totals {
    int64_t sums[kCount];
    double halves[kCount];
    // 16 bits, because Open MPI 4.1 aborts in btl/ofi on a wider operand with anything but a sum or a swap.
    int16_t highest;
    uint16_t bits;
  };
  struct Window window = open_window(sizeof(struct Totals), false);
  struct Totals mine = {.highest = rank + 1, .bits = 1U << (rank % 16)};
  for (int i = 0; i < kCount; i++) {
    mine.sums[i] = i + rank;
    mine.halves[i] = i / 2.0;
  }
  MPI_Win_lock_all(0, window.handle);
  for (int turn = 0; turn < 3; turn++) {
    MPI_Accumulate(mine.sums, kCount, MPI_INT64_T, 0, offsetof(struct Totals, sums), kCount, MPI_INT64_T, MPI_SUM,
                   window.handle);
    MPI_Accumulate(mine.halves, kCount, MPI_DOUBLE, 0, offsetof(struct Totals, halves), kCount, MPI_DOUBLE, MPI_SUM,
                   window.handle);
    MPI_Accumulate(&mine.highest, 1, MPI_INT16_T, 0, offsetof(struct Totals, highest), 1, MPI_INT16_T, MPI_MAX,
                   window.handle);
    MPI_Accumulate(&mine.bits, 1, MPI_UINT16_T, 0, offsetof(struct Totals, bits), 1, MPI_UINT16_T, MPI_BXOR,
                   window.handle);
  }
  settle(window.handle);
  if (rank == 0) {
    const struct Totals* totals = (const struct Totals*)window.base;
    unsigned bits = 0;
    for (int other = 0; other < ranks; other++) bits ^= 1U << (other % 16);
    for (int i = 0; i < kCount; i++) {
      CHECK_EQUAL(totals->sums[i], 3 * (i * ranks + ranks * (ranks - 1) / 2));
      CHECK(totals->halves[i] == 1.5 * i * ranks);
    }
    CHECK_EQUAL(totals->highest, ranks);
    CHECK_EQUAL(totals->bits, bits);
  }
  MPI_Win_unlock_all(window.handle);
  close_window(&window);
}

static void window_accumulates_keep_their_order(void) {
  static const int64_t kValues[] = {100, 20, 3, 0};
  int64_t seen[2] = {0, 0};
  struct Window window = open_window(sizeof(int64_t), false);
  MPI_Win handle = window.handle;
  MPI_Win_lock(MPI_LOCK_SHARED, next_rank(), 0, handle);
  MPI_Accumulate(&kValues[0], 1, MPI_INT64_T, next_rank(), 0, 1, MPI_INT64_T, MPI_REPLACE, handle);
  MPI_Accumulate(&kValues[1], 1, MPI_INT64_T, next_rank(), 0, 1, MPI_INT64_T, MPI_SUM, handle);
  MPI_Get_accumulate(&kValues[2], 1, MPI_INT64_T, &seen[0], 1, MPI_INT64_T, next_rank(), 0, 1, MPI_INT64_T, MPI_REPLACE,
                     handle);
  MPI_Fetch_and_op(&kValues[3], &seen[1], MPI_INT64_T, next_rank(), 0, MPI_NO_OP, handle);
  MPI_Win_unlock(next_rank(), handle);
  CHECK_EQUAL(seen[0], 120);
  CHECK_EQUAL(seen[1], 3);
  close_window(&window);
}

// Takes the next number from the counter at rank 0.
typedef int64_t (*TakeTicket)(MPI_Win window);

static void each_ticket_once(TakeTicket take, int first_taker) {
  const int tickets = turns() * (ranks - first_taker);
  struct Window window = open_window(sizeof(int64_t), false);
  int* holders = new_zeroed(tickets * sizeof *holders);
  for (int turn = 0; rank >= first_taker && turn < turns(); turn++) {
    const int64_t ticket = take(window.handle);
    if (ticket >= 0 && ticket < tickets) holders[ticket]++;
  }
  MPI_Allreduce(MPI_IN_PLACE, holders, tickets, MPI_INT, MPI_SUM, world);
  for (int ticket = 0; ticket < tickets; ticket++) CHECK_EQUAL(holders[ticket], 1);
  free(holders);
  close_window(&window);
}

static int64_t by_fetch_and_add(MPI_Win window) {
  const int64_t one = 1;
  int64_t ticket = -1;
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
  MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
  MPI_Win_unlock(0, window);
  return ticket;
}

static int64_t by_compare_and_swap(MPI_Win window) {
  int64_t guess = -1;
  int64_t found = 0;
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
  while (found != guess) {
    guess = found;
    const int64_t next = guess + 1;
    MPI_Compare_and_swap(&next, &guess, &found, MPI_INT64_T, 0, 0, window);
    MPI_Win_flush(0, window);
  }
  MPI_Win_unlock(0, window);
  return found;
}

static int64_t under_an_exclusive_lock(MPI_Win window) {
  int64_t ticket = -1;
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
  get(&ticket, sizeof ticket, 0, 0, window);
  MPI_Win_flush(0, window);
  const int64_t next = ticket + 1;
  put(&next, sizeof next, 0, 0, window);
  MPI_Win_unlock(0, window);
  return ticket;
}

static void window_fetch_and_op(void) { each_ticket_once(by_fetch_and_add, 0); }
static void window_lock_excludes(void) { each_ticket_once(under_an_exclusive_lock, 0); }

static void window_compare_and_swap(void) {
#if defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION == 4
  // Its btl/ofi crashes, before it calls any provider, when a rank aims this at itself.
  each_ticket_once(by_compare_and_swap, 1);
#else
  each_ticket_once(by_compare_and_swap, 0);
#endif
}

const struct Case kWindowCases[] = {CASE(small_put_as_first_contact),
                                    CASE(window_fence),
                                    CASE(window_post_start_complete_wait),
                                    CASE(window_lock),
                                    CASE(window_flush),
                                    CASE(window_allocated_by_mpi),
                                    CASE(window_strided_put),
                                    CASE(window_dynamic),
                                    CASE(window_accumulate),
                                    CASE(window_accumulates_keep_their_order),
                                    CASE(window_fetch_and_op),
                                    CASE(window_compare_and_swap),
                                    CASE(window_lock_excludes),
                                    {NULL, NULL}};
