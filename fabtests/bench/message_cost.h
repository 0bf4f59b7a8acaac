// What message_cost.c needs of a library: two endpoints in one process. A program links one of the files
// message_cost_*.c.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { kMostWords = 8192 };

extern uint64_t sent[kMostWords];
extern uint64_t received[kMostWords];
extern size_t message_bytes;
extern bool injects;  // where the library has a call for that
extern uint64_t ignored_bits;
extern int pending;  // operations of the present message that have not completed

void set_up(const char* address);

// Gives the receiver `count` receives that are "posted", messages that are "unexpected", or peers that are "idle".
void add_load(const char* kind, long count);

size_t largest_inject(void);

// Posts the receive into `received`, and sends `sent`.
__attribute__((noipa)) void counted_post(void);
// Polls both ends once.
__attribute__((noipa)) void counted_poll(void);
