// Times transfers between two pinned processes, over whichever transport it is linked with.
//
//   timing ADDRESS SECONDS WORKLOAD...
//
//   pingpong:BYTES                     seconds per message, one way
//   stream:BYTES:WINDOW                seconds per message; write and read are the same by RMA
//   packets:BYTES                      packets that the RDMA devices send per message of a ping-pong
//   doorbells:BYTES:WINDOW             Soft-RoCE's doorbells per message: of a stream, or with window 1 a ping-pong
//   overlap:BYTES                      the share of a message's time that passes while its receiver computes
//   first                              seconds to open, connect and swap a first message
//
// Runs each workload for about SECONDS after a warm-up, and prints a line with its name, its figure, and the distance
// between the cores before and after it.
// Every message has its number in its first and last word, checked as it arrives. The bytes between change with
// each batch, and are checked after it, outside the time.
#include <glob.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "check.h"
#include "pair.h"
#include "transport.h"

enum { kDataTag = 1, kReadyTag = 2, kMostWorkloads = 64, kPage = 4096, kWord = sizeof(uint64_t) };

typedef struct Workload Workload;
typedef struct {
  const char* name;
  void (*run)(const Workload*, long rounds);
  double (*measure)(const Workload*, double duration);
  int receiving_sides;
  bool by_rma;
} Kind;

struct Workload {
  const char* name;
  const Kind* kind;
  size_t bytes;
  size_t window;  // messages in flight, each with a buffer of its own
};

static int side;  // side 0 holds the clock, and is the last to receive in a batch
static char* memory;
static char* outgoing;
static char* incoming;
static uint64_t messages_sent;
static uint64_t messages_received;
static double seconds_to_first;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// A message that is shorter than a word has the low byte of its number throughout.
static void send_numbered(const Workload* work, size_t slot) {
  char* message = outgoing + slot * work->bytes;
  messages_sent++;
  if (work->bytes < kWord) {
    memset(message, (char)messages_sent, work->bytes);
  } else {
    memcpy(message, &messages_sent, kWord);
    memcpy(message + work->bytes - kWord, &messages_sent, kWord);
  }
  transport_send(message, work->bytes, kDataTag);
}

static void receive_numbered(const Workload* work, size_t slot) {
  transport_receive(incoming + slot * work->bytes, work->bytes, kDataTag);
}

