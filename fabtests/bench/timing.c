// Transfers between two pinned processes, over whichever transport it is linked with. See harness.h for how it is run.
//
//   pingpong:BYTES         a message, one way
//   stream:BYTES:WINDOW    a message; write and read are the same by RMA
//   written:BYTES:1        a write and its completion
//   flushed:BYTES:1        a write, and behind the same doorbell a read that shows it to have landed
//   overlap:BYTES          the share of a message's time that passes while its receiver computes
//   first                  seconds to open, connect and swap a first message
//
// Every message has its number in its first and last word, checked as it arrives. The bytes between change with
// each batch, and are checked after it, outside the time.
#include <string.h>
#include <sys/mman.h>

#include "check.h"
#include "clock.h"
#include "harness.h"
#include "key.h"
#include "pair.h"
#include "transport.h"

enum { kDataTag = 1, kReadyTag = 2, kPage = 4096, kWord = sizeof(uint64_t) };

typedef struct Workload Workload;
typedef struct {
  const char* name;
  void (*run)(const Workload*, long rounds);
  double (*measure)(const char* key, const Work*);
  int receiving_sides;  // side 0 is the last to receive in a batch
  bool by_rma;
} Kind;

struct Workload {
  const Kind* kind;
  size_t bytes;
  size_t window;  // messages in flight, each with a buffer of its own
};

static Workload present;
static uint64_t batch;
static char* memory;
static char* outgoing;
static char* incoming;
static uint64_t messages_sent;
static uint64_t messages_received;
static double seconds_to_first;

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
  if (computing > 0) compute_until(end);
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

static void flush_writes(const Workload* work, long rounds) {
  for (long round = 0; side == 1 && round < rounds; round++) {
    transport_write_page(outgoing, work->bytes, incoming - memory, kMoreFollow);
    transport_read(incoming, 1, incoming - memory);
    transport_wait();
    CHECK(*incoming == *outgoing);
  }
  write_windows(work, 0);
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

static uint64_t body_word(int sender, size_t index) { return (index + 1) * 0x9e3779b97f4a7c15U + batch * 2 + sender; }

static void fill_bodies(void) {
  batch++;
  for (size_t i = 0; i < present.window * present.bytes / kWord; i++) ((uint64_t*)outgoing)[i] = body_word(side, i);
}

static void run_present(long rounds) { present.kind->run(&present, rounds); }

static void check_bodies(void) {
  if (side >= present.kind->receiving_sides) return;
  const size_t words = present.bytes / kWord;
  for (size_t first = 0; first < present.window * words; first += words) {
    for (size_t i = first + 1; i < first + words - 1; i++) CHECK(((uint64_t*)incoming)[i] == body_word(!side, i));
  }
}

// The receiver computes for four times as long as the message takes, and at least 20 ms.
static double share_overlapped(const char* key, const Work* work) {
  enum { kRounds = 3 };
  const double alone = figure_of(key, work);
  const double computing = alone > 0.005 ? 4 * alone : 0.02;
  double waited = 0;
  for (int round = 0; round < kRounds; round++) waited += send_window(&present, computing) / kRounds;
  transport_wait();
  return waited < alone ? 1 - waited / alone : 0;
}

static double time_to_first(const char* key, const Work* work) {
  (void)key, (void)work;
  return seconds_to_first;
}

static const Kind kKinds[] = {
    {"pingpong", ping_pong, figure_of, 2, false},    {"stream", stream, figure_of, 1, false},
    {"write", write_windows, figure_of, 1, true},    {"read", read_windows, figure_of, 1, true},
    {"overlap", stream, share_overlapped, 1, false}, {"first", ping_pong, time_to_first, 2, false},
    {"written", write_windows, figure_of, 1, true},  {"flushed", flush_writes, figure_of, 1, true}};

static Workload parse_workload(const char* key) {
  Workload work = {.bytes = kWord, .window = 1};
  char kind[16] = "";
  CHECK(sscanf(without_metric(key), "%15[a-z]:%zu:%zu", kind, &work.bytes, &work.window) >= 1);
  for (size_t i = 0; i < sizeof kKinds / sizeof *kKinds; i++) {
    if (!strcmp(kind, kKinds[i].name)) work.kind = &kKinds[i];
  }
  CHECK(work.kind && work.bytes > 0 && (work.bytes < kWord || work.bytes % kWord == 0) && work.bytes <= 1 << 30);
  CHECK(work.window > 0 && work.window <= 1024);
  return work;
}

// A count is taken over 200 rounds, or over fewer if those carry 1,600 messages or 2 MiB.
static long rounds_to_count(const Workload* work) {
  enum { kRounds = 200, kMessages = 1600, kBytes = 2 << 20 };
  const size_t messages = kBytes / work->bytes < kMessages ? kBytes / work->bytes : kMessages;
  const long rounds = (long)((messages + work->window) / work->window);
  return rounds < kRounds ? rounds : kRounds;
}

static double take_figure(const char* key) {
  present = parse_workload(key);
  const Work work = {.prepare = fill_bodies,
                     .run = run_present,
                     .check = check_bodies,
                     .operations = (double)(present.window * present.kind->receiving_sides),
                     .counted_rounds = rounds_to_count(&present)};
  return present.kind->measure(key, &work);
}

static void open_endpoints(size_t buffer_bytes, bool with_rma) {
  const size_t half = (buffer_bytes + kPage - 1) / kPage * kPage;
  const size_t length = kPage + 2 * half;
  memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  outgoing = memory + kPage;
  incoming = outgoing + half;

  char ready = 0;
  pair_exchange(&ready, &ready, 1, NULL);
  const double began = now();
  transport_join(address, memory, length, with_rma ? kWithRma : 0);
  const Workload first = parse_workload("first");
  ping_pong(&first, 1);
  seconds_to_first = now() - began;
}

int main(int argc, char** argv) {
  char** keys = start_harness(argc, argv, transport_poll);
  size_t buffer_bytes = 0;
  bool with_rma = false;
  for (char** key = keys; *key; key++) {
    const Workload work = parse_workload(*key);
    if (work.bytes * work.window > buffer_bytes) buffer_bytes = work.bytes * work.window;
    with_rma = with_rma || work.kind->by_rma;
  }
  open_endpoints(buffer_bytes, with_rma);
  for (char** key = keys; *key; key++) report(*key, take_figure);
  agree_on(0);
  transport_close();
  return 0;
}
