#include "counters.h"

#include <glob.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

static atomic_long ioctls;

double packets_sent(void) {
  glob_t files;
  double sum = 0;
  usleep(20000);  // the kernel keeps its last reading for 10 ms
  glob("/sys/class/infiniband/*/ports/*/{hw_counters/sent_pkts,counters/port_xmit_packets}", GLOB_BRACE, NULL, &files);
  for (size_t i = 0; i < files.gl_pathc; i++) {
    char text[32] = "";
    FILE* file = fopen(files.gl_pathv[i], "r");
    CHECK(file && fgets(text, sizeof text, file));
    sum += strtod(text, NULL);
    fclose(file);
  }
  globfree(&files);
  return sum;
}

double doorbells_rung(void) {
  char text[512] = "";
  FILE* file = fopen("/proc/self/io", "r");
  CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, "syscw:"));
  fclose(file);
  return strtod(strstr(text, "syscw:") + strlen("syscw:"), NULL);
}

// The program exports this, so the libraries call it in place of the C library's.
__attribute__((used)) int ioctl(int file, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  ioctls++;
  return (int)syscall(SYS_ioctl, file, request, argument);
}

double ioctls_made(void) { return (double)ioctls; }
