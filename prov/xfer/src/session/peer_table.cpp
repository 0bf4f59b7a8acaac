#include "session/peer_table.hpp"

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

Session& PeerTable::named(const Name& name) {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return *found->second;
  std::unique_ptr<Session> session = make_(name);
  session->peer().address_ = addresses_.address_of(name);
  return *by_name_.emplace(name, std::move(session)).first->second;
}

Session* PeerTable::at(fi_addr_t address) {
  if (Session* known = known_at(address)) return known;
  const Name* name = addresses_.name_of(address);
  if (name == nullptr) return nullptr;
  if (address >= by_address_.size()) by_address_.resize(address + 1);
  address_count_ = by_address_.size();
  Session& session = named(*name);
  ++session.peer().addresses_;
  return by_address_[address] = &session;
}

bool PeerTable::knows(const Name& name) const {
  return by_name_.contains(name) || addresses_.address_of(name) != FI_ADDR_NOTAVAIL;
}

void PeerTable::identify(Session& session, uint64_t incarnation, const Name& own_name, uint64_t dial) {
  Peer& peer = session.peer();
  if (peer.incarnation_ != incarnation) forget_identity(session);
  if (peer.incarnation_ != incarnation || dial != 0) peer.last_dial_ = dial;
  peer.incarnation_ = incarnation;
  peer.own_name_ = own_name;
  by_incarnation_[incarnation] = &session;
}

void PeerTable::forget_identity(const Session& session) {
  const auto found = by_incarnation_.find(session.peer().incarnation_);
  if (found != by_incarnation_.end() && found->second == &session) by_incarnation_.erase(found);
}

Session* PeerTable::with_identity(uint64_t incarnation, const Name& own_name) const {
  const auto found = by_incarnation_.find(incarnation);
  return found != by_incarnation_.end() && found->second->peer().own_name_ == own_name ? found->second : nullptr;
}

void PeerTable::swap_names(Peer& one, Peer& other) {
  std::swap(by_name_.at(one.name_), by_name_.at(other.name_));
  std::swap(one.name_, other.name_);
  std::swap(one.route_, other.route_);
}

void PeerTable::merge(Session& alias, Session& session) {
  std::ranges::replace(by_address_, &alias, &session);
  Peer& from = alias.peer();
  Peer& to = session.peer();
  to.addresses_ += std::exchange(from.addresses_, 0);
  if (to.address_ == FI_ADDR_NOTAVAIL) to.address_ = from.address_;
  from.address_ = addresses_.address_of(from.name_);  // which swap_names may have changed
}

void PeerTable::collect(const std::function<bool(Session&)>& is_unused) {
  std::erase_if(by_name_, [&](const auto& entry) {
    Session& session = *entry.second;
    const Peer& peer = session.peer();
    if (!is_unused(session) || peer.addresses_ != 0 || peer.address_ != FI_ADDR_NOTAVAIL) return false;
    add(collected_, peer.counts);
    forget_identity(session);
    return true;
  });
}

fi_xfer_peer_counts PeerTable::total_counts() const {
  fi_xfer_peer_counts total = collected_;
  for_each([&](const Session& session) { add(total, session.peer().counts); });
  return total;
}

void PeerTable::on_inserted(fi_addr_t address, const Name& name) {
  const auto found = by_name_.find(name);
  if (found != by_name_.end() && found->second->peer().address_ == FI_ADDR_NOTAVAIL)
    found->second->peer().address_ = address;
}

void PeerTable::on_removed(fi_addr_t address, const Name& name) {
  const auto forget = [&](Peer& peer) {
    if (peer.address_ == address) peer.address_ = addresses_.address_of(peer.name_);
  };
  if (const auto found = by_name_.find(name); found != by_name_.end()) forget(found->second->peer());
  if (known_at(address) == nullptr) return;
  Peer& peer = std::exchange(by_address_[address], nullptr)->peer();
  --peer.addresses_;
  forget(peer);
}

}  // namespace xfer
