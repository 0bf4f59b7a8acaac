#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): for the affinity calls
#include "pair.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

static int channel;
static atomic_long* line;  // shared, on one host
static int own_side;

void pin_to_core(int index) {
  cpu_set_t cpus;
  CHECK(!sched_getaffinity(0, sizeof cpus, &cpus));
  CHECK(CPU_COUNT(&cpus) > index);
  int cpu = 0;
  for (int to_skip = index; !CPU_ISSET(cpu, &cpus) || to_skip-- > 0;) cpu++;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  CHECK(!sched_setaffinity(0, sizeof cpus, &cpus));
}

static void meet_by_network(int side) {
  enum { kTries = 1200, kPauseMicroseconds = 100000 };
  const struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  struct addrinfo* place = NULL;
  const int yes = 1;
  CHECK(!getaddrinfo(getenv("BENCH_MEETING"), "18611", &hints, &place));
  channel = socket(AF_INET, SOCK_STREAM, 0);
  if (side == 0) {
    const int listener = channel;
    CHECK(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes));
    CHECK(!bind(listener, place->ai_addr, place->ai_addrlen) && !listen(listener, 1));
    channel = accept(listener, NULL, NULL);
    close(listener);
  }
  for (int tries = 0; side == 1 && connect(channel, place->ai_addr, place->ai_addrlen); tries++) {
    CHECK(tries < kTries);
    usleep(kPauseMicroseconds);
  }
  CHECK(!setsockopt(channel, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes));
  freeaddrinfo(place);
}

int pair_start(void) {
  const char* given_side = getenv("BENCH_SIDE");
  if (given_side) {
    meet_by_network(*given_side == '1');
    pin_to_core(getenv("NET_HOSTS") && *given_side == '1');  // such hosts share the cores
    return *given_side == '1';
  }
  line = mmap(NULL, sizeof *line, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(line != MAP_FAILED);
  int sockets[2];
  CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
  const pid_t parent = getpid();
  for (int side = 0; side < 2; side++) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child) continue;
    CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent);
    // Under Yama, siblings may not otherwise read each other's memory, and every single-copy path would be off.
    prctl(PR_SET_PTRACER, parent);
    channel = sockets[own_side = side];
    pin_to_core(side);
    return side;
  }
  for (int ended = 0; ended < 2; ended++) {
    int status = 0;
    CHECK(wait(&status) > 0);
    if (WIFSIGNALED(status)) psignal(WTERMSIG(status), "one side ended");
    if (status) exit(1);
  }
  exit(0);
}

double pair_distance(void) {
  enum { kTries = 5, kRounds = 100 };
  static long passes;
  double least = 0;
  for (int try = 0; line && try < kTries; try++) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int round = 0; round < kRounds; round++, passes += 2) {
      while (atomic_load(line) != passes + own_side) {
      }
      atomic_store(line, passes + own_side + 1);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    const double each =
        ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) / (2 * kRounds);
    if (try == 0 || each < least) least = each;
  }
  return least;
}

void pair_exchange(const void* own, void* other, size_t length, void (*meanwhile)(void)) {
  CHECK(send(channel, own, length, 0) == (ssize_t)length);
  for (size_t done = 0; done != length;) {
    const ssize_t received = recv(channel, (char*)other + done, length - done, meanwhile ? MSG_DONTWAIT : 0);
    CHECK(received > 0 || (received < 0 && (errno == EAGAIN || errno == EINTR)));
    if (received > 0) done += received;
    if (meanwhile) meanwhile();
  }
}
