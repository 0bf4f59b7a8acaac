/* Control of libstrict-verbs.so, a preloaded layer for tests that holds a program to the rules of real RDMA NICs.
 * rules.hpp lists the rules. A violation is one line, "strict-verbs: RULE: what happened", and never an abort.
 *
 *   STRICT_VERBS_MODEL    mlx5 (the default), irdma or bnxt_re
 *   STRICT_VERBS_INLINE  the most inline bytes that a queue pair is granted
 *   STRICT_VERBS_REPORT  a file to which violations are appended, as well as to stderr
 *   STRICT_VERBS_KEYS    a scratch file, which turns on the recycling of rkeys. Every process of the test must map the
 *                        same one, so this is for tests on one host.
 *   STRICT_VERBS_SPEEDS  as set_speed: "rxe0:25,rxe1:100"
 *   STRICT_VERBS_FAIL    as fail_call, for ever: "rxe0:ibv_create_qp:EOPNOTSUPP,rxe1:ibv_reg_mr:EIO"
 *   STRICT_VERBS_RELAXED 1 for require_relaxed_ordering
 *   STRICT_VERBS_GPU     dmabuf or peermem, as reach_gpus
 *   STRICT_VERBS_WAIVE   the name of a rule that is not checked
 *
 * Every call acts on the calling process alone, and may come from any thread. */
#ifndef STRICT_VERBS_H
#define STRICT_VERBS_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Counts of requests that the device accepted. A request is one work request, whether or not it was in a chain. */
struct strict_verbs_stats {
  uint64_t sends;                 /* IBV_WR_SEND and its variants */
  uint64_t inline_sends;          /* of the sends */
  uint64_t missed_inline;         /* sends of 1 byte or more that fitted the granted inline size, and were not inline */
  uint64_t largest_inline;        /* bytes in the largest inline send */
  uint64_t reads;                 /* RDMA reads */
  uint64_t writes;                /* RDMA writes, the empty ones included */
  uint64_t empty_writes;          /* of the writes */
  uint64_t signalled;             /* requests of every kind on send queues */
  uint64_t doorbells;             /* calls of ibv_post_send */
  uint64_t receives;              /* posted to queue pairs and to shared receive queues */
  uint64_t registrations;         /* that succeeded */
  uint64_t queue_pairs;           /* created */
  uint64_t notifies;              /* calls of rdma_notify with IBV_EVENT_COMM_EST */
  uint64_t injected;              /* faults that have struck */
  uint64_t relaxed_registrations; /* of the registrations, those with IBV_ACCESS_RELAXED_ORDERING */
  uint64_t largest_registration;  /* in bytes */
  uint64_t polls;                 /* calls of ibv_poll_cq */
  uint64_t most_queue_pairs_live; /* at one time; reset_stats sets it to those that are live */
  uint64_t registrations_live;    /* this field and those below survive reset_stats */
  uint64_t queue_pairs_live;
  uint64_t shared_queues_live;
  uint64_t completion_queues_live;
  uint64_t shared_receives_live; /* posted to shared receive queues, and not yet polled */
  uint64_t pinned_bytes;         /* by live registrations, each in whole pages */
  uint64_t granted_inline;       /* to the newest queue pair */
};

/* What was set for a connection; -1 where nothing was. An accepted id inherits the options of its listener, and the
 * retry count of the request. */
struct strict_verbs_connection {
  int tos;
  int ack_timeout;
  int retry_count;
  int rnr_retry_count;
  int rnr_timer;
  /* What rdma_cm then gave the queue pair. On the accepting side the kernel ignores the listener's options: the TOS
   * is the dialler's, and the timeout derives from the dialler's unless it is set on the accepted id itself. */
  int applied_tos;
  int applied_ack_timeout;
};

enum strict_verbs_side { STRICT_VERBS_DIALLING, STRICT_VERBS_ACCEPTING };
enum strict_verbs_resolution { STRICT_VERBS_ADDRESS, STRICT_VERBS_ROUTE };

enum strict_verbs_event {
  STRICT_VERBS_QP_FATAL, /* the first three go to every connected queue pair, which also fails */
  STRICT_VERBS_QP_ACCESS_ERR,
  STRICT_VERBS_QP_REQ_ERR,
  STRICT_VERBS_COMM_EST,     /* to every queue pair that has been accepted; rdma_notify must follow */
  STRICT_VERBS_CQ_ERR,       /* to every completion queue; the event alone */
  STRICT_VERBS_SRQ_ERR,      /* to every shared receive queue; the event alone */
  STRICT_VERBS_DEVICE_FATAL, /* to every open device, whose queue pairs all fail */
  STRICT_VERBS_PORT_ERR,     /* the last three go to port 1 of every open device; the event alone */
  STRICT_VERBS_PORT_ACTIVE,
  STRICT_VERBS_GID_CHANGE
};

