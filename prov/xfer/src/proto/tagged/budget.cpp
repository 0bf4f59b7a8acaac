#include "proto/tagged/budget.hpp"

namespace xfer::tagged {
namespace {

// Small, so that thousands of quiet peers fit in the budget. It grows for a peer that uses it.
constexpr uint64_t kFirstTarget = 8 << 10;
// More than a link holds in flight, so that a steady stream never waits for a grant.
constexpr uint64_t kLargestTarget = 4 << 20;

// A peer with so few messages waiting is never paused, so that a flood from others does not shut it out.
constexpr size_t kAlwaysHeld = 64;

}  // namespace

void Budget::review(const Settings& settings) {
  recalls_ = std::exchange(ran_short_, false);
  for (Account& account : paused_) {
    if (held_messages_ < settings.unexpected_messages || account.held_ <= kAlwaysHeld) account.resume();
  }
}

uint64_t Account::fair_share() const {
  return std::min(kLargestTarget,
                  settings().unexpected_budget / 4 / std::max<size_t>(session_.context().open_sessions(), 1));
}

uint64_t Account::room() const {
  const uint64_t budget = settings().unexpected_budget;
  return budget - std::min(budget, budget_.granted_ + budget_.held_bytes_);
}

// What may be granted ahead of need. An idle peer may never give that back, so all such grants stay within half of the
// budget. The other half is for messages that are waiting to be sent.
uint64_t Account::shortfall() {
  const uint64_t half = settings().unexpected_budget / 2;
  const uint64_t wanted = target_ - std::min(target_, granted_);
  const uint64_t spare = std::min(room(), half - std::min(half, budget_.granted_));
  if (spare < wanted) budget_.ran_short_ = true;
  return std::min(spare, wanted);
}

// What the peer lacks for a message of this length. Empty if the budget cannot cover it.
std::optional<uint64_t> Account::lack_for(uint64_t length) const {
  const uint64_t lack = length - std::min(length, granted_);
  return lack <= room() ? std::optional(lack) : std::nullopt;
}

void Account::grant(wire::Grant grant) {
  book(grant.bytes);
  if (grant.kind != wire::kBudgetSpent) refused_ = 0;
  session_.send(wire::kGrant, bytes_of(grant));
}

uint64_t Account::open() {
  target_ = kFirstTarget;
  book(shortfall());
  return granted_;
}

void Account::close() {
  book(-granted_);
  refused_ = 0;
  recalled_ = false;
  List<Account>::remove_if_held(*this);
}

void Account::restore(uint64_t granted) {
  granted_ = granted;
  target_ = kFirstTarget;
}

// Even an empty grant makes a peer that was once refused ask again.
void Account::on_rested() { grant({shortfall(), wire::kUnasked}); }

void Account::charge(size_t length, uint8_t flags) {
  if ((flags & wire::kClosing) != 0 && length <= kInjectSize) return;
  wire::require(length <= granted_, "it sent more than its allowance");
  book(-length);
  spending_ = true;
}

void Account::grant_unasked() {
  // A grant costs a packet, so they grow while the budget is plentiful.
  if (budget_.granted_ + budget_.held_bytes_ < settings().unexpected_budget / 4)
    target_ = std::max(target_, std::min(target_ * 2, fair_share()));
  const uint64_t bytes = shortfall();
  if (bytes >= target_ / 4) grant({bytes, wire::kUnasked});
}

void Account::on_want(uint64_t length) {
  const uint64_t needed = std::min<uint64_t>(length, settings().unexpected_budget);
  target_ = std::max({target_, needed, std::min(std::max(target_, needed) * 8, fair_share())});
  const std::optional<uint64_t> lack = lack_for(length);
  spending_ = true;
  if (!lack) refused_ = length;
  grant({std::max(shortfall(), lack.value_or(0)), lack ? wire::kEnough : wire::kBudgetSpent});
}

void Account::on_return(uint64_t bytes) {
  wire::require(bytes <= granted_, "it returned more than its allowance");
  book(-bytes);
  target_ = kFirstTarget;
  recalled_ = false;
}

void Account::review() {
  const bool idle = !std::exchange(spending_, false);
  const SessionContext& context = session_.context();
  // A peer that was refused offers its messages until it hears again. An empty grant makes it ask.
  if (refused_ != 0 && lack_for(refused_)) grant({0, wire::kUnasked});
  // A listener's peers send no messages, and a connected endpoint has only one peer.
  const bool can_return = granted_ != 0 && session_.has_feature(wire::kReclaims) && !context.config.is_connected;
  if (budget_.recalls_ && idle && can_return && !std::exchange(recalled_, true)) session_.send(wire::kRecall);
}

void Account::on_held(size_t bytes) {
  ++held_;
  budget_.held_bytes_ += bytes;
  if (++budget_.held_messages_ >= settings().unexpected_messages) pause();
}

void Account::on_released(size_t bytes) {
  --held_;
  budget_.held_bytes_ -= bytes;
  if (--budget_.held_messages_ <= settings().unexpected_messages / 2) {
    for (Account& account : budget_.paused_) account.resume();
  } else if (held_ <= kAlwaysHeld / 2 && linked()) {
    resume();
  }
}

void Account::pause() {
  if (!std::exchange(budget_.has_warned_, true)) {
    XFER_WARN(FI_LOG_EP_DATA,
              "%s holds %zu messages that no receive has matched, so their senders wait: post the receives, or raise "
              "FI_XFER_UNEXPECTED_MESSAGES",
              session_.context().config.name.text().c_str(), budget_.held_messages_);
  }
  if (held_ <= kAlwaysHeld || !session_.has_feature(wire::kReclaims)) return;
  if (!linked()) {
    budget_.paused_.push_back(*this);
    session_.send(wire::kPause);
  }
  if (session_.is_open()) session_.connection().demand_poll();
}

void Account::resume() {
  unlink();
  if (!session_.context().is_closing()) session_.send(wire::kResume);
}

}  // namespace xfer::tagged
