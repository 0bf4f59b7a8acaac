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
  Session& made = *by_name_.emplace(name, std::move(session)).first->second;
  if (auto stored = stored_.extract(made.peer().name())) restore(made, std::move(stored.mapped()));
  return made;
}

void PeerTable::try_to_store(Session& session) {
  Peer& peer = session.peer();
  // The address of an alias would not lead back to it.
  const std::optional<Name> inserted = addresses_.name_of(peer.address_);
  const bool is_known = known_at(peer.address_) == &session;
  if (peer.addresses_ != (is_known ? 1 : 0) || (inserted && *inserted != peer.name_)) return;
  std::optional<Session::Stored> stored = session.store();
  if (!stored) return;
  const Name name = peer.name_;
  stored_.emplace(name, std::move(*stored));
  if (forget_identity(session)) stored_by_incarnation_[peer.incarnation_] = name;
  if (is_known) slot_of(peer.address_) = nullptr;
  by_name_.erase(name);
}

void PeerTable::restore(Session& session, Session::Stored stored) {
  Peer& peer = stored.peer;
  peer.addresses_ = 0;
  if (addresses_.name_of(peer.address_) != peer.name_) peer.address_ = address_of(peer);
  const auto identity = stored_by_incarnation_.find(peer.incarnation_);
  if (identity != stored_by_incarnation_.end() && identity->second == peer.name_) {
    by_incarnation_.try_emplace(peer.incarnation_, &session);
    stored_by_incarnation_.erase(identity);
  }
  session.restore(std::move(stored));
}

void PeerTable::restore_all() {
  while (!stored_.empty()) named(stored_.begin()->first);
}

Session*& PeerTable::slot_of(fi_addr_t address) {
  const size_t context = addresses_.context_of(address);
  const size_t index = addresses_.index_of(address);
  if (context >= by_context_.size()) by_context_.resize(context + 1);
  if (index >= by_context_[context].size()) by_context_[context].resize(index + 1);
  by_address_ = by_context_.front().data();
  address_count_ = by_context_.front().size();
  return by_context_[context][index];
}

Session* PeerTable::at(fi_addr_t address) {
  if (Session* known = known_at(address)) return known;
  const std::optional<Name> name = addresses_.name_of(address);
  if (!name) return nullptr;
  Session& session = named(*name);
  if (const size_t context = addresses_.context_of(address); context != 0) {
    if (session.has_been_open() && session.peer().context_ != context)
      return nullptr;  // another endpoint has that port
    set_context(session.peer(), context);
  }
  slot_of(address) = &session;
  ++session.peer().addresses_;
  return &session;
}

void PeerTable::set_context(Peer& peer, size_t context) {
  if (context >= by_context_.size()) by_context_.resize(context + 1);
  const size_t before = std::exchange(peer.context_, static_cast<uint32_t>(context));
  if (before == context) return;
  // The addresses of the context that it was taken for do not lead to it.
  if (before != 0) {
    for (Session*& slot : by_context_[before]) {
      if (slot == nullptr || &slot->peer() != &peer) continue;
      slot = nullptr;
      --peer.addresses_;
    }
  }
  if (peer.address_ == FI_ADDR_NOTAVAIL || before != 0) peer.address_ = address_of(peer);
}

bool PeerTable::knows(const Name& name) const {
  return by_name_.contains(name) || stored_.contains(name) || addresses_.address_of(name) != FI_ADDR_NOTAVAIL;
}

void PeerTable::identify(Session& session, uint64_t incarnation, const Name& own_name, uint64_t dial) {
  Peer& peer = session.peer();
  if (peer.incarnation_ != incarnation) forget_identity(session);
  if (peer.incarnation_ != incarnation || dial != 0) peer.last_dial_ = dial;
  peer.incarnation_ = incarnation;
  peer.own_name_ = own_name;
  by_incarnation_[incarnation] = &session;
}

// Returns whether it stood for its incarnation.
bool PeerTable::forget_identity(const Session& session) {
  const auto found = by_incarnation_.find(session.peer().incarnation_);
  if (found == by_incarnation_.end() || found->second != &session) return false;
  by_incarnation_.erase(found);
  return true;
}

Session* PeerTable::with_identity(uint64_t incarnation, const Name& own_name) {
  if (const auto stored = stored_by_incarnation_.find(incarnation); stored != stored_by_incarnation_.end())
    named(Name(stored->second));
  const auto found = by_incarnation_.find(incarnation);
  return found != by_incarnation_.end() && found->second->peer().own_name_ == own_name ? found->second : nullptr;
}

void PeerTable::swap_names(Peer& one, Peer& other) {
  std::swap(by_name_.at(one.name_), by_name_.at(other.name_));
  std::swap(one.name_, other.name_);
  std::swap(one.route_, other.route_);
}

void PeerTable::merge(Session& alias, Session& session) {
  for (std::vector<Session*>& sessions : by_context_) std::ranges::replace(sessions, &alias, &session);
  Peer& from = alias.peer();
  Peer& to = session.peer();
  to.addresses_ += std::exchange(from.addresses_, 0);
  if (to.address_ == FI_ADDR_NOTAVAIL) to.address_ = from.address_;
  from.address_ = addresses_.address_of(from.name_);  // which swap_names may have changed
}

void PeerTable::destroy(Session& session) {
  add(collected_, session.peer().counts);
  forget_identity(session);
  by_name_.erase(Name(session.peer().name()));
}

fi_xfer_peer_counts PeerTable::total_counts() const {
  fi_xfer_peer_counts total = collected_;
  for_each_peer([&](const Peer& peer) { add(total, peer.counts); });
  return total;
}

void PeerTable::on_inserted(fi_addr_t /*address*/, const Name& name) {
  for (size_t context = 0; context < by_context_.size(); ++context) {
    const auto found = by_name_.find(name.of_context(static_cast<int>(context)));
    if (found == by_name_.end()) continue;
    if (Peer& peer = found->second->peer(); peer.address_ == FI_ADDR_NOTAVAIL) peer.address_ = address_of(peer);
  }
}

void PeerTable::on_removed(fi_addr_t index, const Name& name) {
  for (size_t context = 0; context < by_context_.size(); ++context) {
    const fi_addr_t address = addresses_.address_at(index, context);
    const auto forget = [&](Session& session) {
      Peer& peer = session.peer();
      if (!session.has_been_open()) peer.context_ = 0;
      if (peer.address_ == address) peer.address_ = address_of(peer);
      session.on_address_removed();
    };
    if (const auto found = by_name_.find(name.of_context(static_cast<int>(context))); found != by_name_.end())
      forget(*found->second);
    if (known_at(address) == nullptr) continue;
    Session& session = *std::exchange(slot_of(address), nullptr);
    --session.peer().addresses_;
    forget(session);
  }
}

}  // namespace xfer
