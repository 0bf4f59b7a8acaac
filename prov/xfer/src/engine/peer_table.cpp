#include "engine/peer_table.hpp"

#include <algorithm>

namespace xfer {
namespace {

void add(fi_xfer_peer_counts& total, const fi_xfer_peer_counts& more) {
  using Numbers = std::array<uint64_t, sizeof total / sizeof(uint64_t)>;
  auto sums = std::bit_cast<Numbers>(total);
  const auto terms = std::bit_cast<Numbers>(more);
  std::transform(sums.begin(), sums.end(), terms.begin(), sums.begin(), std::plus());
  total = std::bit_cast<fi_xfer_peer_counts>(sums);
}

}  // namespace

Peer& PeerTable::named(const Name& name) {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return *found->second;
  auto peer = std::make_unique<Peer>(name);
  peer->address = addresses_.address_of(name);
  return *by_name_.emplace(name, std::move(peer)).first->second;
}

Peer* PeerTable::resolve(fi_addr_t address) {
  const Name* name = addresses_.name_of(address);
  if (name == nullptr) return nullptr;
  if (address >= by_address_.size()) by_address_.resize(address + 1);
  address_count_ = by_address_.size();
  Peer& peer = named(*name);
  ++peer.addresses;
  return by_address_[address] = &peer;
}

bool PeerTable::knows(const Name& name) const {
  return by_name_.contains(name) || addresses_.address_of(name) != FI_ADDR_NOTAVAIL;
}

void PeerTable::identify(Peer& peer, uint64_t incarnation, const Name& own_name) {
  if (peer.incarnation != incarnation) {
    forget_identity(peer);
    peer.last_void_dial = 0;
  }
  peer.incarnation = incarnation;
  peer.own_name = own_name;
  peer.session.identified = true;
  by_incarnation_[incarnation] = &peer;
}

void PeerTable::forget_identity(const Peer& peer) {
  const auto found = by_incarnation_.find(peer.incarnation);
  if (found != by_incarnation_.end() && found->second == &peer) by_incarnation_.erase(found);
}

Peer* PeerTable::with_identity(uint64_t incarnation, const Name& own_name) const {
  const auto found = by_incarnation_.find(incarnation);
  return found != by_incarnation_.end() && found->second->own_name == own_name ? found->second : nullptr;
}

void PeerTable::swap_names(Peer& one, Peer& other) {
  std::swap(by_name_.at(one.name), by_name_.at(other.name));
  std::swap(one.name, other.name);
  std::swap(one.route, other.route);
}

void PeerTable::merge(Peer& alias, Peer& peer) {
  std::replace(by_address_.begin(), by_address_.end(), &alias, &peer);
  peer.addresses += std::exchange(alias.addresses, 0);
  if (peer.address == FI_ADDR_NOTAVAIL) peer.address = alias.address;
  alias.address = addresses_.address_of(alias.name);  // which swap_names may have changed
}

void PeerTable::collect() {
  std::erase_if(by_name_, [&](const auto& entry) {
    const Peer& peer = *entry.second;
    const bool unused = !peer.has_session() && peer.successor == nullptr && peer.addresses == 0 &&
                        peer.address == FI_ADDR_NOTAVAIL && peer.directed == 0 && peer.messages == 0;
    if (!unused) return false;
    add(collected_, peer.counts);
    forget_identity(peer);
    return true;
  });
}

fi_xfer_peer_counts PeerTable::total_counts() const {
  fi_xfer_peer_counts total = collected_;
  for (const auto& [name, peer] : by_name_) add(total, peer->counts);
  return total;
}

void PeerTable::on_inserted(fi_addr_t address, const Name& name) {
  const auto found = by_name_.find(name);
  if (found != by_name_.end() && found->second->address == FI_ADDR_NOTAVAIL) found->second->address = address;
}

void PeerTable::on_removed(fi_addr_t address, const Name& name) {
  const auto forget = [&](Peer& peer) {
    if (peer.address == address) peer.address = addresses_.address_of(peer.name);
  };
  if (const auto found = by_name_.find(name); found != by_name_.end()) forget(*found->second);
  if (address < by_address_.size() && by_address_[address] != nullptr) {
    Peer& peer = *std::exchange(by_address_[address], nullptr);
    --peer.addresses;
    forget(peer);
  }
}

}  // namespace xfer
