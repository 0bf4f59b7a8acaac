// A seeded random workload whose outcome MPI's rules fix, so every correct transport prints the same checksum.
//
// All ranks draw the same plan for a round. Each posts some of its receives, in an order of their own, then its sends,
// and then the other receives. The checksum covers what each receive got: source, tag, size and bytes.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cases.h"

enum { kMessages = 48, kLargest = 1 << 18 };

// Wildcards are only used where they leave one possible outcome.
enum Style { kFewTags, kAnyTag, kAnySourceWithUniqueTags, kStyles };

struct Message {
  int source;
  int destination;
  int tag;
  int size;
  bool synchronous;
  uint64_t seed;
};

struct Transfer {
  MPI_Request request;
  unsigned char* data;
};

struct Round {
  enum Style style;
  struct Message messages[kMessages];
  int receive_order[kMessages];
  int early_receives;
};

static int below(uint64_t* state, int limit) { return (int)(next_random(state) % limit); }

static void draw(struct Round* round, enum Style style, uint64_t* state) {
  *round = (struct Round){.style = style};
  round->early_receives = below(state, kMessages + 1);
  for (int i = 0; i < kMessages; i++) {
    struct Message* message = &round->messages[i];
    message->source = below(state, ranks);
    message->destination = below(state, ranks);
    message->tag = style == kAnySourceWithUniqueTags ? i : below(state, 3);
    const int limit = kLargest >> below(state, 19);
    message->size = below(state, limit);
    message->synchronous = below(state, 5) == 0;
    message->seed = next_random(state);

    const int place = below(state, i + 1);
    round->receive_order[i] = round->receive_order[place];
    round->receive_order[place] = i;
  }
}

// The oldest message that fits a receive made for `wanted`, and that no earlier receive has taken.
static const struct Message* take_match(const struct Round* round, const struct Message* wanted, bool* taken) {
  for (int i = 0; i < kMessages; i++) {
    const struct Message* message = &round->messages[i];
    if (taken[i] || message->destination != rank || message->source != wanted->source) continue;
    if (round->style != kAnyTag && message->tag != wanted->tag) continue;
    taken[i] = true;
    return message;
  }
  abort();
}

static void post_receives(const struct Round* round, int first, int end, struct Transfer* receives) {
  static unsigned char inboxes[kMessages][kLargest];
  for (int i = first; i < end; i++) {
    const struct Message* wanted = &round->messages[round->receive_order[i]];
    if (wanted->destination != rank) continue;
    receives[i].data = inboxes[i];
    MPI_Irecv(inboxes[i], kLargest, MPI_BYTE,
              round->style == kAnySourceWithUniqueTags ? MPI_ANY_SOURCE : wanted->source,
              round->style == kAnyTag ? MPI_ANY_TAG : wanted->tag, world, &receives[i].request);
  }
}

static void post_sends(const struct Round* round, struct Transfer* sends) {
  for (int i = 0; i < kMessages; i++) {
    const struct Message* message = &round->messages[i];
    if (message->source != rank) continue;
    sends[i].data = new_pattern(message->size, message->seed);
    (message->synchronous ? MPI_Issend : MPI_Isend)(sends[i].data, message->size, MPI_BYTE, message->destination,
                                                    message->tag, world, &sends[i].request);
  }
}

// FNV-1a.
static uint64_t fold(uint64_t sum, uint64_t value) { return (sum ^ value) * 0x100000001b3; }

static uint64_t play(const struct Round* round, uint64_t sum) {
  struct Transfer sends[kMessages] = {0};
  struct Transfer receives[kMessages] = {0};
  bool taken[kMessages] = {false};
  post_receives(round, 0, round->early_receives, receives);
  post_sends(round, sends);
  post_receives(round, round->early_receives, kMessages, receives);

  for (int i = 0; i < kMessages; i++) {
    if (!receives[i].data) continue;
    MPI_Status status;
    int size = 0;
    MPI_Wait(&receives[i].request, &status);
    MPI_Get_count(&status, MPI_BYTE, &size);
    sum = fold(fold(fold(sum, status.MPI_SOURCE), status.MPI_TAG), size);
    for (int byte = 0; byte < size; byte++) sum = fold(sum, receives[i].data[byte]);

    const struct Message* match = take_match(round, &round->messages[round->receive_order[i]], taken);
    CHECK_STATUS(&status, match->source, match->tag, match->size);
    CHECK_PATTERN(receives[i].data, match->size, match->seed);
  }
  for (int i = 0; i < kMessages; i++) {
    if (sends[i].data) MPI_Wait(&sends[i].request, MPI_STATUS_IGNORE);
    free(sends[i].data);
  }
  return sum;
}

static void random_workload(void) {
  uint64_t state = 1903;
  uint64_t sum = 0xcbf29ce484222325 + rank;
  for (int number = 0; number < (full ? 150 : 12); number++) {
    struct Round round;
    draw(&round, number % kStyles, &state);
    sum = play(&round, sum);
    MPI_Barrier(world);  // or a wildcard could take a message of the next round
  }
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_BXOR, world);
  if (rank == 0) printf("workload checksum %016" PRIx64 "\n", sum);
}

const struct Case kWorkloadCases[] = {CASE(random_workload), {NULL, NULL}};