static void check_number(const Workload* work, size_t slot) {
  const char* message = incoming + slot * work->bytes;
  messages_received++;
  if (work->bytes < kWord) {
    CHECK(message[0] == (char)messages_received && message[work->bytes - 1] == message[0]);
  } else {
    CHECK(!memcmp(message, &messages_received, kWord) && !memcmp(message + work->bytes - kWord, message, kWord));
  }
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
// Returns how long side 0 waited, after it had computed for so many seconds.
static double send_window(const Workload* work, double computing) {
  if (side == 1) {
    transport_receive(memory, kWord, kReadyTag);
    transport_wait();
    for (size_t slot = 0; slot < work->window; slot++) send_numbered(work, slot);
    return 0;
  }
  for (size_t slot = 0; slot < work->window; slot++) receive_numbered(work, slot);
  transport_send(memory, kWord, kReadyTag);
  const double end = computing > 0 ? now() + computing : 0;
  while (computing > 0 && now() < end) {
  }
  transport_wait();
  for (size_t slot = 0; slot < work->window; slot++) check_number(work, slot);
  return computing > 0 ? now() - end : 0;
}

static void stream(const Workload* work, long rounds) {
  for (long round = 0; round < rounds; round++) send_window(work, 0);
  transport_wait();
}

// Side 1 writes, and then says that it is done.
static void write_windows(const Workload* work, long rounds) {
  for (long round = 0; side == 1 && round < rounds; round++) {
    for (size_t at = 0; at < work->window * work->bytes; at += work->bytes)
      transport_write(outgoing + at, work->bytes, incoming + at - memory);
    transport_wait();
  }
  side == 1 ? transport_send(memory, kWord, kReadyTag) : transport_receive(memory, kWord, kReadyTag);
  transport_wait();
}

static void read_windows(const Workload* work, long rounds) {
  for (long round = 0; side == 0 && round < rounds; round++) {
    for (size_t at = 0; at < work->window * work->bytes; at += work->bytes)
      transport_read(incoming + at, work->bytes, outgoing + at - memory);
    transport_wait();
  }
  side == 0 ? transport_send(memory, kWord, kReadyTag) : transport_receive(memory, kWord, kReadyTag);
  transport_wait();
}

static uint64_t body_word(int sender, uint64_t batch, size_t index) {
  return (index + 1) * 0x9e3779b97f4a7c15U + batch * 2 + sender;
}

static void fill_bodies(const Workload* work, uint64_t batch) {
  for (size_t i = 0; i < work->window * work->bytes / kWord; i++) ((uint64_t*)outgoing)[i] = body_word(side, batch, i);
}

static void check_bodies(const Workload* work, uint64_t batch) {
  const size_t words = work->bytes / kWord;
  for (size_t first = 0; first < work->window * words; first += words) {
    for (size_t i = first + 1; i < first + words - 1; i++)
      CHECK(((uint64_t*)incoming)[i] == body_word(!side, batch, i));
  }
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
  work->kind->run(work, rounds);
  const double seconds = agree_on(now() - began);
  if (side < work->kind->receiving_sides) check_bodies(work, batch);
  return seconds;
}

// Links differ a thousandfold in speed, so the warm-up finds out how many rounds fill the time.
static double seconds_per_message(const Workload* work, double duration) {
  long rounds = 1;
  double seconds = 0;
  time_batch(work, 1);  // touches the pages and registers them
  while ((seconds = time_batch(work, rounds)) < duration / 8) rounds *= 2;
  rounds = (long)((double)rounds * duration / seconds) + 1;
  return time_batch(work, rounds) / (double)rounds / (double)(work->window * work->kind->receiving_sides);
}

static double packets_sent(void) {
  glob_t files;
  double sum = 0;
  usleep(20000);  // the kernel keeps its last reading for 10 ms
  glob("/sys/class/infiniband/*/ports/*/{hw_counters/sent_pkts,counters/port_xmit_packets}", GLOB_BRACE, NULL, &files);
  for (size_t i = 0; i < files.gl_pathc; i++) {
    char text[32] = "";
    FILE* file = fopen(files.gl_pathv[i], "r");
    CHECK(file && fgets(text, sizeof text, file));
    sum += strtod(text, NULL);
    fclose(file);
  }
  globfree(&files);
  return sum;
}

static double packets_per_message(const Workload* work, double duration) {
  enum { kRounds = 1000 };
  (void)duration;
  time_batch(work, kRounds / 10);
  const double before = packets_sent();
  time_batch(work, kRounds);
  return (packets_sent() - before) / (2 * kRounds) * (getenv("BENCH_SIDE") ? 2 : 1);  // one host sends half
}

// Soft-RoCE's library rings the doorbell by a write to the device's file. This counts both sides' writes.
static double doorbells_rung(void) {
  char text[512] = "";
  FILE* file = fopen("/proc/self/io", "r");
  CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, "syscw:"));
  fclose(file);
  const double own = strtod(strstr(text, "syscw:") + strlen("syscw:"), NULL);
  double other = 0;
  pair_exchange(&own, &other, sizeof own, transport_poll);
  return own + other;
}

static void ping_pong_or_stream(const Workload* work, long rounds) {
  work->window == 1 ? ping_pong(work, rounds) : stream(work, rounds);
}

static double doorbells_per_message(const Workload* work, double duration) {
  const long rounds = work->window == 1 ? 1000 : 50;
  (void)duration;
  time_batch(work, rounds / 10);
  const double before = doorbells_rung();
  time_batch(work, rounds);
  return (doorbells_rung() - before) / (double)rounds / (double)(work->window == 1 ? 2 : work->window);
}

