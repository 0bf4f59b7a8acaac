#include "session/connection_cache.hpp"

#include <algorithm>

namespace xfer {
namespace {

// For idle connections, in one tick.
constexpr size_t kMostLooks = 64;

}  // namespace

void ConnectionCache::move(Tenant& tenant, Tenant::Place place) {
  if (tenant.place_ != Tenant::kNone) {
    tenant.unlink();
    --counts_[tenant.place_];
  }
  const bool keeps_dial = tenant.has_dialled_ && (place == Tenant::kOpen || place == Tenant::kClosing);
  dialled_ -= tenant.has_dialled_ ? 1 : 0;
  tenant.has_dialled_ = keeps_dial || place == Tenant::kDialling;
  dialled_ += tenant.has_dialled_ ? 1 : 0;
  tenant.place_ = place;
  if (place == Tenant::kNone) return;
  if (place != Tenant::kDue) tenant.since_ = now_;
  lists_[place].push_back(tenant);
  ++counts_[place];
}

size_t ConnectionCache::limit() const {
  size_t lowest = links_.empty() ? 0 : SIZE_MAX;
  for (const Link* link : links_) lowest = std::min(lowest, link->connection_limit());
  return lowest;
}

size_t ConnectionCache::counted() const {
  size_t all = 0;
  for (const Link* link : links_) all += link->connections();
  return all - std::min(all, counts_[Tenant::kUncounted] + slow_callers_);
}

bool ConnectionCache::may_dial() const {
  return counts_[Tenant::kDialling] < kMostDials && (counted() < limit() || dialled_ == 0);
}

bool ConnectionCache::has_room_for_caller() const { return counted() < limit() + std::max<size_t>(limit() / 8, 2); }

// How many more would have to close, for the dials that could begin now to fit.
ptrdiff_t ConnectionCache::excess() const {
  if (counts_[Tenant::kOpen] == 0) return 0;
  const size_t wanted = counted() + std::min(waiting(), kMostDials - counts_[Tenant::kDialling]);
  return static_cast<ptrdiff_t>(wanted - counts_[Tenant::kClosing] - limit());
}

bool ConnectionCache::admit_dial(Tenant& tenant) {
  if (tenant.place_ == Tenant::kNone) move(tenant, waiting() == 0 && may_dial() ? Tenant::kDialling : Tenant::kWaiting);
  return tenant.place_ == Tenant::kDialling;
}

void ConnectionCache::on_open(Tenant& tenant, bool can_close) {
  move(tenant, can_close ? Tenant::kOpen : Tenant::kUncounted);
}

void ConnectionCache::on_used(Tenant& tenant) {
  if (tenant.place_ == Tenant::kOpen) lists_[Tenant::kOpen].move_to_back(tenant);
}

void ConnectionCache::on_closing(Tenant& tenant) {
  if (tenant.place_ == Tenant::kOpen) move(tenant, Tenant::kClosing);
}

void ConnectionCache::release(Tenant& tenant) { move(tenant, Tenant::kNone); }

// The longest idle go first. Busy ones go only once none has been idle for a turn, and they have had theirs.
void ConnectionCache::evict() {
  if (excess() <= 0) {
    short_since_ = Time::max();
    return;
  }
  const bool is_starved = now_ - kTurn >= short_since_;
  List<Tenant, Tenant>& open = lists_[Tenant::kOpen];
  for (size_t looks = std::min(counts_[Tenant::kOpen], kMostLooks); looks != 0 && excess() > 0; --looks) {
    Tenant& tenant = open.front();
    if ((!tenant.was_used() && !tenant.is_busy()) || (is_starved && now_ - tenant.since_ >= kTurn)) {
      move(tenant, Tenant::kClosing);
      tenant.on_evicted();
      short_since_ = Time::max();
    } else {
      open.move_to_back(tenant);
    }
  }
  short_since_ = excess() > 0 ? std::min(short_since_, now_) : Time::max();
}

// The ranks of a job tend to dial their peers in the same order, and would all call on one at a time.
void ConnectionCache::begin_round() {
  std::vector<Tenant*> round;
  for (Tenant& tenant : lists_[Tenant::kWaiting]) round.push_back(&tenant);
  std::ranges::shuffle(round, random_);
  for (Tenant* tenant : round) move(*tenant, Tenant::kDue);
}

void ConnectionCache::tick(Time now) {
  now_ = now;
  if (links_.empty()) return;
  for (const Tenant::Place slow : {Tenant::kDialling, Tenant::kClosing}) {
    for (List<Tenant, Tenant>& list = lists_[slow]; !list.empty() && now - list.front().since_ > patience_;)
      move(list.front(), Tenant::kUncounted);
  }
  for (size_t turns = 0; turns < kMostDials && waiting() != 0 && may_dial(); ++turns) {
    if (counts_[Tenant::kDue] == 0) begin_round();
    Tenant& tenant = lists_[Tenant::kDue].front();
    const Duration waited = now - tenant.since_;
    move(tenant, Tenant::kDialling);
    tenant.on_turn(waited);
  }
  evict();
}

}  // namespace xfer
