#include "harness.h"

#include "check.h"
#include "clock.h"
#include "counters.h"
#include "key.h"
#include "marks.h"
#include "pair.h"

int side;
const char* address;
double duration;

static void (*poll_meanwhile)(void);

char** start_harness(int argc, char** argv, void (*poll)(void)) {
  if (argc < 4) {
    fprintf(stderr, "usage: %s ADDRESS SECONDS KEY...\n", argv[0]);
    exit(2);
  }
  address = argv[1];
  duration = strtod(argv[2], NULL);
  CHECK(duration > 0);
  poll_meanwhile = poll;
  side = pair_start();
  return argv + 3;
}

static double swap(double own) {
  double other = 0;
  pair_exchange(&own, &other, sizeof own, poll_meanwhile);
  return other;
}

double agree_on(double own) {
  const double other = swap(own);
  return side == 0 ? own : other;
}

double time_batch(const Work* work, long rounds) {
  if (work->prepare) work->prepare();
  agree_on(0);
  const double began = now();
  work->run(rounds);
  const double seconds = agree_on(now() - began);
  if (work->check) work->check();
  return seconds;
}

// Links differ a thousandfold in speed, so the warm-up finds out how many rounds fill the time.
double seconds_per_operation(const Work* work) {
  long rounds = 1;
  double seconds = 0;
  time_batch(work, 1);  // touches the pages and registers them
  while ((seconds = time_batch(work, rounds)) < duration / 8) rounds *= 2;
  rounds = (long)((double)rounds * duration / seconds) + 1;
  return time_batch(work, rounds) / (double)rounds / work->operations;
}

// This side's share of a running total.
static double read_counter(const char* key, const Work* work) {
  if (starts_with_word(key, "packets")) return side == 0 || getenv("BENCH_SIDE") ? packets_sent() : 0;
  if (starts_with_word(key, "doorbells")) return side == 0 || !work->doorbells_of_side_0 ? doorbells_rung() : 0;
  if (starts_with_word(key, "ioctls")) return ioctls_made();
  if (!starts_with_word(key, "misses")) return 0;
  CHECK(work->cache_misses);
  return work->cache_misses();
}

static double count_per_operation(const char* key, const Work* work) {
  const double operations = (double)work->counted_rounds * work->operations;
  const bool marks = side == 0 || !starts_with_word(key, "instructions");
  time_batch(work, work->counted_rounds / 10 + 1);
  if (work->prepare) work->prepare();
  const double before = read_counter(key, work);
  agree_on(0);
  if (marks) mark_beginning(key);
  work->run(work->counted_rounds);
  if (marks) mark_end(key, operations);
  agree_on(0);
  const double own = read_counter(key, work) - before;
  const double both = own + swap(own);
  if (work->check) work->check();
  return both / operations;
}

static bool is_time(const char* key) { return without_metric(key) == key; }

double figure_of(const char* key, const Work* work) {
  return is_time(key) ? seconds_per_operation(work) : count_per_operation(key, work);
}

void report(const char* key, double (*take)(const char* key)) {
  agree_on(0);
  const double before = is_time(key) ? pair_distance() : 0;
  const double figure = take(key);
  agree_on(0);
  const double after = is_time(key) ? pair_distance() : 0;
  if (side == 0 && !starts_with_word(key, "instructions") && !starts_with_word(key, "syscalls"))
    printf("%s %.6e %.0f %.0f\n", key, figure, before, after);
  fflush(stdout);
}
