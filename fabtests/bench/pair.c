#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): for the affinity calls
#include "pair.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int channel;

// Takes the first or the second of the CPUs that this process may use, so taskset chooses them.
static void pin(int side) {
  cpu_set_t cpus;
  CHECK(!sched_getaffinity(0, sizeof cpus, &cpus));
  CHECK(CPU_COUNT(&cpus) >= 2);
  int cpu = 0;
  for (int to_skip = side; !CPU_ISSET(cpu, &cpus) || to_skip-- > 0;) cpu++;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  CHECK(!sched_setaffinity(0, sizeof cpus, &cpus));
}

int pair_start(void) {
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
    channel = sockets[side];
    pin(side);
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

void pair_exchange(const void* own, void* other, size_t length, void (*meanwhile)(void)) {
  CHECK(send(channel, own, length, 0) == (ssize_t)length);
  ssize_t received = 0;
  while ((received = recv(channel, other, length, meanwhile ? MSG_DONTWAIT : 0)) < 0) {
    CHECK(errno == EAGAIN || errno == EINTR);
    if (meanwhile) meanwhile();
  }
  CHECK(received == (ssize_t)length);
}
