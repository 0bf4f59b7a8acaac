// Marks a stretch of a program for a tool that counts from outside: callgrind for a key that begins with
// "instructions", and strace for one that begins with "syscalls". instructions.awk and syscalls.awk read the results.
//
// callgrind counts only within functions named counted_*. strace's count is of the threads that make the marks.
#pragma once

#include <stdio.h>
#include <unistd.h>

#include "key.h"

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else  // then no instructions can be counted
#define CALLGRIND_ZERO_STATS
#define CALLGRIND_DUMP_STATS_AT(text)
#endif

static inline void mark_beginning(const char* key) {
  if (starts_with_word(key, "instructions")) CALLGRIND_ZERO_STATS;
  if (starts_with_word(key, "syscalls")) (void)!access("mark: beginning", F_OK);
}

// The counts of all stretches with one key are added up, and divided by `operations`.
static inline void mark_end(const char* key, double operations) {
  char text[200];
  snprintf(text, sizeof text, "mark: end %s %.0f ", key, operations);
  if (starts_with_word(key, "instructions")) CALLGRIND_DUMP_STATS_AT(text);
  if (starts_with_word(key, "syscalls")) (void)!access(text, F_OK);
}
