// An endpoint's peers and their sessions, by name and by address. A peer is made at its first use, not when it is
// inserted. A session that rests unused is stored in a fraction of its size, and made again when it is asked for.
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
  // Null also if it has not been used yet, or is stored.
  [[nodiscard]] Session* known_at(fi_addr_t address) const {
    if (address < address_count_) [[likely]]
      return by_address_[address];
    const size_t context = addresses_.context_of(address);
    const size_t index = addresses_.index_of(address);
    return context < by_context_.size() && index < by_context_[context].size() ? by_context_[context][index] : nullptr;
  }
  Session& named(const Name& name);
  // Whether the name is that of a peer, or is in the address table.
  [[nodiscard]] bool knows(const Name& name) const;

  // Records which endpoint the peer stands for. Its greetings up to the number `dial` are overtaken.
  void identify(Session& session, uint64_t incarnation, const Name& own_name, uint64_t dial = 0);
  // Records the number that the peer has within a scalable endpoint.
  void set_context(Peer& peer, size_t context);
  // Null if no peer stands for it.
  Session* with_identity(uint64_t incarnation, const Name& own_name);

  // Each takes the other's name and route. Addresses that have been used lead where they did.
  void swap_names(Peer& one, Peer& other);
  static void take_route(Peer& peer, const Peer& from) { peer.route_ = from.route_; }
  // From now on the addresses of `alias` lead to `session`.
  void merge(Session& alias, Session& session);

  // Whether an address leads to it.
  static bool is_addressed(const Peer& peer) { return peer.addresses_ != 0 || peer.address_ != FI_ADDR_NOTAVAIL; }
  // It must not have begun, and nothing may refer to it.
  void destroy(Session& session);
  // Destroys it too, if it can be stored.
  void try_to_store(Session& session);
  [[nodiscard]] size_t stored() const { return stored_.size(); }
  void restore_all();

  // Those that have been destroyed included.
  [[nodiscard]] fi_xfer_peer_counts total_counts() const;

  // But for those that are stored.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& [name, session] : by_name_) visit(*session);
  }
  template <typename Visit>
  void for_each_peer(Visit visit) const {
    for_each([&](const Session& session) { visit(session.peer()); });
    for (const auto& [name, session] : stored_) visit(session.peer);
  }

 private:
  Session*& slot_of(fi_addr_t address);
  [[nodiscard]] fi_addr_t address_of(const Peer& peer) const {
    return addresses_.address_of(peer.name_, peer.context_);
  }
  bool forget_identity(const Session& session);
  void restore(Session& session, Session::Stored stored);
  void on_inserted(fi_addr_t address, const Name& name) override;
  void on_removed(fi_addr_t index, const Name& name) override;

  Session* const* by_address_ = nullptr;  // these two are the first of by_context_, which is quicker to read so
  size_t address_count_ = 0;
  std::vector<std::vector<Session*>> by_context_{1};  // as far as any peer has one, and then by index
  AddressTable& addresses_;
  MakeSession make_;
  std::unordered_map<Name, std::unique_ptr<Session>, NameHash> by_name_;
  std::unordered_map<uint64_t, Session*> by_incarnation_;
  std::unordered_map<Name, Session::Stored, NameHash> stored_;
  std::unordered_map<uint64_t, Name> stored_by_incarnation_;
  fi_xfer_peer_counts collected_{};
};

}  // namespace xfer
