// Pinned buffers of one size, which grow in number with the traffic.
#pragma once

#include <list>
#include <vector>

#include "base/mapping.hpp"
#include "link/verbs/nic.hpp"

namespace xfer::verbs {

struct Packet;

struct FreePackets {
  Packet* first = nullptr;
};

struct Packet {
  std::byte* bytes;
  uint32_t local_key;
  FreePackets* home;  // where it is given back
  Packet* next_free;
};

// It grows by small slabs up to the size of a huge page, and from there by huge pages.
class PacketPool {
 public:
  // Throws unless a first slab can be pinned. Only a pool that new peers need is `essential`: it may use up the lock
  // limit.
  PacketPool(VerbsNic& nic, size_t packet_size, size_t packets_per_slab, size_t most_packets, bool essential,
             unsigned access);

  // Null if none is free and no more can be had.
  Packet* take() {
    if (free_.first == nullptr && !try_grow()) [[unlikely]]
      return nullptr;
    return std::exchange(free_.first, free_.first->next_free);
  }

  static void give_back(Packet& packet) { packet.next_free = std::exchange(packet.home->first, &packet); }
  // For a pool that does not shrink.
  [[nodiscard]] bool owns(const Packet& packet) const { return packet.home == &free_; }

  // Gives up the huge pages that so many packets do not need. Each goes at a call after all its packets are back.
  void shrink_to(size_t packets);

  // After a failure to pin, the pool stays as it is until this is called.
  void allow_growth() { failed_ = false; }

  // Why take() last returned null.
  [[nodiscard]] const Error& failure() const { return failure_; }

 private:
  struct Slab {
    Mapping memory;
    MemoryRegion region;
    std::vector<Packet> packets;
    FreePackets returned{};  // once it is retired
  };

  bool try_grow();
  void grow(Mapping memory);
  void retire_newest();

  FreePackets free_;
  VerbsNic& nic_;
  size_t packet_size_;
  size_t packets_per_slab_;
  size_t most_packets_;
  size_t packets_ = 0;  // in slabs_
  bool essential_;
  unsigned access_;
  bool failed_ = false;
  Error failure_;
  std::list<Slab> slabs_;
  std::list<Slab> retired_;
};

}  // namespace xfer::verbs
