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
  grow();
}

void PacketPool::grow() {
  Slab slab{Mapping(packet_size_ * packets_per_slab_), nullptr, std::vector<Packet>(packets_per_slab_)};
  slab.region = nic_.pin_buffers(slab.memory.start(), slab.memory.length(), access_);
  Slab& kept = slabs_.emplace_back(std::move(slab));
  for (size_t index = packets_per_slab_; index-- > 0;) {
    kept.packets[index] = {kept.memory.start() + index * packet_size_, kept.region->lkey, this, nullptr};
    give_back(kept.packets[index]);
  }
}

bool PacketPool::try_grow() {
  if (failed_ || slabs_.size() * packets_per_slab_ >= most_packets_) return false;
  try {
    if (!essential_ && !nic_.make_lock_room(packet_size_ * packets_per_slab_))
      throw Error(FI_ENOMEM, describe_lock_limit());
    grow();
    return true;
  } catch (const Error& cause) {
    XFER_FALLBACK(FI_LOG_EP_DATA, "going on with fewer buffers: %s", cause.what());
    failure_ = cause;
    failed_ = true;
    return false;
  }
}

}  // namespace xfer::verbs
