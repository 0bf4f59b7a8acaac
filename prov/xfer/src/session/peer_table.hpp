// An endpoint's peers and their sessions, by name and by address. A peer is made at its first use, not when it is
// inserted.
#pragma once

#include <functional>
#include <unordered_map>

#include "session/address_table.hpp"
#include "session/session.hpp"

namespace xfer {

class PeerTable final : AddressTable::Observer {
 public:
  using MakeSession = std::function<std::unique_ptr<Session>(const Name&)>;

  PeerTable(AddressTable& addresses, MakeSession make) : addresses_(addresses), make_(std::move(make)) {
    addresses.observe(*this);
  }

  // Null if the address is not in the table.
  Session* at(fi_addr_t address);
  // Null also if it has not been used yet.
  [[nodiscard]] Session* known_at(fi_addr_t address) const {
    return address < address_count_ ? by_address_[address] : nullptr;
  }
  Session& named(const Name& name);
  // Whether the name is that of a peer, or is in the address table.
  [[nodiscard]] bool knows(const Name& name) const;

  // Records which endpoint the peer stands for. Its greetings up to the number `dial` are overtaken.
  void identify(Session& session, uint64_t incarnation, const Name& own_name, uint64_t dial = 0);
  // Null if no peer stands for it.
  [[nodiscard]] Session* with_identity(uint64_t incarnation, const Name& own_name) const;

  // Each takes the other's name and route. Addresses that have been used lead where they did.
  void swap_names(Peer& one, Peer& other);
  static void take_route(Peer& peer, const Peer& from) { peer.route_ = from.route_; }
  // From now on the addresses of `alias` lead to `session`.
  void merge(Session& alias, Session& session);

  // Visits every session. One for which `is_unused` returns true is destroyed, unless an address leads to it.
  void collect(const std::function<bool(Session&)>& is_unused);

  // Those that have been destroyed included.
  [[nodiscard]] fi_xfer_peer_counts total_counts() const;

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& [name, session] : by_name_) visit(*session);
  }

 private:
  void forget_identity(const Session& session);
  void on_inserted(fi_addr_t address, const Name& name) override;
  void on_removed(fi_addr_t address, const Name& name) override;

  std::vector<Session*> by_address_;
  size_t address_count_ = 0;  // its size, which is quicker to read
  AddressTable& addresses_;
  MakeSession make_;
  std::unordered_map<Name, std::unique_ptr<Session>, NameHash> by_name_;
  std::unordered_map<uint64_t, Session*> by_incarnation_;
  fi_xfer_peer_counts collected_{};
};

}  // namespace xfer
