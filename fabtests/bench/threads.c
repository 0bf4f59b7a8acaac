// Threads that share a domain, at FI_THREAD_SAFE. The messages are of 8 bytes, and go to a second domain of the same
// process, so that two cores are enough.
//
//   threads ADDRESS SECONDS KEY...
//
//   threads:COUNT         seconds a message, while so many threads each stream between two endpoints of their own
//   paced:beside          seconds in a send, when there is one every 20 us and another thread polls
//   paced:alone           the same when the sender itself polls between its sends
//   syscalls:paced:...    system calls a send, of those threads (marks.h)
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>

#include "check.h"
#include "clock.h"
#include "key.h"
#include "marks.h"
#include "pair.h"
#include "provider.h"

enum { kSender, kReceiver, kMostThreads = 2, kWindow = 64, kTag = 1, kWarmUp = 256, kLeastPaced = 500 };
static const double kPace = 20e-6;

// An endpoint in each domain. Its receives are always posted, a window ahead.
typedef struct {
  _Alignas(128) struct fid_ep* endpoints[2];
  struct fid_cq* queues[2];
  fi_addr_t receiver;
  _Alignas(128) uint64_t sent;
  _Alignas(128) _Atomic uint64_t received;
  uint64_t slots[kWindow];
  double seconds_each;
} Channel;

static Domain domains[2];
static Channel channels[kMostThreads];
static double duration;
static const char* present_key;
static long paced_sends;
static pthread_barrier_t start;

static void post_receive(Channel* channel, uint64_t* slot) {
  CHECK(!fi_trecv(channel->endpoints[kReceiver], slot, sizeof *slot, NULL, FI_ADDR_UNSPEC, kTag, 0, slot));
}

static void poll_channel(Channel* channel) {
  struct fi_cq_tagged_entry entries[kWindow];
  CHECK(fi_cq_read(channel->queues[kSender], entries, kWindow) == -FI_EAGAIN);
  const ssize_t count = fi_cq_read(channel->queues[kReceiver], entries, kWindow);
  if (count == -FI_EAGAIN) return;
  CHECK(count > 0);
  for (ssize_t i = 0; i < count; i++) {
    uint64_t* slot = entries[i].op_context;
    CHECK(*slot == channel->received + i);
    post_receive(channel, slot);
  }
  channel->received += count;
}

static bool try_to_send(Channel* channel) {
  const ssize_t status =
      fi_tinject(channel->endpoints[kSender], &channel->sent, sizeof channel->sent, channel->receiver, kTag);
  CHECK(!status || status == -FI_EAGAIN);
  channel->sent += !status;
  return !status;
}

static void send_window(Channel* channel) {
  for (int i = 0; i < kWindow; i++) {
    while (!try_to_send(channel)) poll_channel(channel);
  }
  while (channel->received != channel->sent) poll_channel(channel);
}

static fi_addr_t introduce(struct fid_ep* endpoint, const Domain* to) {
  char name[256];
  size_t length = sizeof name;
  CHECK(!fi_getname(&endpoint->fid, name, &length));
  return insert_name(to, name);
}

static void open_channel(Channel* channel) {
  for (int end = kSender; end <= kReceiver; end++)
    channel->endpoints[end] = open_endpoint(&domains[end], &channel->queues[end]);
  introduce(channel->endpoints[kSender], &domains[kReceiver]);
  channel->receiver = introduce(channel->endpoints[kReceiver], &domains[kSender]);
  for (int i = 0; i < kWindow; i++) post_receive(channel, &channel->slots[i]);
  send_window(channel);
}

static void* stream(void* argument) {
  Channel* channel = argument;
  pin_to_core((int)(channel - channels));
  pthread_barrier_wait(&start);
  for (const double end = now() + duration / 4; now() < end;) send_window(channel);
  const uint64_t before = channel->sent;
  const double began = now();
  double seconds = 0;
  do send_window(channel);
  while ((seconds = now() - began) < duration);
  channel->seconds_each = seconds / (double)(channel->sent - before);
  return NULL;
}

static void send_paced(Channel* channel, long count, bool polls) {
  double sending = 0;
  for (long left = count; left > 0;) {
    const double due = now() + kPace;
    do {
      if (polls) poll_channel(channel);
    } while (now() < due || channel->sent - channel->received >= kWindow);
    const double before = now();
    const double began = now();
    left -= try_to_send(channel);
    sending += (now() - began) - (began - before);  // less the time that reading the clock takes
  }
  channel->seconds_each = sending / (double)count;
}

static void* pace(void* argument) {
  Channel* channel = argument;
  const bool polls = has_word(present_key, "alone");
  pin_to_core(0);
  pthread_barrier_wait(&start);
  send_paced(channel, kWarmUp, polls);
  mark_beginning(present_key);
  send_paced(channel, paced_sends, polls);
  mark_end(present_key, (double)paced_sends);
  while (polls && channel->received != channel->sent) poll_channel(channel);
  return NULL;
}

static void* poll_beside(void* argument) {
  Channel* channel = argument;
  const uint64_t warm = channel->received + kWarmUp;
  pin_to_core(1);
  pthread_barrier_wait(&start);
  while (channel->received < warm) poll_channel(channel);
  mark_beginning(present_key);
  while (channel->received < warm + paced_sends) poll_channel(channel);
  mark_end(present_key, (double)paced_sends);
  return NULL;
}

typedef struct {
  void* (*function)(void*);
  Channel* channel;
} Job;

static void run_together(const Job* jobs, int count) {
  pthread_t threads[kMostThreads];
  CHECK(!pthread_barrier_init(&start, NULL, count));
  for (int i = 0; i < count; i++) CHECK(!pthread_create(&threads[i], NULL, jobs[i].function, jobs[i].channel));
  for (int i = 0; i < count; i++) CHECK(!pthread_join(threads[i], NULL));
  pthread_barrier_destroy(&start);
}

static double take_figure(const char* key) {
  present_key = key;
  if (has_word(key, "paced")) {
    paced_sends = (long)(duration / kPace);
    if (paced_sends < kLeastPaced || starts_with_word(key, "syscalls")) paced_sends = kLeastPaced;
    run_together((Job[]){{pace, channels}, {poll_beside, channels}}, has_word(key, "alone") ? 1 : 2);
    return channels->seconds_each;
  }
  int count = 0;
  CHECK(sscanf(key, "threads:%d", &count) == 1 && count > 0 && count <= kMostThreads);
  run_together((Job[]){{stream, &channels[0]}, {stream, &channels[1]}}, count);
  double rate = 0;
  for (int i = 0; i < count; i++) rate += 1 / channels[i].seconds_each;
  return 1 / rate;
}

int main(int argc, char** argv) {
  CHECK(argc > 3);
  duration = strtod(argv[2], NULL);
  CHECK(duration > 0);
  for (int end = kSender; end <= kReceiver; end++)
    domains[end] = open_domain(argv[1], (Needs){.caps = FI_TAGGED, .threading = FI_THREAD_SAFE});
  for (int i = 0; i < kMostThreads; i++) open_channel(&channels[i]);
  for (char** key = argv + 3; *key; key++) {
    const double figure = take_figure(*key);
    if (!starts_with_word(*key, "syscalls")) printf("%s %.6e\n", *key, figure);
  }
  for (int i = 0; i < kMostThreads; i++) {
    for (int end = kSender; end <= kReceiver; end++) CHECK(!fi_close(&channels[i].endpoints[end]->fid));
  }
  return 0;
}
