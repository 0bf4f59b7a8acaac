// What an endpoint's connections on one device share: a completion queue, buffers, and a receive queue if the card
// can share one.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include <unordered_map>

#include "base/bytes.hpp"
#include "base/list.hpp"
#include "link/verbs/packet_pool.hpp"

namespace xfer::verbs {

class VerbsConnection;
struct HasChores;

inline constexpr uint32_t kSendQueueDepth = 31;

// A peer may have a window of packets on their way, and besides them a few that only return credits.
inline constexpr uint32_t kCreditPackets = 4;
inline constexpr uint32_t kFirstWindow = 8;
inline constexpr uint32_t kLargestWindow = 64;
// Without a shared receive queue, the window is fixed.
inline constexpr uint32_t kOwnWindow = 11;
inline constexpr uint32_t kOwnReceives = kOwnWindow + kCreditPackets;

// A send's wr_id is its position in its queue, times two. A receive's is its packet, plus this.
inline constexpr uint64_t kReceiveBit = 1;

inline Packet& packet_of(uint64_t receive_id) {
  return *reinterpret_cast<Packet*>(pointer_at(receive_id - kReceiveBit));
}

class Rail final : public Polled {
 public:
  Rail(Device& card, bool first, const Settings& settings, Reactor& reactor);

  // Whether the completion queue can take every completion of one more queue pair.
  [[nodiscard]] bool has_room() const { return (members_.size() + 1) * entries_per_member_ <= member_entries_; }
  void join(uint32_t queue_pair, VerbsConnection& connection);
  void leave(uint32_t queue_pair, const VerbsConnection& connection, uint32_t backed_packets);

  [[nodiscard]] ibv_cq* queue() const { return queue_.get(); }
  [[nodiscard]] ibv_srq* shared_queue() const { return shared_queue_.get(); }

  // Null if none can be had now.
  Packet* take_packet(size_t size) {
    Packet* packet = size <= kSmallPacket ? small_packets_.take() : nullptr;
    return packet != nullptr ? packet : large_packets_.take();
  }
  Packet* take_spare_small_packet() { return small_packets_.take_spare(); }
  [[nodiscard]] bool is_large(const Packet& packet) const { return packet.pool == &large_packets_; }

  // For a queue pair with its own receive queue. Throws if there is none.
  Packet& take_receive_packet();

  // Changes the receives that stand behind one busy peer's window. False if they cannot be had.
  bool back_window(uint32_t from, uint32_t to);

  bool poll() override;
  [[nodiscard]] uint64_t polls() const { return polls_; }
  [[nodiscard]] bool is_armed() const { return armed_; }
  void poll_until_empty();
  void arm();
  void tick();

  Device& device;
  List<VerbsConnection, HasChores> chores;  // those with something to try again at the next poll

 private:
  static constexpr size_t kSmallPacket = 256;
  static constexpr int kPollBatch = 16;
  // Receives are posted again this many at a time.
  static constexpr uint32_t kRefillBatch = 16;

  int poll_queue() { return ibv_poll_cq(queue(), kPollBatch, completions_.data()); }
  void handle_completions(int count);
  void do_chores();
  VerbsConnection* member(uint32_t queue_pair);
  VerbsConnection* find_member(uint32_t queue_pair);
  [[nodiscard]] uint32_t shared_demand() const;
  bool refill();
  void on_channel_readable();

  // The buffers outlive the queues that they are posted to.
  PacketPool small_packets_;
  PacketPool large_packets_;
  PacketPool receive_packets_;
  CompletionChannel channel_;
  ClosedInChild channel_mark_;
  CardQueue queue_;
  SharedReceiveQueue shared_queue_;
  Reactor::Watch watch_;
  bool armed_ = false;
  uint64_t polls_ = 0;
  std::array<ibv_wc, kPollBatch> completions_;

  // A chain of requests, for refilling.
  std::array<ibv_sge, kRefillBatch> refill_parts_;
  std::array<ibv_recv_wr, kRefillBatch> refill_requests_;

  uint32_t shared_depth_ = 0;
  uint32_t shared_posted_ = 0;
  uint32_t shared_target_ = 0;
  uint32_t backed_packets_ = 0;
  bool windows_may_grow_ = true;  // until the next tick, once memory has been short

  size_t receivers_ = 0;  // the members that are not lanes
  size_t member_entries_ = 0;
  size_t entries_per_member_ = kSendQueueDepth;
  std::unordered_map<uint32_t, VerbsConnection*> members_;
  std::array<std::pair<uint32_t, VerbsConnection*>, 64> recent_members_{};
};

}  // namespace xfer::verbs
