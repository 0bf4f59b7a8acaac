// The rules of real NICs that the layer checks, and those that it cannot.
//
// Soft-RoCE is also made less lenient:
//   - queues, SGE lists and inline space are exactly as large as asked, and a NIC's limits refuse creation;
//   - a slot is free only once a completion at or after it has been polled;
//   - a chain stops at its first bad request, with those before it posted;
//   - completions carry poison in every field that is undefined, and no GRH flag;
//   - the completions of a destroyed queue pair vanish;
//   - a failed queue pair on a shared receive queue raises LAST_WQE_REACHED, on any kernel;
//   - RLIMIT_MEMLOCK binds root too;
//   - with STRICT_VERBS_KEYS, the rkey just freed is the next one given out.
//
// The calls do not show these, so nothing checks them:
//   - waiting on an unsignalled tail, and how a failed chain is rolled back;
//   - sleeping in poll or epoll without a last look at an armed completion queue;
//   - reading memory to learn of arrival, relaxed ordering (hold_back_write can inject it), order between queue pairs,
//     and taking a send's completion for visibility at the peer;
//   - atomics that reach one location by two paths, and the byte order of their results;
//   - receiver-not-ready retries that succeed in the end (the device's counters show them);
//   - a deadline for connecting, probes of idle peers, the choice of GID, and all that is special to iWARP;
//   - the response to a bad rkey, to each asynchronous event (most can be injected) and to device removal;
//   - ibv_fork_init, which current kernels do not need.
// Only RC queue pairs made by ibv_create_qp or rdma_create_qp are watched. Nothing is checked at exit.
#pragma once

namespace strict::rule {

// Posting.
constexpr const char* inline_size = "inline-size";            // no more inline bytes than were granted
constexpr const char* inline_opcode = "inline-opcode";        // only sends and writes are inline
constexpr const char* send_queue_full = "send-queue-full";    // no more unretired requests than slots
constexpr const char* recv_queue_full = "recv-queue-full";    // likewise for receives, shared or not
constexpr const char* unsignalled_full = "unsignalled-full";  // a full send queue holds a signalled request
constexpr const char* post_state = "post-state";              // no send before the queue pair is ready
constexpr const char* empty_sge = "empty-sge";                // no SGE of length zero
constexpr const char* sge_count = "sge-count";                // no more SGEs than the queue has
constexpr const char* read_sge_count = "read-sge-count";      // reads have a limit of their own
constexpr const char* message_size = "message-size";          // at most the port's max_msg_sz
constexpr const char* atomic = "atomic";                      // on a NIC that has them: one aligned 8-byte word
constexpr const char* fence = "fence";                        // what overlaps an unfinished read is fenced

// Memory.
constexpr const char* local_key = "local-key";            // an lkey is live, of this domain, and covers the access
constexpr const char* buffer_changed = "buffer-changed";  // a source is constant until retired (its ends are sampled)
constexpr const char* buffer_deregistered = "buffer-deregistered";  // and every buffer stays registered that long
constexpr const char* access_flags = "access-flags";                // remote write or atomic access needs local write
constexpr const char* region_address = "region-address";            // an iova has the low 31 bits of the real address
constexpr const char* forked_child = "forked-child";                // a child leaves its parent's objects alone

// GPU memory.
constexpr const char* dmabuf_address = "dmabuf-address";  // an iova has the offset's place within a page
constexpr const char* gpu_inline = "gpu-inline";          // the CPU cannot copy it into a request
constexpr const char* gpu_scatter = "gpu-scatter";        // nor out of a completion, where reads of up to 64 bytes come

// Completions and events.
constexpr const char* cq_overrun = "cq-overrun";          // a queue has room for all requests that could complete on it
constexpr const char* srq_drain = "srq-drain";            // error, last-WQE event, drain, destroy: if the SRQ lives on
constexpr const char* poll_after_arm = "poll-after-arm";  // poll between arming and a blocking ibv_get_cq_event
constexpr const char* event_ack = "event-ack";            // each event is acknowledged once, before its object goes

// Connections.
constexpr const char* read_depth = "read-depth";                  // within the NIC's and the peer's; not 0 for a read
constexpr const char* private_data = "private-data";              // 56 bytes to connect, 196 to accept, 148 to reject
constexpr const char* receives_first = "receives-first";          // receives are posted before connect or accept
constexpr const char* notify = "notify";                          // an early COMM_EST is passed to rdma_notify
constexpr const char* rnr_timer = "rnr-timer";                    // a busy connection does not keep rdma_cm's 655 ms
constexpr const char* receiver_not_ready = "receiver-not-ready";  // no send runs out of retries for want of a receive
constexpr const char* late_option = "late-option";                // TOS and timeout are set before resolving the route
constexpr const char* id_before_qp = "id-before-qp";              // a queue pair is destroyed before its id

// Not a rule: the layer could not do what it was asked, so the test proves less than it seems to.
constexpr const char* layer = "layer";

}  // namespace strict::rule
