/* xfer's extension to libfabric: operation counts of an endpoint.
 *
 *   struct fi_xfer_ops *ops;
 *   struct fi_xfer_counts counts;
 *   if (!fi_open_ops(&ep->fid, FI_XFER_OPS, 0, (void **)&ops, NULL)) ops->counts(ep, &counts, sizeof counts);
 *
 * Structures grow only at their end, so a program keeps working with older and newer providers.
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

/* Totals since the endpoint was enabled, unless a field says otherwise. */
struct fi_xfer_counts {
  /* Messages sent, by link. */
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
  uint64_t direct_bytes; /* of rendezvous by RDMA read, and of rendezvous or writes by one copy between processes */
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
  uint64_t pin_failures;        /* registrations that the kernel or the card refused */
  uint64_t service_polls;       /* times that the service thread made progress for the application */

  /* One-sided operations of this endpoint. Each counts once, by the way that its first bytes went. */
  uint64_t rma_direct; /* reads and writes by RDMA, without the target's CPU */
  uint64_t rma_served; /* reads and writes by the target's CPU */
  uint64_t atomics;

  uint64_t lookups;          /* requests to a peer's region directory */
  uint64_t refreshes;        /* of those, the ones forced by a key that was unknown, did not fit, or was rejected */
  uint64_t dumps;            /* after a second failure, whether or not FI_XFER_DUMP lets them be shown */
  uint64_t dumps_suppressed; /* by the rate limit */

  /* A lane is a further rail to a peer, beside the one that carries its messages. */
  uint64_t lanes_opened; /* by this endpoint */
  uint64_t lane_bytes;   /* that this endpoint read or wrote over them */

  uint64_t packed_frames; /* on verbs, messages and frames of the protocol that were gathered in a burst */
};

struct fi_xfer_ops {
  size_t size;
  /* Fills `size` bytes of `counts`; fields that the provider does not know are zero. Returns 0 or -FI_E*. */
  int (*counts)(struct fid_ep* ep, struct fi_xfer_counts* counts, size_t size);
};

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_XFER_H */
