// The regions of a domain that peers may name by key.
#pragma once

#include <unordered_map>

#include "engine/buffer.hpp"
#include "engine/completion.hpp"
#include "link/link.hpp"

namespace xfer {

struct Region {
  uint64_t key = 0;
  uint64_t generation = 0;  // differs from that of every earlier region of the domain
  uint64_t base = 0;        // the address by which peers name its first byte
  unsigned access = 0;      // kRemoteRead, kRemoteWrite
  Buffer buffer;
};

class RegionTable {
 public:
  // False if the key is taken.
  bool add(Region& region) {
    region.generation = ++generations_;
    return by_key_.emplace(region.key, &region).second;
  }

  void remove(Region& region) { by_key_.erase(region.key); }

  // A key that no region has had.
  [[nodiscard]] uint64_t fresh_key() const { return generations_ + 1; }

 private:
  std::unordered_map<uint64_t, Region*> by_key_;
  uint64_t generations_ = 0;
};

}  // namespace xfer
