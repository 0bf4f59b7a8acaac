// The transport over a bare ring in shared memory, each way. It has no tags and no RMA: a message lands in the oldest
// receive, which must be as long.
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "check.h"
#include "harness.h"
#include "transport.h"

enum { kLine = 64, kLines = 2048, kMostPayload = 8192 - sizeof(uint64_t), kMostPending = 1024 };

// A frame starts on a line, with its position plus one. The last of a lap may run on into the slack.
typedef struct {
  _Alignas(2 * kLine) atomic_size_t consumed;
  _Alignas(2 * kLine) struct {
    atomic_size_t stamp;
    char payload[kLine - sizeof(uint64_t)];
  } lines[kLines + kMostPayload / kLine + 1];
} Ring;

typedef struct {
  struct {
    char* start;
    size_t left;
  } buffers[kMostPending];
  size_t added;
  size_t done;
  size_t position;  // in lines
} Queue;

static Ring* rings;  // by the side that writes
static Queue sends;
static Queue receives;
static size_t seen_consumed;

// Before the two sides are forked.
__attribute__((constructor)) static void map_rings(void) {
  rings = mmap(NULL, 2 * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(rings != MAP_FAILED);
}

void transport_open(const char* address, void* memory, size_t length, unsigned uses, EndpointName* own) {
  (void)address, (void)memory, (void)length, (void)own;
  CHECK(!uses);
}

void transport_connect(const EndpointName* peer) { (void)peer; }

void transport_close(void) {}

void transport_ignore(uint64_t bits) { (void)bits; }

static size_t next_part(const Queue* queue) {
  const size_t left = queue->buffers[queue->done % kMostPending].left;
  return left < kMostPayload ? left : kMostPayload;
}

static size_t position_after(const Queue* queue, size_t part) {
  const size_t end = queue->position + (sizeof(uint64_t) + part + kLine - 1) / kLine;
  const size_t next_lap = (queue->position | (kLines - 1)) + 1;
  return end < next_lap ? end : next_lap;
}

// Returns where those bytes are in the oldest buffer.
static char* advance(Queue* queue, size_t part) {
  queue->position = position_after(queue, part);
  const size_t oldest = queue->done % kMostPending;
  queue->done += (queue->buffers[oldest].left -= part) == 0;
  return (queue->buffers[oldest].start += part) - part;
}

static void write_frames(void) {
  for (Ring* ring = &rings[side]; sends.done != sends.added;) {
    const size_t part = next_part(&sends);
    const size_t position = sends.position;
    const size_t next = position_after(&sends, part);
    if (next >= seen_consumed + kLines && next >= (seen_consumed = atomic_load(&ring->consumed)) + kLines) return;
    memcpy((char*)&ring->lines[position % kLines] + sizeof(uint64_t), advance(&sends, part), part);
    // Payload of the last lap could pass for the next stamp.
    if (atomic_load_explicit(&ring->lines[next % kLines].stamp, memory_order_relaxed) == next + 1)
      atomic_store(&ring->lines[next % kLines].stamp, 0);
    atomic_store_explicit(&ring->lines[position % kLines].stamp, position + 1, memory_order_release);
  }
}

static void read_frames(void) {
  for (Ring* ring = &rings[!side]; receives.done != receives.added;) {
    const size_t part = next_part(&receives);
    const size_t position = receives.position;
    if (atomic_load_explicit(&ring->lines[position % kLines].stamp, memory_order_acquire) != position + 1) return;
    memcpy(advance(&receives, part), (char*)&ring->lines[position % kLines] + sizeof(uint64_t), part);
    if (position / (kLines / 4) != receives.position / (kLines / 4))
      atomic_store_explicit(&ring->consumed, receives.position, memory_order_release);
  }
}

static void add(Queue* queue, const void* buffer, size_t length) {
  queue->buffers[queue->added % kMostPending].start = (char*)buffer;
  queue->buffers[queue->added++ % kMostPending].left = length;
}

void transport_send(const void* buffer, size_t length, uint64_t tag) {
  (void)tag;
  add(&sends, buffer, length);
  write_frames();
}

void transport_receive(void* buffer, size_t length, uint64_t tag) {
  (void)tag;
  add(&receives, buffer, length);
}

void transport_write(const void* buffer, size_t length, size_t offset) {
  (void)buffer, (void)length, (void)offset;
  abort();
}

void transport_read(void* buffer, size_t length, size_t offset) { transport_write(buffer, length, offset); }

void transport_write_page(const void* buffer, size_t length, size_t offset, unsigned how) {
  (void)how;
  transport_write(buffer, length, offset);
}

void transport_poll(void) {
  write_frames();
  read_frames();
}

long transport_pending(void) { return (long)(sends.added - sends.done + receives.added - receives.done); }

void transport_wait(void) {
  while (transport_pending()) transport_poll();
}
