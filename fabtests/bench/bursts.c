// Bursts of small sends, after each of which the sender computes and calls nothing. Both sides must be on one host,
// since they compare clocks. See harness.h for how it is run.
//
//   burst:MESSAGES    the share of bursts in which a message comes over 0.5 ms after its send began
#include "check.h"
#include "clock.h"
#include "harness.h"
#include "transport.h"

enum { kReceiver, kSender, kDataTag = 1, kReadyTag = 2, kMostMessages = 64, kWarmUpBursts = 10, kLeastBursts = 100 };
static const double kLate = 0.5e-3;
static const double kComputing = 3e-3;

typedef struct {
  uint64_t number;
  double sent_at;
} Message;

static struct {
  uint64_t ready;
  Message messages[kMostMessages];
} memory;

static uint64_t messages_moved;

static void send_burst(long count) {
  transport_receive(&memory.ready, sizeof memory.ready, kReadyTag);
  transport_wait();
  for (Message* message = memory.messages; message < memory.messages + count; message++) {
    *message = (Message){++messages_moved, now()};
    transport_send(message, sizeof *message, kDataTag);
  }
  compute_until(now() + kComputing);
}

// Returns whether a message was late.
static bool receive_burst(long count) {
  double came_at[kMostMessages];
  for (long i = 0; i < count; i++) transport_receive(&memory.messages[i], sizeof(Message), kDataTag);
  transport_send(&memory.ready, sizeof memory.ready, kReadyTag);
  for (long come = 0; come < count; transport_poll()) {
    while (come < count - transport_pending()) came_at[come++] = now();
  }
  bool late = false;
  for (long i = 0; i < count; i++) {
    CHECK(memory.messages[i].number == ++messages_moved);
    late = late || came_at[i] - memory.messages[i].sent_at > kLate;
  }
  return late;
}

static double share_late(const char* key) {
  long count = 0;
  long late = 0;
  CHECK(sscanf(key, "burst:%ld", &count) == 1 && count > 0 && count <= kMostMessages);
  const long bursts = duration > kLeastBursts * kComputing ? (long)(duration / kComputing) : kLeastBursts;
  for (long burst = -kWarmUpBursts; burst < bursts; burst++) {
    if (side == kSender) send_burst(count);
    if (side == kReceiver) late += receive_burst(count) && burst >= 0;
  }
  transport_wait();
  return (double)late / (double)bursts;
}

int main(int argc, char** argv) {
  char** keys = start_harness(argc, argv, transport_poll);
  transport_join(address, &memory, sizeof memory, 0);
  for (char** key = keys; *key; key++) report(*key, share_late);
  agree_on(0);
  transport_close();
  return 0;
}
