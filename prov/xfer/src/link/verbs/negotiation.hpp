// What two ends settle through rdma_cm, and the queue pair that they settle it for.
#pragma once

#include <optional>

#include "base/name.hpp"
#include "base/settings.hpp"
#include "link/verbs/shared_queues.hpp"

namespace xfer::verbs {

// rdma_cm's private data, in a request, an accept or a reject.
struct PrivateData {
  enum Flag : uint8_t {
    kCanWait = 1,      // in a request: the dialler comes back if it is told that there is no room
    kWantsDepth = 2,   // in a request: both send queues are to be deep
    kHasFlushWord = 4  // there are 8 bytes at the flush address, and not one
  };

  uint32_t magic;
  uint16_t version;
  uint16_t credits;
  uint64_t flush_address;
  uint32_t flush_key;
  uint32_t largest_transfer;
  uint8_t nic;
  uint8_t most_rails;
  uint8_t is_lane;
  uint8_t lacks;     // in a reject: EAGAIN for room; or ENOMEM or EMFILE, and then `token` is its limit
  uint32_t expects;  // a digest of the acceptor's name, where the dialler is not sure whose address it has; or 0
  uint64_t token;    // the sender's number for the connection. In a request for a lane: the acceptor's for its primary
  uint64_t flags;
};
static_assert(sizeof(PrivateData) == 48);

// Never 0.
uint32_t digest_of(const Name& name);

// What a side says of the connection's purpose.
struct Purpose {
  bool is_lane;
  uint32_t expects;
  uint64_t token;
  Depth depth;
};

// A private copy of an event, which has been acknowledged.
struct CmEvent {
  rdma_cm_id* id;
  rdma_cm_event_type type;
  int status;
  PrivateData peer;  // zero if it sent none
  uint8_t initiator_depth;
  uint8_t responder_resources;
};

std::optional<CmEvent> next_cm_event(rdma_event_channel* channel);

struct PathOptions {
  const Settings& settings;
  std::optional<uint8_t> tos;
};

// Before the route is resolved, or before listening.
void set_path_options(rdma_cm_id* id, const PathOptions& options);

// Proof that a queue pair is established, and the only way to learn what it grants.
class Established {
 public:
  [[nodiscard]] ibv_qp* queue_pair() const { return queue_pair_; }
  [[nodiscard]] uint32_t inline_limit() const { return inline_limit_; }
  [[nodiscard]] uint32_t send_depth() const { return send_depth_; }
  [[nodiscard]] const PrivateData& peer() const { return peer_; }

 private:
  friend class Negotiation;
  Established(ibv_qp* queue_pair, uint32_t inline_limit, uint32_t send_depth, const PrivateData& peer)
      : queue_pair_(queue_pair), inline_limit_(inline_limit), send_depth_(send_depth), peer_(peer) {}

  ibv_qp* queue_pair_;
  uint32_t inline_limit_;
  uint32_t send_depth_;
  PrivateData peer_;
};

// A queue pair on its way to being established. librdmacm does not know of it, since it is on another context than
// the id's, so its states are changed here. Every call throws an Error on failure.
class Negotiation {
 public:
  Negotiation(rdma_cm_id* id, SharedQueues& queues, const PathOptions& options, const Purpose& purpose);

  [[nodiscard]] ibv_qp* queue_pair() const { return queue_pair_.get(); }
  [[nodiscard]] uint32_t send_depth() const { return send_depth_; }
  [[nodiscard]] const PrivateData& ours() const { return ours_; }
  [[nodiscard]] const PrivateData& theirs() const { return theirs_; }

  void connect();
  void accept(const CmEvent& request);

  // For a dialler, with the acceptor's answer.
  Established establish(const CmEvent& answer);
  // For an acceptor.
  [[nodiscard]] Established establish() const { return {queue_pair(), inline_limit_, send_depth_, theirs_}; }

 private:
  [[nodiscard]] rdma_conn_param parameters() const;
  [[nodiscard]] rdma_conn_param parameters_within(const CmEvent& theirs) const;
  void make_queue_pair(uint32_t own_receives);
  void move_to(ibv_qp_state state, const rdma_conn_param& parameters);
  void make_ready(const rdma_conn_param& parameters);

  rdma_cm_id* id_;
  SharedQueues& queues_;
  const PathOptions& options_;
  QueuePair queue_pair_;
  uint32_t inline_limit_ = 0;
  uint32_t send_depth_;
  PrivateData ours_{};
  PrivateData theirs_{};
};

// Answers with our version, so that the dialler can tell a refusal from a port that nobody has.
void reject(rdma_cm_id* id, const Error& cause);
// The same for a dialler that can wait, and is to come back later.
void turn_away(rdma_cm_id* id);
// What a reject says that its sender lacks, if anything.
std::optional<Error> lack_of(const PrivateData& rejection);

}  // namespace xfer::verbs
