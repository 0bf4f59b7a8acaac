#include "link/verbs/packet_pool.hpp"

#include "base/process_limits.hpp"

namespace xfer::verbs {

PacketPool::PacketPool(VerbsNic& nic, size_t packet_size, size_t packets_per_slab, size_t most_packets, bool essential,
                       unsigned access)
    : nic_(nic),
      packet_size_(packet_size),
      packets_per_slab_(packets_per_slab),
      most_packets_(most_packets),
      essential_(essential),
      access_(access) {
  grow(Mapping(packet_size_ * packets_per_slab_));
}

void PacketPool::grow(Mapping memory) {
  const size_t count = memory.length() / packet_size_;
  MemoryRegion region = nic_.pin_buffers(memory.start(), memory.length(), access_);
  Slab& slab = slabs_.emplace_back(Slab{std::move(memory), std::move(region), std::vector<Packet>(count)});
  packets_ += count;
  for (size_t index = count; index-- > 0;) {
    slab.packets[index] = {slab.memory.start() + index * packet_size_, slab.region->lkey, &free_, nullptr};
    give_back(slab.packets[index]);
  }
}

void PacketPool::retire_newest() {
  retired_.splice(retired_.end(), slabs_, std::prev(slabs_.end()));
  Slab& slab = retired_.back();
  packets_ -= slab.packets.size();
  for (Packet& packet : slab.packets) packet.home = &slab.returned;
  for (Packet* next = std::exchange(free_.first, nullptr); next != nullptr;)
    give_back(*std::exchange(next, next->next_free));
}

void PacketPool::shrink_to(size_t packets) {
  const auto is_spare = [&](const Slab& slab) {
    const size_t rest = packets_ - slab.packets.size();
    return rest >= packets && rest * packet_size_ >= kHugePage;
  };
  while (is_spare(slabs_.back())) retire_newest();
  retired_.remove_if([](const Slab& slab) {
    size_t count = 0;
    for (const Packet* packet = slab.returned.first; packet != nullptr; packet = packet->next_free) ++count;
    return count == slab.packets.size();
  });
}

bool PacketPool::try_grow() {
  if (failed_ || packets_ >= most_packets_) return false;
  try {
    if (packets_ * packet_size_ >= kHugePage && nic_.make_lock_room(kHugePage)) {
      grow(Mapping::huge_page());
      return true;
    }
    if (!essential_ && !nic_.make_lock_room(packet_size_ * packets_per_slab_))
      throw Error(FI_ENOMEM, describe_lock_limit());
    grow(Mapping(packet_size_ * packets_per_slab_));
    return true;
  } catch (const Error& cause) {
    XFER_FALLBACK(FI_LOG_EP_DATA, "going on with fewer buffers: %s", cause.what());
    failure_ = cause;
    failed_ = true;
    return false;
  }
}

}  // namespace xfer::verbs
