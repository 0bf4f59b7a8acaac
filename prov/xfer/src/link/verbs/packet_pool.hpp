// Pinned buffers of one size, which grow in number with the traffic.
#pragma once

#include <vector>

#include "base/mapping.hpp"
#include "link/verbs/nic.hpp"

namespace xfer::verbs {

class PacketPool;

struct Packet {
  std::byte* bytes;
  uint32_t local_key;
  PacketPool* pool;
  Packet* next_free;
};

class PacketPool {
 public:
  // Throws unless a first slab can be pinned. Only a pool that new peers need is `essential`: it may use up the lock
  // limit.
  PacketPool(VerbsNic& nic, size_t packet_size, size_t packets_per_slab, size_t most_packets, bool essential,
             unsigned access);

  // Null if none is free and no more can be had.
  Packet* take() {
    if (free_ == nullptr && !try_grow()) [[unlikely]]
      return nullptr;
    return std::exchange(free_, free_->next_free);
  }

  void put(Packet& packet) { packet.next_free = std::exchange(free_, &packet); }
  static void give_back(Packet& packet) { packet.pool->put(packet); }

  // After a failure to pin, the pool stays as it is until this is called.
  void allow_growth() { failed_ = false; }

  // Why take() last returned null.
  [[nodiscard]] const Error& failure() const { return failure_; }

 private:
  struct Slab {
    Mapping memory;
    MemoryRegion region;
    std::vector<Packet> packets;
  };

  bool try_grow();
  void grow();

  Packet* free_ = nullptr;
  VerbsNic& nic_;
  size_t packet_size_;
  size_t packets_per_slab_;
  size_t most_packets_;
  bool essential_;
  unsigned access_;
  bool failed_ = false;
  Error failure_;
  std::vector<Slab> slabs_;
};

}  // namespace xfer::verbs
