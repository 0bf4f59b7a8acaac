// Two processes, each pinned to a core of its own, and a side channel between them.
#pragma once

#include <stddef.h>

// Forks the two and returns in each: 0 in one, 1 in the other. The caller's own process stays behind, ends either
// if the other fails, and exits with their result.
// With BENCH_SIDE set to 0 or 1 the caller is that side itself, and the two meet by TCP at the address BENCH_MEETING.
int pair_start(void);

// Sends `own` and receives the other side's, so it is also a barrier. Calls `meanwhile`, if given, while it waits.
void pair_exchange(const void* own, void* other, size_t length, void (*meanwhile)(void));

// Both sides call it. The nanoseconds that a cache line takes from one core to the other, or 0 if that is not known.
// A virtual machine's cores may move apart and together again at any time.
double pair_distance(void);

// Pins the calling thread to one of the CPUs that it may use, counted from 0. So taskset chooses them.
void pin_to_core(int index);
