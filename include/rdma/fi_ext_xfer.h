/* xfer's extension to libfabric: what an endpoint has carried, and what it is waiting for.
 *
 *   struct fi_xfer_ops *ops;
 *   struct fi_xfer_counts counts;
 *   if (!fi_open_ops(&ep->fid, FI_XFER_OPS, 0, (void **)&ops, NULL)) ops->counts(ep, &counts, sizeof counts);
 *
 * Structures grow only at their end, so a program keeps working with older and newer providers. Any thread may make
 * these calls, while others use the endpoint.
 */
#ifndef FI_EXT_XFER_H
#define FI_EXT_XFER_H

#include <rdma/fi_endpoint.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_XFER_OPS "xfer_ops"

/* ep_attr->protocol: the bit for provider-specific values, and "xfer". */
#define FI_PROTO_XFER 0xf8666572U

/* Totals since the endpoint was enabled, unless a field says otherwise. */
struct fi_xfer_counts {
  /* Messages sent, by link. See also tcp_sends. */
  uint64_t shm_sends;
  uint64_t verbs_sends;
  uint64_t self_sends;

  /* The same messages, by tier. */
  uint64_t inline_sends;     /* verbs only: header and payload were inside the work request */
  uint64_t eager_sends;      /* copied through the link's buffers without waiting for a match */
  uint64_t rendezvous_sends; /* announced first, and moved once matched */

  uint64_t messages_received;   /* that arrived, matched or not */
  uint64_t unexpected_messages; /* of those, the ones that found no receive */
  uint64_t unexpected_bytes;    /* payload held now against FI_XFER_UNEXPECTED_BUDGET */

  /* Payload received. */
  uint64_t direct_bytes; /* of rendezvous by RDMA or TCP, and of that or writes by one copy between processes */
  uint64_t copied_bytes; /* of rendezvous, through the link's buffers */

  uint64_t verbs_packets;   /* send work requests posted, those of the protocol included */
  uint64_t verbs_signalled; /* of those, the ones that asked for a completion */
  uint64_t inline_limit;    /* bytes usable on the queue pair established last; 0 before the first */

  uint64_t sessions;        /* begun with peers */
  uint64_t reconnects;      /* sessions resumed on a new connection */
  uint64_t replayed_frames; /* sent again after a reconnect */
  uint64_t crossed_dials;   /* dials that met the peer's own */
  uint64_t peer_failures;   /* sessions and first contacts that ended in an error */

  /* Shared by the endpoints of a domain. */
  uint64_t cache_hits;
  uint64_t cache_misses;
  uint64_t cache_invalidations; /* registrations dropped because their pages were replaced */
  uint64_t pin_failures;        /* registrations that the kernel or the NIC refused */
  uint64_t service_polls;       /* times that the service thread made progress for the application */

  /* One-sided operations of this endpoint. Each counts once, by the way that its first bytes went. */
  uint64_t rma_direct; /* reads and writes by RDMA, or straight between a TCP socket and the region */
  uint64_t rma_served; /* other reads and writes, which the target's CPU copies */
  uint64_t atomics;

  uint64_t lookups;          /* requests to a peer's region directory */
  uint64_t refreshes;        /* of those, the ones forced by a key that was unknown, did not fit, or was rejected */
  uint64_t dumps;            /* after a second failure, whether or not FI_XFER_DUMP lets them be shown */
  uint64_t dumps_suppressed; /* by the rate limit */

  /* A lane is a further rail to a peer, beside the one that carries its messages. */
  uint64_t lanes_opened; /* by this endpoint */
  uint64_t lane_bytes;   /* that this endpoint read or wrote over them */

  uint64_t packed_frames; /* on verbs, messages and frames of the protocol that were gathered in a burst */

  /* The sums of the same fields of fi_xfer_peer_counts. */
  uint64_t bytes_sent;
  uint64_t bytes_received;
  uint64_t rma_bytes;

  /* The connections that FI_XFER_MAX_CONNECTIONS bounds. Lanes and shared memory do not count. */
  uint64_t connections;      /* now, with those that are being made or closed */
  uint64_t most_connections; /* at any one time */
  uint64_t agreed_closes;    /* after which the session went on. To open one again is no reconnect */

  uint64_t tcp_sends;  /* messages sent by the TCP link */
  uint64_t moves_down; /* sessions that were resumed on TCP after RDMA */
  uint64_t moves_up;   /* and on RDMA after TCP */

  /* GPU memory that this endpoint has moved or offered, by path. What a peer's NIC does to a region is not seen. */
  uint64_t gpu_direct_bytes; /* between the GPU and a peer, by a NIC */
  uint64_t gpu_ipc_bytes;    /* between two GPU buffers on this host, counted by the side that makes the copy */
  uint64_t gpu_staged_bytes; /* between the GPU and host memory */
};

/* One peer's share of the fields with the same names, over all sessions since its address was inserted. */
struct fi_xfer_peer_counts {
  uint64_t inline_sends;
  uint64_t eager_sends;
  uint64_t rendezvous_sends;
  uint64_t bytes_sent; /* the length of those messages */
  uint64_t messages_received;
  uint64_t bytes_received;

  uint64_t rma_direct;
  uint64_t rma_served;
  uint64_t atomics;
  uint64_t rma_bytes; /* that those operations cover at the target */

  uint64_t refreshes;
  uint64_t dumps;
  uint64_t reconnects;
  uint64_t peer_failures;
};

/* What an endpoint has posted to one port of an RDMA device. */
struct fi_xfer_rail_counts {
  char device[64];
  uint64_t port;

  uint64_t connections;  /* established, lanes included */
  uint64_t failures;     /* of those, the ones that were lost to the path or the NIC */
  uint64_t inline_limit; /* as in fi_xfer_counts */

  uint64_t packets;
  uint64_t signalled_packets;
  uint64_t inline_packets;
  uint64_t packet_bytes; /* headers included */

  /* By RDMA: the payload of rendezvous messages that came, and RMA. */
  uint64_t bytes_read;
  uint64_t bytes_written;

  /* Shared by the device's ports, and by the endpoints of a domain. */
  uint64_t cache_hits;
  uint64_t cache_misses;
};

/* The first three calls fill `size` bytes of `counts`; fields that the provider does not know are zero. They return
 * 0 or -FI_E*. Test FI_XFER_HAS before any call but the first.
 */
struct fi_xfer_ops {
  size_t size;
  int (*counts)(struct fid_ep* ep, struct fi_xfer_counts* counts, size_t size);
  /* A connected endpoint ignores `peer`. */
  int (*peer_counts)(struct fid_ep* ep, fi_addr_t peer, struct fi_xfer_peer_counts* counts, size_t size);
  /* Rails are numbered from 0. Past the last, it returns -FI_ENOENT. */
  int (*rail_counts)(struct fid_ep* ep, size_t rail, struct fi_xfer_rail_counts* counts, size_t size);
  /* Lines of text, for people, on what has not completed and on whom it waits: empty if there is nothing. It cuts,
   * terminates and returns the whole length as snprintf does, or returns -FI_E*.
   */
  ssize_t (*pending)(struct fid_ep* ep, char* text, size_t size);
};

#define FI_XFER_HAS(ops, call) ((ops)->size > offsetof(struct fi_xfer_ops, call))

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_XFER_H */
