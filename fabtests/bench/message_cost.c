// User-space instructions for one tagged message: post the receive, send, poll both ends once.
// The wait for the wire is left out, so the figure does not depend on how fast the link or the machine is.
// It runs under callgrind (marks.h).
//
//   message_cost ADDRESS KEY...
//
//   instructions                 8 bytes are injected, and the receive ignores no bit
//   instructions:inject:BYTES    the receive ignores a bit of the tag; left out if the provider cannot inject so many
//   instructions:send:BYTES      the same with a send, which has a completion
//   instructions:LOAD:COUNT      as the first, after add_load; the load stays for any later key
//
// ADDRESS is a local IP address, or "-" for the provider's default.
#include "message_cost.h"

#include <unistd.h>

#include "check.h"
#include "marks.h"
#include "tags.h"

enum { kWarmUp = 200, kSettling = 8, kMessages = 256, kPauseMicroseconds = 3000 };

_Alignas(64) uint64_t sent[kMostWords];
_Alignas(64) uint64_t received[kMostWords];
size_t message_bytes;
bool injects;
uint64_t ignored_bits;
int pending;

static void carry_messages(int count, useconds_t pause) {
  static uint64_t words_sent;
  for (int message = 0; message < count; message++) {
    for (size_t i = 0; i < message_bytes / sizeof *sent; i++) sent[i] = ++words_sent;
    counted_post();
    while (pending) {
      usleep(pause);
      counted_poll();
    }
    CHECK(!memcmp(received, sent, message_bytes));
  }
}

static void count_instructions(const char* key) {
  char kind[16] = "";
  long number = 0;
  const bool is_plain = sscanf(key, "instructions:%15[a-z]:%ld", kind, &number) != 2;
  const bool is_sized = has_word(key, "inject") || has_word(key, "send");
  message_bytes = is_sized ? (size_t)number : sizeof *sent;
  injects = !has_word(key, "send");
  ignored_bits = is_sized ? kIgnoredBit : 0;
  CHECK(message_bytes <= sizeof sent && message_bytes % sizeof *sent == 0);
  if (injects && message_bytes > largest_inject()) return;
  if (!is_plain && !is_sized) add_load(kind, number);

  carry_messages(kWarmUp, kPauseMicroseconds / 30);
  carry_messages(kSettling, kPauseMicroseconds);
  mark_beginning(key);
  carry_messages(kMessages, kPauseMicroseconds);
  mark_end(key, kMessages);
}

int main(int argc, char** argv) {
  CHECK(argc > 2);
  set_up(argv[1]);
  for (char** key = argv + 2; *key; key++) count_instructions(*key);
  return 0;
}
