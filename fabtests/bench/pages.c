// Scattered pages, written from one registered pool into another, as a KV cache is moved. See harness.h for how it
// is run.
//
//   page:BYTES:POOL[:OPTION...]    a page, from a pool of so many
//
//   shared          the pools are MAP_SHARED
//   nodesc          the writer's pool is not registered, and its writes have no desc
//   more16, more64  FI_MORE on all but the last of so many
//   data            CQ data on each
//
// In a round side 0 writes 64 pages, the last with CQ data, and side 1 answers when they are all there. It checks the
// first and last word of each page in every round, and the rest of the last round's pages after a batch.
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "harness.h"
#include "key.h"
#include "transport.h"

enum {
  kWriter,
  kTarget,
  kAnswerTag = 1,
  kRound = 64,
  kTargetPages = 256,
  kMostWarmUpPages = 4096,
  kHeader = 4096,  // before the pool, for the answer
  kWord = sizeof(uint64_t),
};

typedef struct {
  size_t bytes;
  size_t pages[2];  // by side
  bool shared;
  bool without_descs;
} Pools;

static Pools pools;
static char* memory;
static size_t* order[2];  // in which each side's pages are used
static uint64_t pages_moved;

static size_t chain;  // writes up to one without FI_MORE
static bool data_on_each;
static bool naps;

static size_t memory_length(void) { return kHeader + pools.pages[side] * pools.bytes; }

static size_t offset_of(int owner, uint64_t number) {
  return kHeader + order[owner][number % pools.pages[owner]] * pools.bytes;
}

static volatile uint64_t* own_page(uint64_t number) { return (uint64_t*)(memory + offset_of(side, number)); }

__attribute__((noipa)) static void counted_write(size_t from, size_t to, unsigned how) {
  transport_write_page(memory + from, pools.bytes, to, how);
}

__attribute__((noipa)) static void counted_poll(void) { transport_poll(); }

// Naps leave the wait for the wire out of a count of instructions.
static void await_round(void) {
  for (long left = transport_pending(); left; left = transport_pending()) {
    counted_poll();
    if (naps && transport_pending() == left) usleep(50000);
  }
}

static void write_round(void) {
  transport_receive(memory, kWord, kAnswerTag);
  for (size_t i = 1; i <= kRound; i++) {
    const uint64_t number = ++pages_moved;
    volatile uint64_t* page = own_page(number);
    page[0] = page[pools.bytes / kWord - 1] = number;
    counted_write(offset_of(kWriter, number), offset_of(kTarget, number),
                  (i % chain ? kMoreFollow : 0) | (data_on_each || i == kRound ? kNotify : 0));
  }
  await_round();
}

// A provider that promises no order may announce the last page before the others have come.
static void answer_round(void) {
  for (int i = 0; i < (data_on_each ? kRound : 1); i++) transport_expect_notice();
  transport_wait();
  for (int i = 0; i < kRound; i++) {
    const uint64_t number = ++pages_moved;
    volatile uint64_t* page = own_page(number);
    while (page[0] != number || page[pools.bytes / kWord - 1] != number) transport_poll();
  }
  transport_send(memory, kWord, kAnswerTag);
}

static void move_rounds(long rounds) {
  for (long round = 0; round < rounds; round++) side == kWriter ? write_round() : answer_round();
  transport_wait();
}

// Each word of the writer's pool holds its own offset.
static void check_last_round(void) {
  for (uint64_t number = pages_moved; side == kTarget && number > pages_moved - kRound; number--) {
    volatile uint64_t* page = own_page(number);
    const size_t source = offset_of(kWriter, number);
    for (size_t i = 1; i < pools.bytes / kWord - 1; i++) CHECK(page[i] == source + i * kWord);
  }
}

// Both sides get the same.
static size_t* shuffled(size_t count) {
  size_t* numbers = malloc(count * sizeof *numbers);
  unsigned short seed[3] = {(unsigned short)count, 1, 2};
  CHECK(numbers);
  for (size_t i = 0; i < count; i++) numbers[i] = i;
  for (size_t left = count; left > 1; left--) {
    const size_t pick = nrand48(seed) % left;
    const size_t picked = numbers[pick];
    numbers[pick] = numbers[left - 1];
    numbers[left - 1] = picked;
  }
  return numbers;
}

static void open_pools(void) {
  const int sharing = pools.shared ? MAP_SHARED : MAP_PRIVATE;
  memory = mmap(NULL, memory_length(), PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  for (size_t i = 0; side == kWriter && i < memory_length() / kWord; i++) ((uint64_t*)memory)[i] = i * kWord;
  for (int owner = kWriter; owner <= kTarget; owner++) order[owner] = shuffled(pools.pages[owner]);
  const unsigned descs = pools.without_descs && side == kWriter ? kWithoutDescs : 0;
  transport_join(address, memory, memory_length(), kWithRma | kWithNotices | descs);

  // Once through the pool, unless it is very large.
  const size_t pages = pools.pages[kWriter] < kMostWarmUpPages ? pools.pages[kWriter] : kMostWarmUpPages;
  move_rounds((long)(pages + kRound - 1) / kRound);
}

static void close_pools(void) {
  agree_on(0);
  transport_close();
  CHECK(!munmap(memory, memory_length()));
  for (int owner = kWriter; owner <= kTarget; owner++) free(order[owner]);
}

// A key has the pools and the endpoint of the one before it, if they suit.
static void set_up(const char* key) {
  Pools wanted = {
      .pages[kTarget] = kTargetPages, .shared = has_word(key, "shared"), .without_descs = has_word(key, "nodesc")};
  CHECK(sscanf(without_metric(key), "page:%zu:%zu", &wanted.bytes, &wanted.pages[kWriter]) == 2);
  CHECK(wanted.bytes >= 2 * kWord && wanted.bytes % kWord == 0 && wanted.pages[kWriter] >= kRound);
  chain = has_word(key, "more64") ? 64 : has_word(key, "more16") ? 16 : 1;
  data_on_each = has_word(key, "data");
  naps = starts_with_word(key, "instructions");
  if (wanted.bytes == pools.bytes && wanted.pages[kWriter] == pools.pages[kWriter] && wanted.shared == pools.shared &&
      wanted.without_descs == pools.without_descs)
    return;
  if (memory) close_pools();
  pools = wanted;
  open_pools();
}

static double take_figure(const char* key) {
  static const Work kWork = {.run = move_rounds,
                             .check = check_last_round,
                             .operations = kRound,
                             .counted_rounds = 10,
                             .doorbells_of_side_0 = true,
                             .cache_misses = transport_cache_misses};
  return figure_of(key, &kWork);
}

int main(int argc, char** argv) {
  for (char** key = start_harness(argc, argv, transport_poll); *key; key++) {
    set_up(*key);
    report(*key, take_figure);
  }
  close_pools();
  return 0;
}
