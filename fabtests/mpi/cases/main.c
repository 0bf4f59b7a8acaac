// Runs the MPI cases on an even number of ranks, and reports them as cmocka would.
//
//   cases [--full] [--threads] [--windows] [--must-fail NAME]... [--without NAME] [TEXT]
//       the cases with TEXT in their name, or else all
//   cases --version
//       prints the MPI library's version, and starts no job
//
// --threads asks for MPI_THREAD_MULTIPLE, and adds the cases that need it. --windows runs the one-sided cases instead.
#include <stdio.h>
#include <string.h>

#include "cases.h"

MPI_Comm world;
int rank;
int ranks;
bool full;

enum { kMostFailures = 4 };

static bool threads;
static bool windows;
static const char* must_fail[kMostFailures];
static int must_fail_count;
static const char* wanted = "";
static const char* left_out = "";

static bool read_options(int argc, char** argv) {
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "--full") == 0) {
      full = true;
    } else if (strcmp(argv[i], "--threads") == 0) {
      threads = true;
    } else if (strcmp(argv[i], "--windows") == 0) {
      windows = true;
    } else if (strcmp(argv[i], "--must-fail") == 0 && i + 1 < argc && must_fail_count < kMostFailures) {
      must_fail[must_fail_count++] = argv[++i];
    } else if (strcmp(argv[i], "--without") == 0 && i + 1 < argc) {
      left_out = argv[++i];
    } else if (argv[i][0] != '-') {
      wanted = argv[i];
    } else {
      return false;
    }
  }
  return true;
}

static bool run_case(const struct Case* test) {
  if (rank == 0) printf("[ RUN      ] %s\n", test->name);
  MPI_Comm_dup(MPI_COMM_WORLD, &world);
  test->run();
  MPI_Comm_free(&world);

  int failed = take_failure();
  MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
  bool expected = false;
  for (int i = 0; i < must_fail_count; i++) expected |= strcmp(test->name, must_fail[i]) == 0;
  const bool passed = (failed != 0) == expected;
  if (rank == 0 && expected && !failed) printf("It was expected to fail.\n");
  if (rank == 0) printf("[%s] %s\n", !passed ? "  FAILED  " : expected ? "  XFAIL   " : "       OK ", test->name);
  return passed;
}

static bool run_cases(const struct Case* cases) {
  bool passed = true;
  for (; cases->name; cases++) {
    if (strstr(cases->name, wanted) && strcmp(cases->name, left_out) != 0) passed &= run_case(cases);
  }
  return passed;
}

static bool run_message_cases(void) {
  const struct Case* const lists[] = {kSendModeCases, kMatchingCases,   kFreshDataCases,
                                      kDatatypeCases, kCollectiveCases, kWorkloadCases};
  bool passed = true;
  for (size_t i = 0; i < sizeof lists / sizeof(void*); i++) passed &= run_cases(lists[i]);
  if (threads) passed &= run_cases(kThreadCases);
  return passed;
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "--version") == 0) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    MPI_Get_library_version(version, &length);
    puts(version);
    return 0;
  }
  if (!read_options(argc, argv)) {
    fprintf(stderr, "usage: %s [--full] [--threads] [--windows] [--must-fail NAME]... [--without NAME] [TEXT]\n",
            argv[0]);
    return 2;
  }

  static char line[BUFSIZ];
  const int level = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int granted = 0;
  MPI_Init_thread(&argc, &argv, level, &granted);
  setvbuf(stdout, line, _IOLBF, sizeof line);  // whole lines, since the launcher mixes the ranks' output
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (granted < level || ranks % 2 != 0) {
    fprintf(stderr, "%s\n", granted < level ? "MPI_THREAD_MULTIPLE was refused" : "the number of ranks must be even");
    MPI_Abort(MPI_COMM_WORLD, 2);
  }

  const bool passed = windows ? run_cases(kWindowCases) : run_message_cases();

  MPI_Finalize();
  return passed ? 0 : 1;
}
