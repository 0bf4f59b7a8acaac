// What the timing loop needs of a library: one endpoint a process, and tagged messages to and from one peer.
// A program links one of transport_fabric.c, transport_ucp.c and transport_mpi.c.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  size_t length;
  char bytes[4096];
  uint64_t memory;  // for RMA: the address of its start, and its key
  char key[1024];
} EndpointName;

// `address` is a local IP address, or "-" for the library's choice. All buffers of later calls lie in `memory`.
void transport_open(const char* address, void* memory, size_t length, bool with_rma, EndpointName* own);
void transport_connect(const EndpointName* peer);
void transport_close(void);

// These start an operation. Its buffer is the library's until transport_wait has returned.
void transport_send(const void* buffer, size_t length, uint64_t tag);
void transport_receive(void* buffer, size_t length, uint64_t tag);
// `offset` is in the peer's memory.
void transport_write(const void* buffer, size_t length, size_t offset);
void transport_read(void* buffer, size_t length, size_t offset);

void transport_poll(void);
// Polls until every operation that was started has completed.
void transport_wait(void);
