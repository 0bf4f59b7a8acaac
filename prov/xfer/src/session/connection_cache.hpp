// Which sessions may have a connection, on the links that limit them: it paces dials, and has idle connections closed.
//
// A dial waits for its turn while many are under way or the cache is full. A caller is taken a little beyond the limit,
// and one dial always is, so that neither kind can shut the other out.
#pragma once

#include <array>
#include <random>

#include "link/link.hpp"

namespace xfer {

// A session, as the cache knows it.
class Tenant : public ListNode<Tenant> {
 protected:
  ~Tenant() = default;

  // It may dial now, having waited so long.
  virtual void on_turn(Duration waited) = 0;
  // Whether its connection has carried anything since the last call.
  virtual bool was_used() = 0;
  [[nodiscard]] virtual bool is_busy() const = 0;
  // It is to close its connection, once the peer agrees.
  virtual void on_evicted() = 0;

 private:
  friend class ConnectionCache;

  enum Place : uint8_t {
    kWaiting,
    kDue,  // waiting too, in the round that is being served
    kDialling,
    kOpen,
    kClosing,
    kUncounted,  // its peer cannot agree to a close, or is slow to answer. It must not keep others waiting
    kNone,
  };

  Time since_{};
  Place place_ = kNone;
  bool has_dialled_ = false;
};

class ConnectionCache {
 public:
  // So many dials keep a connection manager busy, and stay far below a listener's backlog of 1024.
  static constexpr size_t kMostDials = 64;
  // How long a busy connection may keep a place that is wanted.
  static constexpr Duration kTurn = std::chrono::milliseconds(100);

  // A dial or a close that takes longer than `patience` no longer counts.
  ConnectionCache(Duration patience, uint64_t seed) : patience_(patience), random_(seed) {}
  // The links share the limit that is lowest.
  void add_link(const Link& link) { links_.push_back(&link); }

  // Whether the tenant may dial now. If not, on_turn follows.
  bool admit_dial(Tenant& tenant);
  [[nodiscard]] bool has_room_for_caller() const;
  // Callers that have been slow to greet do not count either.
  void set_slow_callers(size_t count) { slow_callers_ = count; }
  // These three are for a tenant with a connection, dialled or accepted.
  void on_open(Tenant& tenant, bool can_close);
  void on_used(Tenant& tenant);
  void on_closing(Tenant& tenant);
  // It has no channel, and waits for none.
  void release(Tenant& tenant);

  void tick(Time now);
  [[nodiscard]] bool has_work() const { return waiting() != 0 || excess() > 0; }
  [[nodiscard]] size_t waiting() const { return counts_[Tenant::kWaiting] + counts_[Tenant::kDue]; }
  [[nodiscard]] size_t limit() const;

 private:
  [[nodiscard]] size_t counted() const;
  [[nodiscard]] bool may_dial() const;
  [[nodiscard]] ptrdiff_t excess() const;
  void move(Tenant& tenant, Tenant::Place place);
  void evict();
  void begin_round();

  const Duration patience_;
  std::vector<const Link*> links_;
  std::minstd_rand random_;
  std::array<List<Tenant, Tenant>, Tenant::kNone> lists_;  // each with its oldest first, and kOpen by last use
  std::array<size_t, Tenant::kNone> counts_{};
  size_t dialled_ = 0;  // the counted connections that this side has dialled
  size_t slow_callers_ = 0;
  Time now_{};
  Time short_since_ = Time::max();  // of places, with no idle connection to close
};

}  // namespace xfer
