// GPU memory, beside the driver's own copies and beside host memory. See harness.h for how it is run.
//
//   stream:BYTES:WINDOW   tagged messages from one process's GPU buffers to the other's
//   gpupage:BYTES         writes from a registered pool into another, 64 at a time with FI_MORE
//
// BENCH_GPU says what moves the bytes, if it is not xfer between GPU buffers:
//
//   host      xfer, between host buffers of a domain without FI_HMEM
//   copy      side 0, by cuMemcpy between two GPU buffers
//   bounce    side 0, by cuMemcpy to pinned host memory and back
#include <cuda.h>
#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include "check.h"
#include "harness.h"
#include "key.h"
#include "pair.h"
#include "provider.h"

#define NAME_OF(function) #function
#define DRIVER(function) ((__typeof__(&(function)))dlsym(driver, NAME_OF(function)))

enum { kPool = 64 << 20, kPages = 64 };

static const char* mover;
static void* driver;
static Domain domain;
static struct fid_ep* endpoint;
static struct fid_cq* queue;
static struct fid_mr* region;
static char* pool;
static char* spare;  // for the driver's own copies
static fi_addr_t peer;
static struct {
  char name[64];
  uint64_t address;
  uint64_t key;
} own, theirs;

static size_t bytes;
static size_t window;
static long pending;
static uint64_t stamp;  // of a batch, at the end of each buffer

static bool moves_by(const char* name) { return !strcmp(mover, name); }
static bool is_the_drivers(void) { return moves_by("copy") || moves_by("bounce"); }

static void copy(void* to, const void* from, size_t length) {
  CHECK(!DRIVER(cuMemcpy)((uintptr_t)to, (uintptr_t)from, length));
  CHECK(!DRIVER(cuStreamSynchronize)(NULL));
}

static char* allocate(bool on_host) {
  CUdeviceptr start = 0;
  char* pages = on_host ? aligned_alloc(4096, kPool) : NULL;
  CHECK(on_host ? pages && !DRIVER(cuMemHostRegister)(pages, kPool, 0) : !DRIVER(cuMemAlloc)(&start, kPool));
  return on_host ? pages : (char*)(uintptr_t)start;
}

__attribute__((noipa)) static void counted_poll(void) {
  struct fi_cq_tagged_entry entries[kPages];
  const ssize_t count = queue ? fi_cq_read(queue, entries, kPages) : 0;
  CHECK(count >= 0 || count == -FI_EAGAIN);
  if (count > 0) pending -= count;
}

__attribute__((noipa)) static void counted_write(size_t offset, uint64_t flags) {
  void* desc = fi_mr_desc(region);
  const struct iovec local = {pool + offset, bytes};
  const struct fi_rma_iov remote = {theirs.address + offset, bytes, theirs.key};
  const struct fi_msg_rma message = {&local, &desc, 1, peer, &remote, 1, NULL, 0};
  CHECK(!fi_writemsg(endpoint, &message, flags));
}

// Naps leave the wait for the wire out of a count of instructions.
static void write_pages(long rounds) {
  for (long round = 0; side == 0 && round < rounds; round++) {
    for (size_t page = 0; page < kPages; page++) counted_write(page * bytes, page + 1 < kPages ? FI_MORE : 0);
    for (long left = pending = kPages; pending; left = pending) {
      counted_poll();
      if (pending == left) usleep(50000);
    }
  }
}

static void stream(long rounds) {
  for (long round = 0; round < rounds; round++) {
    for (size_t offset = 0; offset < window * bytes; offset += bytes) {
      if (!is_the_drivers()) {
        CHECK(!(side == 0 ? fi_tsend(endpoint, pool + offset, bytes, fi_mr_desc(region), peer, 0, NULL)
                          : fi_trecv(endpoint, pool + offset, bytes, fi_mr_desc(region), peer, 0, 0, NULL)));
        pending++;
      } else if (side == 0) {
        copy(spare + offset, pool + offset, bytes);
        if (moves_by("bounce")) copy(pool + offset, spare + offset, bytes);
      }
    }
    while (pending) counted_poll();
  }
}

static void stamp_buffers(void) {
  stamp++;
  for (size_t i = 1; side == 0 && i <= window; i++) copy(pool + i * bytes - sizeof stamp, &stamp, sizeof stamp);
}

static void check_stamps(void) {
  if (side != (is_the_drivers() ? 0 : 1)) return;
  for (size_t i = 1; i <= window; i++) {
    uint64_t found = 0;
    copy(&found, (is_the_drivers() ? spare : pool) + i * bytes - sizeof found, sizeof found);
    CHECK(found == stamp);
  }
}

static void join(void) {
  CUcontext context = NULL;
  CHECK((driver = dlopen("libcuda.so.1", RTLD_NOW)) && !DRIVER(cuInit)(0));
  CHECK(!DRIVER(cuDevicePrimaryCtxRetain)(&context, 0) && !DRIVER(cuCtxSetCurrent)(context));
  pool = allocate(moves_by("host"));
  if (is_the_drivers()) spare = allocate(moves_by("bounce"));
  domain = open_domain(address,
                       (Needs){.caps = FI_TAGGED | FI_RMA | (moves_by("host") ? 0 : FI_HMEM), .passes_descs = true});
  endpoint = open_endpoint(&domain, &queue);
  CHECK(!fi_mr_reg(domain.domain, pool, kPool, FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
  size_t length = sizeof own.name;
  CHECK(!fi_getname(&endpoint->fid, own.name, &length));
  own.address = remote_address(&domain, pool);
  own.key = fi_mr_key(region);
  pair_exchange(&own, &theirs, sizeof own, NULL);
  peer = insert_name(&domain, theirs.name);
}

static double take_figure(const char* key) {
  const bool streams = sscanf(key, "stream:%zu:%zu", &bytes, &window) == 2;
  if (!streams) window = kPages;
  CHECK(streams || sscanf(without_metric(key), "gpupage:%zu", &bytes) == 1);
  CHECK(bytes >= sizeof stamp && window <= kPool / bytes);
  const Work work = {stamp_buffers, streams ? stream : write_pages, check_stamps, (double)window, 10, false, NULL};
  return figure_of(key, &work);
}

int main(int argc, char** argv) {
  char** key = start_harness(argc, argv, counted_poll);
  mover = getenv("BENCH_GPU") ? getenv("BENCH_GPU") : "";
  for (join(); *key; key++) report(*key, take_figure);
  CHECK(!fi_close(&endpoint->fid) && !fi_close(&queue->fid) && !fi_close(&region->fid));
  close_domain(&domain);
  return 0;
}
