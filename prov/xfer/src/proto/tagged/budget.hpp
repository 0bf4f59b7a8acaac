// The bounds on unexpected payload and on the number of unexpected messages.
//
// A peer may send eager payload only as far as it has been granted an allowance out of the budget. A sender that runs
// out asks for more and waits for the answer; if the budget is spent, it offers its messages instead of sending them.
// When grants run short, idle peers are asked for what they hold. At the limit on messages, the peers that make up the
// pile are asked to pause; what is on its way is still held.
#pragma once

#include "session/session.hpp"

namespace xfer::tagged {

// What a message costs, as allowance and as unexpected payload.
inline size_t budget_cost(size_t length) { return length > kShortPayload ? length : 0; }

class Account;

// The endpoint's totals.
class Budget {
 public:
  [[nodiscard]] uint64_t held_bytes() const { return held_bytes_; }
  [[nodiscard]] bool holds_messages() const { return held_messages_ != 0; }
  // Due at each sweep, before the accounts' reviews.
  void review(const Settings& settings);

 private:
  friend Account;

  uint64_t granted_ = 0;  // over all sessions; with held_bytes_ it stays within the budget
  uint64_t held_bytes_ = 0;
  size_t held_messages_ = 0;
  List<Account> paused_;
  bool ran_short_ = false;  // since the last review
  bool recalls_ = false;    // in this one
  bool has_warned_ = false;
};

// One peer's share.
class Account : public ListNode<> {
 public:
  Account(Budget& budget, Session& session) : budget_(budget), session_(session) {}

  // Returns the allowance that a new session starts with.
  uint64_t open();
  void close();
  // What a stored session has been granted stays booked in the budget.
  [[nodiscard]] uint64_t granted() const { return granted_; }
  void restore(uint64_t granted);
  // The session is open again, and the peer has returned its allowance.
  void on_rested();

  // For an eager message that is beginning to arrive. Throws a wire::Violation if the peer had no allowance for it.
  void charge(size_t length, uint8_t flags);
  // The same if that neither throws nor calls for a top-up. False if it has done nothing.
  bool charge_quietly(size_t length) {
    if (granted_ < length + target_ / 2) return false;
    book(-length);
    spending_ = true;
    return true;
  }
  // Grants more if the peer is running low and the budget has room. Due once a message has been matched or held.
  void top_up() {
    if (granted_ < target_ / 2) grant_unasked();
  }

  // For a message of the peer's that is held, with so many bytes of budget.
  void on_held(size_t bytes);
  void on_released(size_t bytes);
  // For payload that joins or leaves a held message.
  void on_resized(size_t from, size_t to) { budget_.held_bytes_ += to - from; }
  [[nodiscard]] bool holds_messages() const { return held_ != 0; }

  void on_want(uint64_t length);
  void on_return(uint64_t bytes);
  // Due at each sweep, while the session is open.
  void review();

 private:
  friend Budget;

  [[nodiscard]] const Settings& settings() const { return session_.context().settings(); }
  [[nodiscard]] uint64_t fair_share() const;
  [[nodiscard]] uint64_t room() const;
  [[nodiscard]] std::optional<uint64_t> lack_for(uint64_t length) const;
  uint64_t shortfall();
  // The sum wraps around, so a negated number takes allowance back.
  void book(uint64_t bytes) {
    granted_ += bytes;
    budget_.granted_ += bytes;
  }
  void grant(wire::Grant grant);
  void grant_unasked();
  void pause();
  void resume();

  Budget& budget_;
  Session& session_;
  uint64_t granted_ = 0;
  uint64_t target_ = 0;
  uint64_t refused_ = 0;   // the length of a kWant that met a spent budget, until the next grant
  size_t held_ = 0;        // messages
  bool spending_ = false;  // it has used allowance or asked for some since the last review
  bool recalled_ = false;  // a kRecall is unanswered
};

}  // namespace xfer::tagged
