// Running totals of what a process asks of the kernel and the RDMA devices.
#pragma once

// By all the RDMA devices of this host.
double packets_sent(void);

// Soft-RoCE's library rings the doorbell by a write to the device's file. This counts the process's writes.
double doorbells_rung(void);

// By any thread or library of the process. Each registration of memory takes one, and so does its release.
double ioctls_made(void);
