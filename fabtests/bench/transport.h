// What a benchmark needs of a library: one endpoint a process, and tagged messages to and from one peer.
// A program links one of the files transport_*.c.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "pair.h"

typedef struct {
  size_t length;
  char bytes[4096];
  uint64_t memory;  // for RMA: the address of its start, and its key
  char key[1024];
} EndpointName;

// What an endpoint is opened for, besides tagged messages.
enum {
  kWithRma = 1,
  kWithNotices = 2,
  kWithoutDescs = 4,  // libfabric only: the memory is not registered, so the peer cannot reach it
};

// How a page is written.
enum {
  kMoreFollow = 1,  // FI_MORE
  kNotify = 2,      // with CQ data, or the nearest that the library has
};

// `address` is a local IP address, or "-" for the library's choice. All buffers of later calls lie in `memory`.
void transport_open(const char* address, void* memory, size_t length, unsigned uses, EndpointName* own);
void transport_connect(const EndpointName* peer);
void transport_close(void);

// Opens an endpoint, and connects it to that of the pair's other side.
static inline void transport_join(const char* address, void* memory, size_t length, unsigned uses) {
  static EndpointName own;
  static EndpointName peer;
  transport_open(address, memory, length, uses, &own);
  pair_exchange(&own, &peer, sizeof own, NULL);
  transport_connect(&peer);
}

// Later receives ignore these bits of a tag. MPI chooses its own.
void transport_ignore(uint64_t bits);

// These start an operation. Its buffer is the library's until transport_wait has returned.
void transport_send(const void* buffer, size_t length, uint64_t tag);
void transport_receive(void* buffer, size_t length, uint64_t tag);
// `offset` is in the peer's memory.
void transport_write(const void* buffer, size_t length, size_t offset);
void transport_read(void* buffer, size_t length, size_t offset);
void transport_write_page(const void* buffer, size_t length, size_t offset, unsigned how);
// Completes when a page that was written with kNotify is announced.
void transport_expect_notice(void);

void transport_poll(void);
// The operations that were started and have not completed.
long transport_pending(void);
// Polls until every operation that was started has completed.
void transport_wait(void);

// A running total, which only xfer has.
double transport_cache_misses(void);