// The receiver computes for four times as long as the message takes, and at least 20 ms.
static double share_overlapped(const Workload* work, double duration) {
  enum { kRounds = 3 };
  const double alone = seconds_per_message(work, duration);
  double waited = 0;
  for (int round = 0; round < kRounds; round++) waited += send_window(work, alone > 0.005 ? 4 * alone : 0.02) / kRounds;
  transport_wait();
  return waited < alone ? 1 - waited / alone : 0;
}

static double time_to_first(const Workload* work, double duration) {
  (void)work, (void)duration;
  return seconds_to_first;
}

static const Kind kKinds[] = {{"pingpong", ping_pong, seconds_per_message, 2, false},
                              {"stream", stream, seconds_per_message, 1, false},
                              {"write", write_windows, seconds_per_message, 1, true},
                              {"read", read_windows, seconds_per_message, 1, true},
                              {"packets", ping_pong, packets_per_message, 2, false},
                              {"overlap", stream, share_overlapped, 1, false},
                              {"first", ping_pong, time_to_first, 2, false},
                              {"doorbells", ping_pong_or_stream, doorbells_per_message, 1, false}};

static Workload parse_workload(const char* name) {
  Workload work = {.name = name, .bytes = kWord, .window = 1};
  char kind[16] = "";
  CHECK(sscanf(name, "%15[a-z]:%zu:%zu", kind, &work.bytes, &work.window) >= 1);
  for (size_t i = 0; i < sizeof kKinds / sizeof *kKinds; i++) {
    if (!strcmp(kind, kKinds[i].name)) work.kind = &kKinds[i];
  }
  CHECK(work.kind && work.bytes > 0 && (work.bytes < kWord || work.bytes % kWord == 0) && work.bytes <= 1 << 30);
  CHECK(work.window > 0 && work.window <= 1024);
  return work;
}

static void open_endpoints(const char* address, size_t buffer_bytes, bool with_rma) {
  const size_t half = (buffer_bytes + kPage - 1) / kPage * kPage;
  const size_t length = kPage + 2 * half;
  memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  outgoing = memory + kPage;
  incoming = outgoing + half;

  static EndpointName own;
  static EndpointName peer;
  pair_exchange(&own, &peer, 1, NULL);
  const double began = now();
  transport_open(address, memory, length, with_rma, &own);
  pair_exchange(&own, &peer, sizeof own, NULL);
  transport_connect(&peer);
  const Workload first = parse_workload("first");
  ping_pong(&first, 1);
  seconds_to_first = now() - began;
}

int main(int argc, char** argv) {
  const int count = argc - 3;
  if (count < 1 || count > kMostWorkloads) {
    fprintf(stderr, "usage: %s ADDRESS SECONDS WORKLOAD...\n", argv[0]);
    return 2;
  }
  const double duration = strtod(argv[2], NULL);
  CHECK(duration > 0);
  Workload workloads[kMostWorkloads];
  size_t buffer_bytes = 0;
  bool with_rma = false;
  for (int i = 0; i < count; i++) {
    workloads[i] = parse_workload(argv[3 + i]);
    const size_t needed = workloads[i].bytes * workloads[i].window;
    if (needed > buffer_bytes) buffer_bytes = needed;
    with_rma = with_rma || workloads[i].kind->by_rma;
  }

  side = pair_start();
  open_endpoints(argv[1], buffer_bytes, with_rma);
  for (int i = 0; i < count; i++) {
    agree_on(0);
    const double before = pair_distance();
    const double figure = workloads[i].kind->measure(&workloads[i], duration);
    agree_on(0);
    const double after = pair_distance();
    if (side == 0) printf("%s %.6e %.0f %.0f\n", workloads[i].name, figure, before, after);
  }
  agree_on(0);
  transport_close();
  return 0;
}
