// A caller that speaks rdma_cm and verbs itself, and breaks docs/wire-format.md.
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <cstring>
#include <vector>

#include "fixture/log.hpp"

namespace scenarios {
namespace {

using Packet = std::vector<uint8_t>;

template <typename Type, auto Destroy>
using Owned = std::unique_ptr<Type, decltype([](Type* object) { Destroy(object); })>;

class RawCaller {
 public:
  explicit RawCaller(Address victim) {
    rdma_cm_id* id = nullptr;
    CHECK_OK(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP));
    id_.reset(id);
    CHECK_OK(rdma_resolve_addr(id, nullptr, &victim.any, patience_ms()));
    CHECK_EQ(next_event(), RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK_OK(rdma_resolve_route(id, patience_ms()));
    CHECK_EQ(next_event(), RDMA_CM_EVENT_ROUTE_RESOLVED);
    domain_.reset(ibv_alloc_pd(id->verbs));
    queue_.reset(ibv_create_cq(id->verbs, 2, nullptr, nullptr, 0));
    registration_.reset(ibv_reg_mr(domain_.get(), buffer_.data(), buffer_.size(), IBV_ACCESS_LOCAL_WRITE));
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = queue_.get();
    attributes.cap = {1, 1, 1, 1, 0};
    attributes.qp_type = IBV_QPT_RC;
    CHECK_OK(rdma_create_qp(id, domain_.get(), &attributes));
    queue_pair_.reset(id);
    ibv_sge place{reinterpret_cast<uintptr_t>(buffer_.data()), 1, registration_->lkey};
    ibv_recv_wr receive{0, nullptr, &place, 1};  // the strict layer insists on one
    ibv_recv_wr* refused = nullptr;
    CHECK_OK(ibv_post_recv(id->qp, &receive, &refused));
  }

  // Returns whether it was accepted.
  bool connect(const Packet& private_data) {
    rdma_conn_param request{};
    request.private_data = private_data.data();
    request.private_data_len = static_cast<uint8_t>(private_data.size());
    request.retry_count = request.rnr_retry_count = 6;
    CHECK_OK(rdma_connect(id_.get(), &request));
    const rdma_cm_event_type answer = next_event();
    CHECK(answer == RDMA_CM_EVENT_ESTABLISHED || answer == RDMA_CM_EVENT_REJECTED);
    return answer == RDMA_CM_EVENT_ESTABLISHED;
  }

  void send_and_be_dropped(const Packet& packet) {
    std::copy(packet.begin(), packet.end(), buffer_.begin());
    ibv_sge part{reinterpret_cast<uintptr_t>(buffer_.data()), static_cast<uint32_t>(packet.size()),
                 registration_->lkey};
    ibv_send_wr request{};
    request.sg_list = &part;
    request.num_sge = packet.empty() ? 0 : 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    CHECK_OK(ibv_post_send(id_->qp, &request, &refused));
    ibv_wc completion{};
    POLL_UNTIL(ibv_poll_cq(queue_.get(), 1, &completion) == 1);
    await_drop();
  }

  void await_drop() {
    // It is a rejection if the packet has overtaken the end of rdma_cm's handshake.
    const rdma_cm_event_type end = next_event();
    CHECK(end == RDMA_CM_EVENT_DISCONNECTED || end == RDMA_CM_EVENT_REJECTED);
    rdma_disconnect(id_.get());
  }

 private:
  rdma_cm_event_type next_event() {
    pollfd readable = {channel_->fd, POLLIN, 0};
    POLL_UNTIL(poll(&readable, 1, 0) == 1);
    rdma_cm_event* event = nullptr;
    CHECK_OK(rdma_get_cm_event(channel_.get(), &event));
    const rdma_cm_event_type type = event->event;
    rdma_ack_cm_event(event);
    return type;
  }

  std::array<uint8_t, 256> buffer_{};
  Owned<rdma_event_channel, rdma_destroy_event_channel> channel_{rdma_create_event_channel()};
  Owned<rdma_cm_id, rdma_destroy_id> id_;
  Owned<ibv_pd, ibv_dealloc_pd> domain_;
  Owned<ibv_cq, ibv_destroy_cq> queue_;
  Owned<ibv_mr, ibv_dereg_mr> registration_;
  Owned<rdma_cm_id, rdma_destroy_qp> queue_pair_;
};

constexpr size_t kPrivateDataSize = 40;
constexpr size_t kLaneOffset = 26;
constexpr size_t kDigestOffset = 28;

Packet noise(Random& random, size_t size) {
  Packet bytes(size);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.below(256));
  return bytes;
}

// Noise in every field that cannot give it away.
Packet plausible_private_data(Random& random) {
  Packet bytes = noise(random, kPrivateDataSize);
  std::memcpy(bytes.data(), "XFER\1", 6);
  bytes[kLaneOffset] = 0;
  std::memset(&bytes[kDigestOffset], 0, 4);
  return bytes;
}

Packet frame(size_t size, uint8_t claimed_size, uint8_t type) {
  Packet bytes(size);
  bytes[4] = claimed_size;
  bytes[6] = type;
  return bytes;
}

void check_unharmed(Pair& pair) {
  for (const size_t size : kTierSizes) pair.transfer(size);
  CHECK_EQ(pair.b.counts().sessions, 1);
  CHECK_EQ(pair.b.counts().reconnects + pair.b.counts().peer_failures, 0);
}

SCENARIO(nic_a_malformed_request_is_rejected_and_harms_no_other, kVerbsOnly) {
  const Warnings warnings;
  Pair pair;
  pair.round_trip();
  Random random(1);
  for (const size_t size : {0, 5, 40, 56}) CHECK(!RawCaller(pair.b.name()).connect(noise(random, size)));
  CHECK_EQ(occurrences(warnings.text(), "it is not an xfer endpoint"), 4);
  // A lane of no connection, and a request for another endpoint.
  for (const size_t offset : {kLaneOffset, kDigestOffset}) {
    Packet request = plausible_private_data(random);
    request[offset] = 2;
    CHECK(!RawCaller(pair.b.name()).connect(request));
  }
  check_unharmed(pair);
}

SCENARIO(a_caller_that_never_greets_is_dropped, kVerbsOnly) {
  const Warnings warnings;
  set("PEER_DEADLINE", "3s");
  Pair pair;
  pair.round_trip();
  Random random(3);
  RawCaller caller(pair.b.name());
  CHECK(caller.connect(plausible_private_data(random)));
  caller.await_drop();
  check_says(warnings.text(), "did not greet");
  check_unharmed(pair);
}

SCENARIO(nic_a_malformed_packet_ends_its_connection_and_harms_no_other, kVerbsOnly) {
  const Warnings warnings;
  Pair pair;
  pair.round_trip();
  Random random(2);
  std::vector<Packet> packets{{}, Packet(7), frame(8, 0, 1), frame(16, 24, 1), frame(16, 16, 255), frame(24, 16, 1)};
  for (const size_t size : {9, 200}) packets.push_back(noise(random, size));
  size_t count = 0;
  for (const Packet& packet : packets) {
    const Note note("packet", count++);
    RawCaller caller(pair.b.name());
    CHECK(caller.connect(plausible_private_data(random)));
    caller.send_and_be_dropped(packet);
    POLL_UNTIL(occurrences(warnings.text(), "it broke the protocol: ") >= count);
  }
  CHECK_EQ(occurrences(warnings.text(), "it broke the protocol: "), count);
  check_unharmed(pair);
}

}  // namespace
}  // namespace scenarios
