// An endpoint's peers, by name and by address. A peer is made at its first use, not when it is inserted.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/address_table.hpp"
#include "engine/peer.hpp"

namespace xfer {

class PeerTable final : AddressTable::Observer {
 public:
  explicit PeerTable(AddressTable& addresses) : addresses_(addresses) { addresses.observe(*this); }

  // Null if the address is not in the table.
  Peer* at(fi_addr_t address) {
    Peer* peer = known_at(address);
    return peer != nullptr ? peer : resolve(address);
  }
  // Null also if it has not been used yet.
  [[nodiscard]] Peer* known_at(fi_addr_t address) const {
    return address < address_count_ ? by_address_[address] : nullptr;
  }

  Peer& named(const Name& name);

  // Whether the name is that of a peer, or is in the address table.
  [[nodiscard]] bool knows(const Name& name) const;

  // Records which endpoint the peer stands for.
  void identify(Peer& peer, uint64_t incarnation, const Name& own_name);
  // Null if no peer stands for it.
  [[nodiscard]] Peer* with_identity(uint64_t incarnation, const Name& own_name) const;

  // Each takes the other's name and route. Addresses that have been used lead where they did.
  void swap_names(Peer& one, Peer& other);

  // From now on the addresses of `alias` lead to `peer`.
  void merge(Peer& alias, Peer& peer);

  // Destroys the peers that nothing refers to, not even the address table.
  // The caller holds no pointer to one.
  void collect();

  // Those that have been destroyed included.
  [[nodiscard]] fi_xfer_peer_counts total_counts() const;

  template <typename Visit>
  void for_each(Visit visit) {
    for (auto& [name, peer] : by_name_) visit(*peer);
  }

 private:
  Peer* resolve(fi_addr_t address);
  void forget_identity(const Peer& peer);
  void on_inserted(fi_addr_t address, const Name& name) override;
  void on_removed(fi_addr_t address, const Name& name) override;

  AddressTable& addresses_;
  std::vector<Peer*> by_address_;
  size_t address_count_ = 0;  // its size, which is quicker to read
  std::unordered_map<Name, std::unique_ptr<Peer>, NameHash> by_name_;
  std::unordered_map<uint64_t, Peer*> by_incarnation_;
  fi_xfer_peer_counts collected_{};
};

}  // namespace xfer
