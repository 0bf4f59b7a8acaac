// The regions of a domain that peers may name by key.
#pragma once

#include <map>
#include <vector>

#include "base/list.hpp"
#include "engine/buffer.hpp"
#include "engine/completion.hpp"
#include "engine/wire_remote.hpp"
#include "link/link.hpp"

namespace xfer {

struct Peer;

// Records that a peer holds a copy of a region's entry. Its session owns it.
struct Fetch : ListNode<> {
  explicit Fetch(Peer& by) : peer(by) {}
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;
  ~Fetch() { List<Fetch>::remove_if_held(*this); }

  Peer& peer;
};

struct Region {
  // The region as pinned for one card: all of it, or nothing.
  struct Pinned {
    Card* card;
    std::vector<wire::Extent> extents;
    std::vector<Registration> registrations;
  };

  uint64_t key = 0;
  uint64_t generation = 0;  // differs from that of every earlier region of the domain
  uint64_t base = 0;        // the address by which peers name its first byte
  unsigned access = 0;      // kRemoteRead, kRemoteWrite
  Buffer buffer;
  Counter* counter = nullptr;
  unsigned counted = 0;  // the accesses that `counter` counts

  [[nodiscard]] wire::RegionInfo info() const { return {key, generation, base, buffer.length(), access, counted}; }

  // Pins it at the first call for each card, so that a region which only local peers use is never pinned.
  const std::vector<wire::Extent>& extents_on(Card& card);

  List<Fetch> fetches;
  std::vector<Pinned> pinned;
};

class RegionTable {
 public:
  // False if the key is taken.
  bool add(Region& region) {
    region.generation = ++generations_;
    return by_key_.emplace(region.key, &region).second;
  }

  // Once this returns, no peer can touch it.
  void remove(Region& region) {
    by_key_.erase(region.key);
    region.pinned.clear();
  }

  // A key that no region has had, where the provider chooses all of them.
  uint64_t fresh_key() { return ++keys_; }

  [[nodiscard]] Region* find(uint64_t key) const {
    const auto found = by_key_.find(key);
    return found != by_key_.end() ? found->second : nullptr;
  }

  [[nodiscard]] size_t size() const { return by_key_.size(); }

  // In order of key.
  [[nodiscard]] std::vector<wire::RegionInfo> nearest(uint64_t key, size_t most) const;

 private:
  std::map<uint64_t, Region*> by_key_;
  uint64_t generations_ = 0;
  uint64_t keys_ = 0;
};

}  // namespace xfer
