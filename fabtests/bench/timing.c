// Times tagged messages between two pinned processes, over whichever transport it is linked with.
//
//   timing ADDRESS SECONDS WORKLOAD...        a workload is pingpong:BYTES or stream:BYTES:WINDOW
//
// Runs each workload for about SECONDS after a warm-up, and prints a line with its name and the seconds per message.
// Every message has its number in its first and last word, checked as it arrives. The words between change with
// each batch, and are checked after it, outside the time.
#include <sys/mman.h>
#include <time.h>

#include "check.h"
#include "pair.h"
#include "transport.h"

enum { kDataTag = 1, kReadyTag = 2, kMostWorkloads = 64, kPage = 4096 };

typedef struct Workload Workload;
struct Workload {
  const char* name;
  void (*run)(const Workload*, long rounds);
  size_t bytes;
  size_t window;  // messages in flight, each with a buffer of its own
  size_t messages_per_round;
  int receiving_sides;
};

static int side;  // side 0 holds the clock, and is the last to receive in a batch
static uint64_t* ready_word;
static uint64_t* outgoing;
static uint64_t* incoming;
static uint64_t messages_sent;
static uint64_t messages_received;

static size_t words_of(const Workload* work) { return work->bytes / sizeof(uint64_t); }

static void send_numbered(const Workload* work, size_t slot) {
  uint64_t* message = outgoing + slot * words_of(work);
  message[0] = message[words_of(work) - 1] = ++messages_sent;
  transport_send(message, work->bytes, kDataTag);
}

static void receive_numbered(const Workload* work, size_t slot) {
  transport_receive(incoming + slot * words_of(work), work->bytes, kDataTag);
}

static void check_number(const Workload* work, size_t slot) {
  const uint64_t* message = incoming + slot * words_of(work);
  messages_received++;
  CHECK(message[0] == messages_received && message[words_of(work) - 1] == messages_received);
}

static void ping_pong(const Workload* work, long rounds) {
  for (long round = 0; round < rounds; round++) {
    if (side == 0) send_numbered(work, 0);
    receive_numbered(work, 0);
    transport_wait();
    check_number(work, 0);
    if (side == 1) send_numbered(work, 0);
  }
  transport_wait();
}

// Side 0 posts a window of receives and says so; side 1 then sends a window. No data arrives unexpected.
static void stream(const Workload* work, long rounds) {
  for (long round = 0; round < rounds; round++) {
    if (side == 0) {
      for (size_t slot = 0; slot < work->window; slot++) receive_numbered(work, slot);
      transport_send(ready_word, sizeof *ready_word, kReadyTag);
      transport_wait();
      for (size_t slot = 0; slot < work->window; slot++) check_number(work, slot);
    } else {
      transport_receive(ready_word, sizeof *ready_word, kReadyTag);
      transport_wait();
      for (size_t slot = 0; slot < work->window; slot++) send_numbered(work, slot);
    }
  }
  transport_wait();
}

static uint64_t body_word(int sender, uint64_t batch, size_t index) {
  return (index + 1) * 0x9e3779b97f4a7c15U + batch * 2 + sender;
}

static void fill_bodies(const Workload* work, uint64_t batch) {
  for (size_t i = 0; i < work->window * words_of(work); i++) outgoing[i] = body_word(side, batch, i);
}

static void check_bodies(const Workload* work, uint64_t batch) {
  for (size_t first = 0; first < work->window * words_of(work); first += words_of(work)) {
    for (size_t i = first + 1; i < first + words_of(work) - 1; i++) CHECK(incoming[i] == body_word(!side, batch, i));
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// A barrier that gives both sides the value of side 0. It polls, since the other side may still need an answer.
static double agree_on(double own) {
  double other = 0;
  pair_exchange(&own, &other, sizeof own, transport_poll);
  return side == 0 ? own : other;
}

static double time_batch(const Workload* work, long rounds) {
  static uint64_t batch;
  fill_bodies(work, ++batch);
  agree_on(0);
  const double began = now();
  work->run(work, rounds);
  const double seconds = agree_on(now() - began);
  if (side < work->receiving_sides) check_bodies(work, batch);
  return seconds;
}

// Links differ a thousandfold in speed, so the warm-up finds out how many rounds fill the time.
static double seconds_per_message(const Workload* work, double duration) {
  long rounds = 1;
  double seconds = 0;
  time_batch(work, 1);  // connects, touches the pages and registers them
  while ((seconds = time_batch(work, rounds)) < duration / 8) rounds *= 2;
  rounds = (long)((double)rounds * duration / seconds) + 1;
  return time_batch(work, rounds) / (double)rounds / (double)work->messages_per_round;
}

static Workload parse_workload(const char* name) {
  Workload work = {.name = name, .run = ping_pong, .window = 1, .messages_per_round = 2, .receiving_sides = 2};
  char rest = 0;
  if (sscanf(name, "pingpong:%zu%c", &work.bytes, &rest) != 1) {
    CHECK(sscanf(name, "stream:%zu:%zu%c", &work.bytes, &work.window, &rest) == 2);
    work.run = stream;
    work.messages_per_round = work.window;
    work.receiving_sides = 1;
  }
  CHECK(work.bytes > 0 && work.bytes % sizeof(uint64_t) == 0 && work.bytes <= 1 << 30);
  CHECK(work.window > 0 && work.window <= 1024);
  return work;
}

static void open_endpoints(const char* address, size_t buffer_bytes) {
  const size_t half = (buffer_bytes + kPage - 1) / kPage * kPage;
  const size_t length = kPage + 2 * half;
  ready_word = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(ready_word != MAP_FAILED);
  outgoing = ready_word + kPage / sizeof(uint64_t);
  incoming = outgoing + half / sizeof(uint64_t);

  static EndpointName own;
  static EndpointName peer;
  transport_open(address, ready_word, length, &own);
  pair_exchange(&own, &peer, sizeof own, NULL);
  transport_connect(&peer);
}

int main(int argc, char** argv) {
  const int count = argc - 3;
  if (count < 1 || count > kMostWorkloads) {
    fprintf(stderr, "usage: %s ADDRESS SECONDS {pingpong:BYTES | stream:BYTES:WINDOW}...\n", argv[0]);
    return 2;
  }
  const double duration = strtod(argv[2], NULL);
  CHECK(duration > 0);
  Workload workloads[kMostWorkloads];
  size_t buffer_bytes = 0;
  for (int i = 0; i < count; i++) {
    workloads[i] = parse_workload(argv[3 + i]);
    const size_t needed = workloads[i].bytes * workloads[i].window;
    if (needed > buffer_bytes) buffer_bytes = needed;
  }

  side = pair_start();
  open_endpoints(argv[1], buffer_bytes);
  for (int i = 0; i < count; i++) {
    const double seconds = seconds_per_message(&workloads[i], duration);
    if (side == 0) printf("%s %.6e\n", workloads[i].name, seconds);
  }
  agree_on(0);
  transport_close();
  return 0;
}
