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

uint64_t room(const Core& core) {
  const uint64_t budget = core.config.settings.unexpected_budget;
  return budget - std::min(budget, committed(core));
}

// What may be granted for messages that the peer has yet to think of. An idle peer may never give that back, so all
// such grants stay within half of the budget. The other half is for messages that are waiting.
uint64_t shortfall(Core& core, const Session& session) {
  const uint64_t half = core.config.settings.unexpected_budget / 2;
  const uint64_t wanted = session.grant_target - std::min(session.grant_target, session.granted);
  const uint64_t spare = std::min(room(core), half - std::min(half, core.granted));
  if (spare < wanted) core.grants_ran_short = true;
  return std::min(spare, wanted);
}

// What the peer lacks for a message of this length. Empty if the budget cannot cover it.
std::optional<uint64_t> lack_for(const Core& core, const Session& session, uint64_t length) {
  const uint64_t lack = length - std::min(length, session.granted);
  return lack <= room(core) ? std::optional(lack) : std::nullopt;
}

void book(Core& core, Session& session, uint64_t bytes) {
  session.granted += bytes;
  core.granted += bytes;
}

void grant(Core& core, Peer& peer, wire::Grant grant) {
  book(core, peer.session, grant.bytes);
  if (grant.kind != wire::kBudgetSpent) peer.session.refused = 0;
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
  peer.session.spending = true;
  top_up(core, peer);
}

void top_up(Core& core, Peer& peer) {
  Session& session = peer.session;
  if (session.granted >= session.grant_target / 2) return;
  // A grant costs a packet, so they grow while the budget is plentiful.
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
  const std::optional<uint64_t> lack = lack_for(core, session, length);
  session.spending = true;
  if (!lack) session.refused = length;
  grant(core, peer, {std::max(shortfall(core, session), lack.value_or(0)), lack ? wire::kEnough : wire::kBudgetSpent});
}

void review_accounts(Core& core) {
  if (core.closing) return;
  // A listener's peers send no messages, and a connected endpoint has only one peer.
  const bool recalls = std::exchange(core.grants_ran_short, false) && core.overseer == nullptr;
  core.peers.for_each([&](Peer& peer) {
    Session& session = peer.session;
    const bool idle = !std::exchange(session.spending, false);
    if (!peer.is_open() || session.goodbye != 0) return;
    // A peer that was refused offers its messages until it hears again. An empty grant makes it ask.
    if (session.refused != 0 && lack_for(core, session, session.refused)) grant(core, peer, {0, wire::kUnasked});
    const bool can_return = session.granted != 0 && (session.features & wire::kReclaims) != 0;
    if (recalls && idle && can_return && !std::exchange(session.recalled, true)) send_frame(peer, wire::kRecall, {});
  });
}

void on_recall(Peer& peer) { send_frame(peer, wire::kReturn, bytes_of(std::exchange(peer.session.allowance, 0))); }

void on_return(Core& core, Peer& peer, uint64_t bytes) {
  Session& session = peer.session;
  wire::require(bytes <= session.granted, "it returned more than its allowance");
  session.granted -= bytes;
  core.granted -= bytes;
  session.grant_target = kFirstTarget;
  session.recalled = false;
}

void on_grant(Core& core, Peer& peer, wire::Grant grant) {
  Session& session = peer.session;
  session.allowance += grant.bytes;
  session.over_budget = grant.kind == wire::kBudgetSpent;
  if (grant.kind != wire::kUnasked) session.awaits_grant = false;
  pump(core, peer);
}

}  // namespace xfer
