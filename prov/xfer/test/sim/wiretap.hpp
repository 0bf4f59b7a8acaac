// What can be learnt of sessions by reading their frames.
#pragma once

#include <map>
#include <optional>

#include "sim/check.hpp"
#include "sim/frames.hpp"

namespace xfer::sim {

// One endpoint's side of a session, over all of its connections. A frame that is sent again counts once.
struct Account {
  struct Kind {
    uint64_t count = 0;
    std::array<std::byte, 64> latest{};  // the start of what follows the header, tag and CQ data
  };

  [[nodiscard]] uint64_t count(wire::Type type) const { return kinds.contains(type) ? kinds.at(type).count : 0; }

  template <typename Body>
  [[nodiscard]] Body latest(wire::Type type) const {
    static_assert(sizeof(Body) <= sizeof(Kind::latest));
    SIM_CHECK(count(type) != 0);
    return load<Body>(kinds.at(type).latest.data());
  }

  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t granted = 0;                // eager payload that it has allowed, and has not had yet
  std::map<uint8_t, Kind> kinds;       // of the frames sent, by type
  std::map<uint64_t, bool> described;  // by key: whether it has sent an entry, and no invalidation since
};

// By session and incarnation.
using Accounts = std::map<std::pair<uint64_t, uint64_t>, Account>;

// Reads what one end of a connection sends and is given. The latter may be malformed.
class Wiretap {
 public:
  explicit Wiretap(Accounts& accounts) : accounts_(accounts) {}

  void on_sent(Bytes frame);
  void on_received(Bytes frame);

  // Whether a kHello has been accepted.
  [[nodiscard]] bool has_session() const { return account_ != nullptr; }
  // These two need a session.
  [[nodiscard]] const Account& account() const { return *account_; }
  [[nodiscard]] const Account& peer_account() const { return accounts_[{ours->session, theirs->incarnation}]; }

  std::optional<wire::Greeting> ours;
  std::optional<wire::Greeting> theirs;

 private:
  void on_greeting(std::optional<wire::Greeting>& greeting, Bytes frame);

  Accounts& accounts_;
  Account* account_ = nullptr;
  uint64_t number_ = 0;    // of the frame sent last
  bool has_left_ = false;  // nothing may follow a kRest
};

}  // namespace xfer::sim
