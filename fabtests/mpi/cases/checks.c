#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cases.h"

static atomic_int failures;

void check(bool holds, const char* file, int line, const char* format, ...) {
  enum { kMostReports = 10 };
  if (holds || failures++ >= kMostReports) return;
  char text[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  printf("%s:%d: rank %d: %s\n", file, line, rank, text);
}

void check_equal(long long actual, long long expected, const char* file, int line, const char* what) {
  check(actual == expected, file, line, "%s is %lld, not %lld", what, actual, expected);
}

void check_pattern(const void* data, size_t size, uint64_t seed, const char* file, int line) {
  const size_t offset = first_difference(data, size, seed);
  check(offset == size, file, line, "byte %zu of %zu is wrong", offset, size);
}

void check_status(const MPI_Status* status, int source, int tag, int size, const char* file, int line) {
  int received = -1;
  MPI_Get_count(status, MPI_BYTE, &received);
  check_equal(status->MPI_SOURCE, source, file, line, "the source");
  check_equal(status->MPI_TAG, tag, file, line, "the tag");
  check_equal(received, size, file, line, "the size");
}

bool take_failure(void) { return atomic_exchange(&failures, 0) != 0; }

const int* message_sizes(void) {
#define AROUND_LIMITS 0, 1, 196, 197, 4096, 4097, 8192, 32768, 32769, 300001
  static const int kQuick[] = {AROUND_LIMITS, -1};
  static const int kFull[] = {AROUND_LIMITS, 1 << 20, (16 << 20) + 1, -1};
  return full ? kFull : kQuick;
}

int largest_message_size(void) {
  const int* size = message_sizes();
  while (size[1] >= 0) size++;
  return *size;
}

// SplitMix64.
uint64_t next_random(uint64_t* state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

void fill_pattern(void* data, size_t size, uint64_t seed) {
  unsigned char* bytes = data;
  for (; size >= sizeof seed; bytes += sizeof seed, size -= sizeof seed) {
    const uint64_t word = next_random(&seed);
    memcpy(bytes, &word, sizeof word);
  }
  const uint64_t last = next_random(&seed);
  memcpy(bytes, &last, size);
}

size_t first_difference(const void* data, size_t size, uint64_t seed) {
  const unsigned char* actual = data;
  unsigned char* expected = new_pattern(size, seed);
  size_t offset = memcmp(actual, expected, size) == 0 ? size : 0;
  while (offset < size && actual[offset] == expected[offset]) offset++;
  free(expected);
  return offset;
}

void* new_zeroed(size_t size) {
  void* data = calloc(size + 1, 1);
  if (!data) abort();
  return data;
}

void* new_pattern(size_t size, uint64_t seed) {
  void* data = new_zeroed(size);
  fill_pattern(data, size, seed);
  return data;
}

void meet_partner(void) {
  enum { kTag = 32000 };
  MPI_Sendrecv(NULL, 0, MPI_BYTE, partner(), kTag, NULL, 0, MPI_BYTE, partner(), kTag, world, MPI_STATUS_IGNORE);
}
