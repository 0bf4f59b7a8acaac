// What the MPI cases share. Every rank runs every case, and a case fails if a check fails on any rank.
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct Case {
  const char* name;
  void (*run)(void);
};

#define CASE(function) \
  { #function, function }

// Each list ends with an empty entry.
extern const struct Case kSendModeCases[], kMatchingCases[], kFreshDataCases[], kDatatypeCases[], kCollectiveCases[],
    kWorkloadCases[], kThreadCases[], kWindowCases[];

// A communicator of all ranks that is new for each case, so that one case's stray message cannot fail the next.
extern MPI_Comm world;
extern int rank;
extern int ranks;  // even
extern bool full;  // whether to take the long variants

static inline int partner(void) { return rank ^ 1; }
static inline int next_rank(void) { return (rank + 1) % ranks; }
static inline int previous_rank(void) { return (rank + ranks - 1) % ranks; }
static inline bool leads_pair(void) { return rank % 2 == 0; }

// Sizes in bytes on both sides of each of xfer's default limits: inline, inject, one frame, and eager. -1 ends them.
const int* message_sizes(void);
int largest_message_size(void);
enum { kInlineSize = 24, kEagerSize = 6000, kRendezvousSize = 100000 };

// A failed check is reported and the case goes on, so that the ranks stay in step.
#define CHECK(condition) check((condition), __FILE__, __LINE__, "%s", #condition)
#define CHECK_EQUAL(actual, expected) check_equal((actual), (expected), __FILE__, __LINE__, #actual)
#define CHECK_PATTERN(data, size, seed) check_pattern((data), (size), (seed), __FILE__, __LINE__)
#define CHECK_STATUS(status, source, tag, size) check_status((status), (source), (tag), (size), __FILE__, __LINE__)

__attribute__((format(printf, 4, 5))) void check(bool holds, const char* file, int line, const char* format, ...);
void check_equal(long long actual, long long expected, const char* file, int line, const char* what);
void check_pattern(const void* data, size_t size, uint64_t seed, const char* file, int line);
void check_status(const MPI_Status* status, int source, int tag, int size, const char* file, int line);

// Whether a check has failed on this rank since the last call.
bool take_failure(void);

// Seeded bytes, which do not repeat along a buffer.
uint64_t next_random(uint64_t* state);
void fill_pattern(void* data, size_t size, uint64_t seed);
size_t first_difference(const void* data, size_t size, uint64_t seed);  // `size` if there is none

// For free(). They end the job if there is no memory.
void* new_zeroed(size_t size);
void* new_pattern(size_t size, uint64_t seed);

// Returns once the partner has called it too, and so after everything that the partner sent earlier has arrived.
void meet_partner(void);