enum strict_verbs_gpu { STRICT_VERBS_NO_GPU, STRICT_VERBS_DMABUF, STRICT_VERBS_PEERMEM };

#define STRICT_VERBS_FOREVER UINT64_MAX

struct strict_verbs {
  /* For queries and objects from now on. Returns 0, or -1 for an unknown name.
   *   mlx5     inline up to 512 B, 30 SGEs in a read
   *   irdma    inline up to 48 B, 1 SGE in a read, no shared receive queue, no atomics
   *   bnxt_re  inline up to 96 B, 6 SGEs
   * Each refuses to create a queue pair that asks for more inline bytes than that. */
  int (*set_model)(const char* name);
  /* New queue pairs are granted the smaller of `bytes` and what they asked for. Negative: no clamp. */
  void (*clamp_inline)(int bytes);

  /* Violations of the named rule since the last reset; of all rules if NULL. */
  uint64_t (*violations)(const char* rule);
  /* Copies the newest violation's line, or "" if there has been none since the last reset. */
  void (*last_violation)(char* line, size_t size);
  void (*reset_violations)(void);
  /* While non-zero, violations are counted but not written anywhere: for tests that break rules on purpose. */
  void (*mute)(int muted);

  void (*stats)(struct strict_verbs_stats* stats);
  void (*reset_stats)(void);
  /* The newest connection that this process dialled or accepted, even if since closed. Returns 0, or -1 if none. */
  int (*connection)(enum strict_verbs_side side, struct strict_verbs_connection* connection);

  /* Lets `sends` more sends through, on whichever queue pairs. The next is not sent: it completes with
   * IBV_WC_RETRY_EXC_ERR, and its queue pair fails. Strikes once. */
  void (*fail_queue_pair_after)(uint64_t sends);
  /* The same, but that send does arrive. Nothing posted after it does. */
  void (*lose_ack_after)(uint64_t sends);
  /* The next `count` resolutions end in RDMA_CM_EVENT_ADDR_ERROR or RDMA_CM_EVENT_ROUTE_ERROR. */
  void (*fail_resolutions)(enum strict_verbs_resolution step, uint64_t count);
  /* The next `count` registrations of more than `above` bytes fail with ENOMEM. */
  void (*fail_registrations)(size_t above, uint64_t count);
  /* Makes async_fd readable and the event available. Returns the number of events raised. */
  int (*raise_event)(enum strict_verbs_event event);
  /* Withdraws the faults that have not struck yet, and ends slow registrations, even one that is under way. */
  void (*clear_faults)(void);

  /* As STRICT_VERBS_KEYS, for registrations from now on; NULL stops it. Returns 0, or -1 if the file is unusable. */
  int (*recycle_keys)(const char* path);

  /* From now on ibv_is_fork_initialized answers as on a kernel that does not copy pinned pages for a child. Call
   * ibv_fork_init too, for libibverbs to keep such pages from children. */
  void (*deny_copy_on_fork)(void);

  /* Until the next set_model, a registration without IBV_ACCESS_RELAXED_ORDERING fails with EOPNOTSUPP, as on new mlx5
   * firmware. */
  void (*require_relaxed_ordering)(void);
  /* The next RDMA write that is not empty completes as usual, but its bytes reach the peer only just before the next
   * send or RDMA read on its queue pair. Later writes pass it. Strikes once, and spares a fenced write. Its rkey is
   * checked only when the bytes arrive, and they are lost if the queue pair fails first. */
  void (*hold_back_write)(void);
  /* Each registration of more than `above` bytes takes so much longer, and stops no other thread. It counts as injected
   * when it begins. */
  void (*slow_registrations)(size_t above, unsigned milliseconds);

  /* The device's ports report 10, 25, 40, 50, 56, 100, 200 or 400 Gb/s, or with 0 their own speed. Returns 0, or -1 for
   * another number. */
  int (*set_speed)(const char* device, unsigned gigabits);
  /* The next `count` such calls on the device fail with the errno `error`, librdmacm's too. This replaces the device's
   * earlier fault. The calls are ibv_open_device, ibv_alloc_pd, ibv_reg_mr (in all its forms), ibv_create_comp_channel,
   * ibv_create_cq and ibv_create_qp. Returns 0, or -1 for another name. */
  int (*fail_call)(const char* device, const char* call, int error, uint64_t count);
  /* From now on devices report that a completion queue holds at most so many entries. */
  void (*clamp_completion_queues)(int entries);
  /* How memory of the stand-in CUDA driver may be registered from now on. Soft-RoCE itself has neither way. */
  void (*reach_gpus)(enum strict_verbs_gpu way);
};

/* NULL unless the layer is preloaded. */
static inline const struct strict_verbs* strict_verbs_find(void) {
  return (const struct strict_verbs*)dlsym(RTLD_DEFAULT, "strict_verbs_control");
}

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
