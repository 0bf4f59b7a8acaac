// Writes of 8 bytes to many small regions, one to each, with 64 in flight. See harness.h for how it is run.
//
//   access:REGIONS:first     a write to a region that the writer has not used before
//   access:REGIONS:second    a write to one that it has used once
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sys/mman.h>

#include "check.h"
#include "harness.h"
#include "key.h"
#include "pair.h"
#include "provider.h"

enum { kWriter, kTarget, kInFlight = 64, kMostRegions = 10000, kRegionWords = 512, kWord = sizeof(uint64_t) };

typedef struct {
  uint64_t address;
  uint64_t key;
} Place;

static Domain domain;
static struct fid_cq* queue;
static struct fid_ep* endpoint;
static fi_addr_t peer;
static long pending;

static uint64_t* memory;  // the writer's is one region, and it writes from the first words
static void* descriptor;
static long count;
static struct fid_mr* regions[kMostRegions];
static Place places[kMostRegions];
static uint64_t passes;

static void poll_queue(void) {
  struct fi_cq_tagged_entry entries[kInFlight];
  const ssize_t read = fi_cq_read(queue, entries, kInFlight);
  CHECK(read > 0 || read == -FI_EAGAIN);
  if (read > 0) pending -= read;
}

static struct fid_mr* register_words(uint64_t* words, size_t length, uint64_t access) {
  static uint64_t keys_used;
  struct fid_mr* region = NULL;
  CHECK(!fi_mr_reg(domain.domain, words, length * kWord, access, 0, ++keys_used, 0, &region, NULL));
  return region;
}

static void open_regions(long wanted) {
  count = wanted;
  for (long i = 0; i < count; i++) {
    if (side == kTarget) {
      regions[i] = register_words(memory + i * kRegionWords, kRegionWords, FI_REMOTE_WRITE);
      places[i] = (Place){remote_address(&domain, memory + i * kRegionWords), fi_mr_key(regions[i])};
    }
    Place other;
    pair_exchange(&places[i], &other, sizeof other, NULL);
    if (side == kWriter) places[i] = other;
  }
}

static void close_regions(void) {
  agree_on(0);
  for (long i = 0; side == kTarget && i < count; i++) CHECK(!fi_close(&regions[i]->fid));
}

static uint64_t content(long index) { return passes * kMostRegions + index; }

static void number_words(void) {
  passes++;
  for (long i = 0; side == kWriter && i < count; i++) memory[i] = content(i);
}

static void write_to_each(long rounds) {
  CHECK(rounds == 1);
  for (long i = 0; side == kWriter && i < count; i++) {
    while (pending == kInFlight) poll_queue();
    ssize_t status = 0;
    while ((status = fi_write(endpoint, &memory[i], kWord, descriptor, peer, places[i].address, places[i].key, NULL)) ==
           -FI_EAGAIN) {
      poll_queue();
    }
    CHECK(!status);
    pending++;
  }
  while (pending) poll_queue();
}

// A write may complete at the writer before it is seen at the target.
static void await_words(void) {
  for (long i = 0; side == kTarget && i < count; i++) {
    while (*(volatile uint64_t*)&memory[i * kRegionWords] != content(i)) poll_queue();
  }
  agree_on(0);
}

static const Work kPass = {.prepare = number_words, .run = write_to_each, .check = await_words};

static double time_pass(const char* key) {
  (void)key;
  return time_batch(&kPass, 1) / (double)count;
}

static void connect_sides(void) {
  char own[256] = "";
  char other[sizeof own];
  size_t length = sizeof own;
  domain = open_domain(address, (Needs){.caps = FI_RMA, .threading = FI_THREAD_DOMAIN, .passes_descs = true});
  endpoint = open_endpoint(&domain, &queue);
  CHECK(!fi_getname(&endpoint->fid, own, &length));
  pair_exchange(own, other, sizeof own, NULL);
  peer = insert_name(&domain, other);
}

int main(int argc, char** argv) {
  char** keys = start_harness(argc, argv, poll_queue);
  memory = mmap(NULL, (size_t)kMostRegions * kRegionWords * kWord, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  CHECK(memory != MAP_FAILED);
  connect_sides();
  if (side == kWriter) descriptor = fi_mr_desc(register_words(memory, kMostRegions, FI_WRITE));
  open_regions(1);
  time_batch(&kPass, 1);  // makes the connection

  bool used_once = false;
  for (char** key = keys; *key; key++) {
    long wanted = 0;
    CHECK(sscanf(*key, "access:%ld", &wanted) == 1 && wanted > 0 && wanted <= kMostRegions);
    const bool second = has_word(*key, "second");
    if (!second || !used_once || wanted != count) {
      close_regions();
      open_regions(wanted);
      if (second) time_batch(&kPass, 1);
    }
    report(*key, time_pass);
    used_once = !second;
  }
  close_regions();
  CHECK(!fi_close(&endpoint->fid));
  return 0;
}
