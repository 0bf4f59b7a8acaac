// What message_cost.c needs of a library: two endpoints in one process. A program links one of
// message_cost_fabric.c and message_cost_ucp.c.
#pragma once

extern long sent;
extern long received;
extern int pending;  // operations of the present message that have not completed

void set_up(const char* address);

// Gives the receiver `count` receives that are "posted", messages that are "unexpected", or peers that are "idle".
void add_load(const char* kind, long count);

// Posts the receive into `received`, and sends `sent`.
void warm_up_post(void);
// Polls both ends once.
void warm_up_poll(void);

// The same two, under the names that callgrind counts. The compiler must not merge them with those above.
__attribute__((noipa)) void counted_post(void);
__attribute__((noipa)) void counted_poll(void);
