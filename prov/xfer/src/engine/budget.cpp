#include "engine/budget.hpp"

#include "engine/transmit.hpp"

namespace xfer {
namespace {

// Small, so that thousands of quiet peers fit in the budget. It grows for a peer that uses it.
constexpr uint64_t kFirstTarget = 8 << 10;
// More than a link holds in flight, so that a steady stream never waits for a grant.
constexpr uint64_t kLargestTarget = 4 << 20;

uint64_t committed(const Core& core) { return core.granted + core.counts.unexpected_bytes; }

uint64_t fair_share(const Core& core) {
  return std::min(kLargestTarget, core.config.settings.unexpected_budget / 4 / std::max<size_t>(core.open_sessions, 1));
}

uint64_t shortfall(const Core& core, const Session& session) {
  const uint64_t budget = core.config.settings.unexpected_budget;
  const uint64_t room = budget - std::min(budget, committed(core));
  return std::min(room, session.grant_target - session.granted);
}

void book(Core& core, Session& session, uint64_t bytes) {
  session.granted += bytes;
  core.granted += bytes;
}

void grant(Core& core, Peer& peer, wire::Grant grant) {
  book(core, peer.session, grant.bytes);
  send_frame(peer, wire::kGrant, bytes_of(grant));
}

}  // namespace

uint64_t open_account(Core& core, Session& session) {
  session.grant_target = kFirstTarget;
  book(core, session, shortfall(core, session));
  return session.granted;
}

void close_account(Core& core, Session& session) { core.granted -= std::exchange(session.granted, 0); }

void require_allowance(const Peer& peer, const Envelope& envelope) {
  const bool handed_over = (envelope.flags & wire::kClosing) != 0 && envelope.length <= kInjectSize;
  wire::require(handed_over || envelope.length <= peer.session.granted, "it sent more than its allowance");
}

void charge(Core& core, Peer& peer, const Envelope& envelope) {
  if ((envelope.flags & wire::kClosing) != 0) return;
  peer.session.granted -= envelope.length;
  core.granted -= envelope.length;
  top_up(core, peer);
}

void top_up(Core& core, Peer& peer) {
  Session& session = peer.session;
  if (session.granted >= session.grant_target / 2) return;
  // A grant costs a packet, so they grow. None can be taken back, so most of the budget is left for those who ask.
  if (committed(core) < core.config.settings.unexpected_budget / 4)
    session.grant_target = std::max(session.grant_target, std::min(session.grant_target * 2, fair_share(core)));
  const uint64_t bytes = shortfall(core, session);
  if (bytes >= session.grant_target / 4) grant(core, peer, {bytes, wire::kUnasked});
}

void ask_for_allowance(Peer& peer, size_t length) {
  if (!std::exchange(peer.session.awaits_grant, true)) send_frame(peer, wire::kWant, bytes_of(uint64_t{length}));
}

void on_want(Core& core, Peer& peer, uint64_t length) {
  Session& session = peer.session;
  const uint64_t needed = std::min<uint64_t>(length, core.config.settings.unexpected_budget);
  const uint64_t grown = std::min(std::max(session.grant_target, needed) * 8, fair_share(core));
  session.grant_target = std::max({session.grant_target, needed, grown});
  const uint64_t bytes = shortfall(core, session);
  grant(core, peer, {bytes, session.granted + bytes >= length ? wire::kEnough : wire::kBudgetSpent});
}

void on_grant(Core& core, Peer& peer, wire::Grant grant) {
  Session& session = peer.session;
  session.allowance += grant.bytes;
  session.over_budget = grant.kind == wire::kBudgetSpent;
  if (grant.kind != wire::kUnasked) session.awaits_grant = false;
  pump(core, peer);
}

}  // namespace xfer
