// The clock of all the benchmarks.
#pragma once

#include <time.h>

// In seconds. All processes of a host read the same.
static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// Keeps the core busy, as an application that computes, and calls no library.
static inline void compute_until(double end) {
  while (now() < end) {
  }
}
