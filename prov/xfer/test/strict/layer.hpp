// What the parts of the layer offer each other.
#pragma once

#include <span>

#include "strict/state.hpp"

namespace strict {

// memory.cpp
Pieces locate(State& state, ibv_pd* pd, std::span<const ibv_sge> list, bool written);
// Whether the SGE starts in GPU memory that is registered under its own address.
bool is_on_gpu(const State& state, const ibv_sge& sge);
// Empty if the memory cannot be read.
std::optional<size_t> digest(const Pieces& pieces);

// post.cpp
int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad);
int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad);
int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad);
// Gives the requests behind an injected fault to the failed queue pair, which flushes them.
void flush_held(State& state, QueuePair& pair);

// completions.cpp
int poll_cq(ibv_cq* cq, int count, ibv_wc* completions);
int req_notify_cq(ibv_cq* cq, int solicited_only);
void check_room(State& state, CompletionQueue& queue);

// queue_pairs.cpp
void note_failure(State& state, QueuePair& pair);
void force_failure(State& state, QueuePair& pair);
// Called when a shared receive queue turns out to be still in use.
void check_drained(State& state, SharedQueue& queue);

// events.cpp
bool raise_event(State& state, ibv_context* context, const ibv_async_event& event);
int raise_everywhere(State& state, strict_verbs_event event);
// Drops the injected events that nobody has taken yet, of an object or a context that is going.
void cancel_events(Locked& state, const void* object);
// Whether the object's events are acknowledged. Gives other threads time, and reports if not.
bool acknowledged(Locked& state, const void* object, const char* call);

template <typename Request>
std::span<const ibv_sge> sges(const Request& request) {
  return {request.sg_list, static_cast<size_t>(std::max(request.num_sge, 0))};
}

}  // namespace strict
