// The regions of a domain that peers may name by key. Workers only read it: it changes while they are all locked.
#pragma once

#include <map>

#include "memory/region_memory.hpp"
#include "proto/completion.hpp"
#include "proto/rma/wire.hpp"

namespace xfer::rma {

struct Region {
  [[nodiscard]] const Buffer& buffer() const { return memory->buffer(); }
  [[nodiscard]] bool is_on_gpu() const { return xfer::is_on_gpu(buffer().front()); }  // all of it, or none
  // Calls `visit` on each contiguous part of a target.
  template <typename Visit>
  void for_each_piece(const wire::Target& target, Visit visit) const {
    for (size_t done = 0; done != target.length;) {
      const Piece piece = buffer().piece_at(target.address - base + done, target.length - done);
      visit(piece);
      done += piece.length;
    }
  }
  void count(unsigned accessed) const {
    if ((counted & accessed) != 0) counter->add(1, 0);
  }
  [[nodiscard]] wire::RegionInfo info() const { return {key, generation, base, buffer().length(), access, counted}; }

  RegionMemory* memory = nullptr;
  uint64_t key = 0;
  uint64_t generation = 0;  // differs from that of every earlier region of the domain
  uint64_t base = 0;        // the address by which peers name its first byte
  unsigned access = 0;      // kRemoteRead, kRemoteWrite
  Counter* counter = nullptr;
  unsigned counted = 0;  // the accesses that `counter` counts
};

class RegionTable {
 public:
  explicit RegionTable(const Settings& settings) : watch(settings) {}

  // The key must be free.
  void add(Region& region) {
    region.generation = ++generations_;
    by_key_.emplace(region.key, &region);
  }

  void remove(const Region& region) { by_key_.erase(region.key); }

  // A key that no region has had, where the provider chooses all of them.
  uint64_t fresh_key() { return ++keys_; }

  [[nodiscard]] const Region* find(uint64_t key) const {
    const auto found = by_key_.find(key);
    return found != by_key_.end() ? found->second : nullptr;
  }

  [[nodiscard]] size_t size() const { return by_key_.size(); }

  // In order of key.
  [[nodiscard]] std::vector<wire::RegionInfo> nearest(uint64_t key, size_t most) const {
    auto first = by_key_.lower_bound(key);
    auto last = first;
    for (size_t count = std::min(most, size()); count != 0; --count) {
      const bool down =
          last == by_key_.end() || (first != by_key_.begin() && key - std::prev(first)->first < last->first - key);
      down ? --first : ++last;
    }
    std::vector<wire::RegionInfo> result;
    for (; first != last; ++first) result.push_back(first->second->info());
    return result;
  }

  mutable RegionWatch watch;

 private:
  std::map<uint64_t, Region*> by_key_;
  uint64_t generations_ = 0;
  uint64_t keys_ = 0;
};

}  // namespace xfer::rma
