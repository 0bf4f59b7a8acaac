// Takes a figure of some work that the two sides of a pair do together. The programs that use it are run as
//
//   PROGRAM ADDRESS SECONDS KEY...
//
// ADDRESS is a local IP address, or "-" for the library's choice. A key (key.h) with no metric is timed for about
// SECONDS after a warm-up. The metrics are these, each for one operation:
//
//   packets        that the RDMA devices send
//   doorbells      of Soft-RoCE
//   ioctls         of both processes
//   misses         of xfer's registration cache
//   instructions   of side 0, and
//   syscalls       of the two main threads; these two are counted from outside (marks.h)
//
// A line is printed for each key, with its figure. After a time come the distances between the cores, before and after.
#pragma once

#include <stdbool.h>

// A batch is prepare, run and check, on both sides. Only run is measured.
typedef struct {
  void (*prepare)(void);  // may be null
  void (*run)(long rounds);
  void (*check)(void);  // may be null
  double operations;    // in a round
  long counted_rounds;  // how many a count is taken over
  bool doorbells_of_side_0;
  double (*cache_misses)(void);  // a running total, for the metric "misses"
} Work;

extern int side;  // side 0 holds the clock
extern const char* address;
extern double duration;

// Returns the keys, which end with a null, in each of the two processes. `poll` is called while a side waits for the
// other, which may still need an answer.
char** start_harness(int argc, char** argv, void (*poll)(void));

// A barrier that gives both sides the value of side 0.
double agree_on(double own);

// Returns the seconds that the rounds took.
double time_batch(const Work* work, long rounds);
double seconds_per_operation(const Work* work);
// By the key's metric.
double figure_of(const char* key, const Work* work);

// Prints the line of a key, with the figure that `take` returns on side 0.
void report(const char* key, double (*take)(const char* key));
