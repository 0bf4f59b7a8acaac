// Many receives of 8 bytes, each with a tag of its own, matched last first. See harness.h for how it is run.
//
//   reversed:COUNT[:OPTION...]    a message, from the posting of the first receive or send to the last completion
//
//   ignore        the receives ignore a bit of the tag, as those of an MPI do
//   unexpected    the messages have all come before the first receive is posted
#include "check.h"
#include "harness.h"
#include "key.h"
#include "tags.h"
#include "transport.h"

enum { kReceiver, kSender, kReadyTag = 1, kFirstTag = 1000, kMostMessages = 10000, kWord = sizeof(uint64_t) };

static struct {
  uint64_t ready;
  uint64_t messages[kMostMessages];
} memory;

static long count;
static bool messages_first;
static uint64_t rounds_begun;

static uint64_t content(long index) { return rounds_begun * kMostMessages + index; }

// Returns in one side when the other has come this far.
static void signal_from(int signaller) {
  side == signaller ? transport_send(&memory.ready, kWord, kReadyTag)
                    : transport_receive(&memory.ready, kWord, kReadyTag);
  if (side != signaller) transport_wait();
}

static void post_all(bool last_first) {
  for (long i = 0; i < count; i++) {
    const long index = last_first ? count - 1 - i : i;
    uint64_t* message = &memory.messages[index];
    if (side == kSender) *message = content(index);
    side == kSender ? transport_send(message, kWord, kFirstTag + index)
                    : transport_receive(message, kWord, kFirstTag + index);
  }
}

static void match_rounds(long rounds) {
  const int first = messages_first ? kSender : kReceiver;
  for (long round = 0; round < rounds; round++) {
    rounds_begun++;
    if (messages_first) signal_from(kReceiver);
    if (side == first) post_all(false);
    signal_from(first);
    if (side != first) post_all(true);
    transport_wait();
    for (long i = 0; side == kReceiver && i < count; i++) CHECK(memory.messages[i] == content(i));
  }
}

static double take_figure(const char* key) {
  CHECK(sscanf(without_metric(key), "reversed:%ld", &count) == 1 && count > 0 && count <= kMostMessages);
  messages_first = has_word(key, "unexpected");
  transport_ignore(has_word(key, "ignore") ? kIgnoredBit : 0);
  return figure_of(key, &(Work){.run = match_rounds, .operations = (double)count, .counted_rounds = 1});
}

int main(int argc, char** argv) {
  char** keys = start_harness(argc, argv, transport_poll);
  transport_join(address, &memory, sizeof memory, 0);
  for (char** key = keys; *key; key++) report(*key, take_figure);
  agree_on(0);
  transport_close();
  return 0;
}
