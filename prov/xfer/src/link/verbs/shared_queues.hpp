// What an endpoint's connections on one NIC share: a completion queue, buffers, and a receive queue if the NIC
// can share one.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include <unordered_map>

#include "base/bytes.hpp"
#include "base/list.hpp"
#include "link/frame.hpp"
#include "link/verbs/async_events.hpp"
#include "link/verbs/packet_pool.hpp"

namespace xfer::verbs {

// A connection, as its queues know it. It is on a list while it has deferred work.
struct QueueMember : ListNode<QueueMember> {};

// A deep send queue holds 10 microseconds of 4 KiB pages at 400 Gb/s. Most are short, since they may be many. Each is
// one less than a power of two.
inline constexpr uint32_t kDeepSendQueue = 127;
inline constexpr uint32_t kShortSendQueue = 31;

enum class Depth : uint8_t { kShort, kDeepIfAmongFirst, kDeep };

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

inline constexpr auto takes_none = [](const auto&...) { return false; };

// The polls are given the class of the members, so that a completion reaches its connection with no virtual call.
class SharedQueues {
 public:
  SharedQueues(VerbsNic& device, bool first, const Settings& settings, Reactor& reactor, AsyncInbox& inbox);

  // Whether the completion queue can take every completion of one more queue pair.
  [[nodiscard]] bool has_room(Depth depth) const { return send_depth(depth) + own_receives_ <= spare_entries_; }
  // For the next queue pair.
  [[nodiscard]] uint32_t send_depth(Depth depth) const;
  void join(uint32_t queue_pair, QueueMember& member, bool is_lane, uint32_t send_depth);
  void leave(uint32_t queue_pair, bool is_lane, uint32_t send_depth, uint32_t backed_packets);

  [[nodiscard]] ibv_cq* queue() const { return queue_.get(); }
  [[nodiscard]] ibv_srq* shared_queue() const { return shared_queue_.get(); }

  // Null if none can be had now.
  Packet* take_packet(size_t size) {
    Packet* packet = size <= kSmallPacket ? small_packets_.take() : nullptr;
    return packet != nullptr ? packet : large_packets_.take();
  }
  [[nodiscard]] bool is_large(const Packet& packet) const { return large_packets_.owns(packet); }

  // For a queue pair with its own receive queue. Throws if there is none.
  Packet& take_receive_packet();

  // Changes the receives that stand behind one busy peer's window. False if they cannot be had.
  bool back_window(uint32_t from, uint32_t to);

  // Has the member called again at the next poll.
  void defer(QueueMember& member) { deferred_.add_once(member); }
  [[nodiscard]] bool has_deferred_work() const { return !deferred_.empty(); }

  // `take` may deal with a frame in place of its connection's owner, and then returns true.
  template <typename Member, typename Take>
  [[gnu::always_inline]] bool poll(Take take) {
    if (has_deferred_work()) [[unlikely]]
      do_deferred_work<Member>();
    ++polls_;
    const int count = poll_queue();
    if (count <= 0) return false;
    handle_completions<Member>(count, take);
    return true;
  }

  template <typename Member>
  void poll_until_empty() {
    // Other peers may keep it from ever being empty, but it cannot hold more than this.
    for (int left = queue()->cqe, count = 0; left > 0 && (count = poll_queue()) > 0; left -= count)
      handle_completions<Member>(count, takes_none);
  }

  [[nodiscard]] uint64_t polls() const { return polls_; }
  [[nodiscard]] bool is_armed() const { return armed_; }
  void arm();
  void on_async_events(Time now);
  void tick(Time now);

  VerbsNic& nic;

 private:
  static constexpr size_t kSmallPacket = 256;
  static constexpr int kPollBatch = 16;
  // Receives are posted again this many at a time.
  static constexpr uint32_t kRefillBatch = 16;

  int poll_queue() { return ibv_poll_cq(queue(), kPollBatch, completions_.data()); }

  template <typename Member, typename Take>
  [[gnu::always_inline]] void handle_completions(int count, Take take) {
    for (const ibv_wc& completion : std::span(completions_.data(), count)) {
      const auto& recent = recent_members_[completion.qp_num % recent_members_.size()];
      auto* member =
          static_cast<Member*>(recent.first == completion.qp_num ? recent.second : find_member(completion.qp_num));
      if ((completion.wr_id & kReceiveBit) == 0) {
        if (member != nullptr) member->on_send_completion(completion);
        continue;
      }
      Packet& packet = packet_of(completion.wr_id);
      if (member != nullptr) member->on_receive(completion, packet, take);
      if (!shared_queue_) continue;
      PacketPool::give_back(packet);
      if (--shared_posted_ + kRefillBatch <= shared_target_) refill();
    }
    // What handlers have sent does not wait for the next poll.
    if (has_deferred_work()) do_deferred_work<Member>();
    ++polls_;
  }

  template <typename Member>
  [[gnu::noinline]] void do_deferred_work() {
    List<QueueMember, QueueMember> due;
    due.append(deferred_);
    while (!due.empty()) static_cast<Member&>(due.pop_front()).do_deferred_work();
  }

  QueueMember* find_member(uint32_t queue_pair);
  [[nodiscard]] size_t first_windows() const { return receivers_ * (kFirstWindow + kCreditPackets); }
  [[nodiscard]] uint32_t shared_demand() const;
  void watch_low_water();
  bool refill();
  void on_channel_readable();

  // The buffers outlive the queues that they are posted to.
  PacketPool small_packets_;
  PacketPool large_packets_;
  PacketPool receive_packets_;
  CompletionChannel channel_;
  ClosedInChild channel_mark_;
  CompletionQueue queue_;
  SharedReceiveQueue shared_queue_;
  std::optional<AsyncMailbox> mailbox_;  // that queue's
  Reactor::Watch watch_;
  List<QueueMember, QueueMember> deferred_;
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
  uint32_t common_packets_;  // shared by the peers in their first window
  uint32_t low_water_ = 0;   // at which the NIC is to raise an event; 0 if it is not
  Time next_halving_{};
  size_t refilled_ = 0;           // receives, in this calm
  bool windows_may_grow_ = true;  // until the next tick, once memory has been short

  size_t receivers_ = 0;  // the members that are not lanes
  size_t spare_entries_ = 0;
  size_t own_receives_ = kOwnReceives;  // of each member
  bool can_be_deep_ = false;
  size_t deep_places_ = 0;  // for members that have not asked
  size_t deep_members_ = 0;
  std::unordered_map<uint32_t, QueueMember*> members_;
  std::array<std::pair<uint32_t, QueueMember*>, 64> recent_members_{};
};

}  // namespace xfer::verbs
