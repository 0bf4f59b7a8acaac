#include "link/verbs/shared_queues.hpp"

namespace xfer::verbs {
namespace {

constexpr size_t kPacketsPerSlab = 16;
constexpr size_t kMostLargePackets = 1024;
constexpr size_t kMostDeepQueues = 8;

// Peers that have not outgrown their first window share receives, and so cost no buffers of their own. There are four
// times as many whenever half of them were in use at once, and half as many after a calm in which each has been used.
// Time alone would forget an incast that recurs.
constexpr uint32_t kLeastCommonPackets = 128;
constexpr uint32_t kGrowth = 4;
constexpr Duration kCalm = std::chrono::seconds(10);
// A wide window cannot be taken back from an open connection, so few peers get one.
constexpr uint32_t kMostBackedPackets = 1024;

}  // namespace

SharedQueues::SharedQueues(VerbsNic& device, bool first, const Settings& settings, Reactor& reactor, AsyncInbox& inbox)
    : nic(device),
      small_packets_(nic, kSmallPacket, 256, SIZE_MAX, false, nic.read_target_access()),
      large_packets_(nic, kMaxFrame, kPacketsPerSlab, kMostLargePackets, false, nic.read_target_access()),
      receive_packets_(nic, kMaxFrame, kPacketsPerSlab, SIZE_MAX, true, kLocalWrite),
      channel_(check(ibv_create_comp_channel(nic.context()), "ibv_create_comp_channel")),
      channel_mark_(channel_->fd),
      watch_(reactor, channel_->fd, [this] { on_channel_readable(); }),
      common_packets_(kLeastCommonPackets) {
  set_nonblocking(channel_->fd);
  for (size_t index = 0; index < kRefillBatch; ++index) {
    refill_parts_[index].length = kMaxFrame;
    refill_requests_[index] = {0, index + 1 < kRefillBatch ? &refill_requests_[index + 1] : nullptr,
                               &refill_parts_[index], 1};
  }
  const ibv_device_attr& limits = nic.limits();
  // A small job makes do with a small queue. Further queues on the NIC take the peers that do not fit.
  const int entries = std::min(first ? 4095 : 32767, limits.max_cqe);
  queue_.reset(check(ibv_create_cq(nic.context(), entries, nullptr, channel_.get(), 0), "ibv_create_cq"));
  // iWARP cannot make a sender wait, so there every credit needs a receive of its own.
  if (settings.srq && limits.max_srq > 0 && !nic.is_iwarp()) {
    shared_depth_ = std::min(limits.max_srq_wr, entries / 4);
    ibv_srq_init_attr attributes{.srq_context = nullptr, .attr = {shared_depth_, 1, 0}};
    own_receives_ = 1;  // a lane's
    shared_queue_.reset(check(ibv_create_srq(nic.domain(), &attributes), "ibv_create_srq"));
    mailbox_.emplace(shared_queue(), inbox, 0);
  }
  spare_entries_ = entries - shared_depth_;
  can_be_deep_ = limits.max_qp_wr >= int{kDeepSendQueue} && spare_entries_ >= 2 * kMostDeepQueues * kDeepSendQueue;
  if (first) deep_places_ = kMostDeepQueues;
}

uint32_t SharedQueues::send_depth(Depth depth) const {
  const bool is_deep = depth == Depth::kDeep || (depth == Depth::kDeepIfAmongFirst && deep_members_ < deep_places_);
  return can_be_deep_ && is_deep ? kDeepSendQueue : kShortSendQueue;
}

void SharedQueues::join(uint32_t queue_pair, QueueMember& member, bool is_lane, uint32_t send_depth) {
  members_[queue_pair] = &member;
  spare_entries_ -= send_depth + own_receives_;
  if (send_depth == kDeepSendQueue) ++deep_members_;
  if (is_lane) return;
  ++receivers_;
  if (shared_queue_ && refill()) watch_low_water();
}

void SharedQueues::leave(uint32_t queue_pair, bool is_lane, uint32_t send_depth, uint32_t backed_packets) {
  spare_entries_ += send_depth + own_receives_;
  if (send_depth == kDeepSendQueue) --deep_members_;
  if (!is_lane) --receivers_;
  members_.erase(queue_pair);
  recent_members_[queue_pair % recent_members_.size()] = {};
  backed_packets_ -= backed_packets;
}

QueueMember* SharedQueues::find_member(uint32_t queue_pair) {
  const auto found = members_.find(queue_pair);
  if (found == members_.end()) return nullptr;
  recent_members_[queue_pair % recent_members_.size()] = *found;
  return found->second;
}

Packet& SharedQueues::take_receive_packet() {
  Packet* packet = receive_packets_.take();
  if (packet == nullptr) throw Error(receive_packets_.failure());
  return *packet;
}

uint32_t SharedQueues::shared_demand() const {
  const size_t common = std::min<size_t>(first_windows(), common_packets_);
  return receivers_ == 0 ? 0 : common + backed_packets_ + kRefillBatch;
}

bool SharedQueues::back_window(uint32_t from, uint32_t to) {
  backed_packets_ += to - from;
  if (windows_may_grow_ && backed_packets_ <= kMostBackedPackets && shared_demand() <= shared_depth_) {
    windows_may_grow_ = nic.make_lock_room(size_t{to - from} * kMaxFrame) && refill();
    if (windows_may_grow_) return true;
  }
  backed_packets_ -= to - from;
  return false;
}

// Returns whether the queue is as full as it should be.
bool SharedQueues::refill() {
  const uint32_t demand = std::min(shared_demand(), shared_depth_);
  while (shared_posted_ < demand) {
    // The chain is filled from its end, so that it need not be cut.
    uint32_t first = kRefillBatch;
    for (const uint32_t last = first - std::min(demand - shared_posted_, kRefillBatch); first != last;) {
      Packet* packet = receive_packets_.take();
      if (packet == nullptr) break;
      refill_parts_[--first].addr = reinterpret_cast<uintptr_t>(packet->bytes);
      refill_parts_[first].lkey = packet->local_key;
      refill_requests_[first].wr_id = reinterpret_cast<uintptr_t>(packet) | kReceiveBit;
    }
    const uint32_t count = kRefillBatch - first;
    if (count == 0) break;
    ibv_recv_wr* rejected = &refill_requests_[first];
    if (ibv_post_srq_recv(shared_queue(), rejected, &rejected) == 0) rejected = nullptr;
    shared_posted_ += count;
    refilled_ += count;
    if (rejected == nullptr) continue;
    for (; rejected != nullptr; rejected = rejected->next, --shared_posted_)
      PacketPool::give_back(packet_of(rejected->wr_id));
    break;
  }
  // While buffers are short, each receive is posted again as soon as it completes, and not in batches.
  shared_target_ = shared_posted_ < demand ? shared_posted_ + kRefillBatch : demand;
  return shared_posted_ >= demand;
}

void SharedQueues::arm() {
  if (!armed_) armed_ = ibv_req_notify_cq(queue(), 0) == 0;
}

void SharedQueues::on_channel_readable() {
  ibv_cq* notified = nullptr;
  void* context = nullptr;
  while (ibv_get_cq_event(channel_.get(), &notified, &context) == 0) ibv_ack_cq_events(notified, 1);
  if (errno != EAGAIN && errno != EINTR) watch_.pause();  // the device has been removed
  armed_ = false;
}

// The event comes once for each time that it is asked for.
void SharedQueues::watch_low_water() {
  if (first_windows() <= kLeastCommonPackets) return;
  ibv_srq_attr attributes{0, 0, std::min<uint32_t>(first_windows(), common_packets_) / 2};
  if (std::exchange(low_water_, attributes.srq_limit) != attributes.srq_limit)
    ibv_modify_srq(shared_queue(), &attributes, IBV_SRQ_LIMIT);
}

void SharedQueues::on_async_events(Time now) {
  if (!mailbox_ || !mailbox_->take(AsyncMailbox::kRanLow)) return;
  low_water_ = 0;
  next_halving_ = now + kCalm;
  const auto grown = std::min<size_t>({size_t{common_packets_} * kGrowth, first_windows(), shared_depth_});
  if (grown > common_packets_ && nic.make_lock_room((grown - common_packets_) * kMaxFrame)) {
    common_packets_ = grown;
    if (refill()) watch_low_water();
  }
  refilled_ = 0;
}

void SharedQueues::tick(Time now) {
  windows_may_grow_ = true;
  for (PacketPool* pool : {&small_packets_, &large_packets_, &receive_packets_}) pool->allow_growth();
  nic.collect_cache();
  if (!shared_queue_) return;
  if (now >= next_halving_ && refilled_ >= common_packets_) {
    refilled_ = 0;
    next_halving_ = now + kCalm;
    common_packets_ = std::max(common_packets_ / 2, kLeastCommonPackets);
  }
  // A posted receive cannot be withdrawn, so a surplus goes only as packets use it up.
  receive_packets_.shrink_to(shared_demand() + kRefillBatch);
  if (refill()) watch_low_water();
}

}  // namespace xfer::verbs
