// User-space instructions for one 8-byte tagged message: post the receive, send, poll both ends once.
// The wait for the wire is left out, so the figure does not depend on how fast the link or the machine is.
//
//   valgrind --tool=callgrind --collect-atstart=no --toggle-collect='counted_*' ./message_cost ADDRESS [LOAD COUNT]
//
// Divide callgrind's total by the number of messages, which this prints. ADDRESS is a local IP address, or "-" for
// the provider's default.
#include "message_cost.h"

#include <unistd.h>

#include "check.h"

enum { kWarmUp = 200, kMessages = 500 };

long sent;
long received;
int pending;

static void carry_message(void (*post)(void), void (*poll)(void)) {
  post();
  while (pending) {
    usleep(3000);
    poll();
  }
  CHECK(received == sent);
}

int main(int argc, char** argv) {
  CHECK(argc == 2 || argc == 4);
  set_up(argv[1]);
  if (argc == 4) add_load(argv[2], strtol(argv[3], NULL, 10));
  for (sent = 1; sent <= kWarmUp; sent++) carry_message(warm_up_post, warm_up_poll);
  for (; sent <= kWarmUp + kMessages; sent++) carry_message(counted_post, counted_poll);
  printf("%d\n", kMessages);
  return 0;
}
