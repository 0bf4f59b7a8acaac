// Resolving keys. An initiator keeps copies of the entries of a peer's regions, and the target says when one is void.
//
// A miss is usually transient, so it forces one refresh and logs nothing. Only a second miss fails, and that one dumps.
#pragma once

#include <unordered_map>

#include "proto/rma/wire.hpp"
#include "session/session.hpp"

namespace xfer::rma {

// The initiator's copy of one entry.
struct View {
  using Cover = std::vector<wire::Extent>;

  wire::RegionInfo info;
  std::vector<Cover> covers;  // one for each NIC, and none if the target's CPU serves the region
  NicSet known = 0;           // that have a cover, or have been asked about
};

class Directory {
 public:
  struct Query {
    const char* kind;         // for messages
    unsigned access;          // that it needs
    uint64_t lookups_before;  // a later lookup is a refresh for this query too
    bool has_failed;          // after a refresh too, and only wants the peer's regions for its dump
  };

  enum class Resolution : uint8_t { kResolved, kWaiting, kFailed };

  // `lookups` counts those of the whole endpoint.
  Directory(Session& session, uint64_t& lookups) : session_(session), lookups_(lookups) {}

  // Fills in the generations of the targets, or else `failure`.
  Resolution resolve(Targets& targets, const Query& query, Error& failure);
  // The entry that a resolved target relies on, if it still stands.
  [[nodiscard]] const View* view_of(const wire::Target& target) const;
  // Asks for the covers that the session's lanes need, once. Nothing waits for the answer.
  void widen(uint64_t key);
  void forget(uint64_t key) { views_.erase(key); }
  [[nodiscard]] bool is_waiting() const { return lookup_.has_value(); }
  // At the end of a session.
  void clear();

  void on_entry(wire::Reader reader);
  void on_extents(wire::Reader reader);
  void on_refusal(wire::Reader reader);
  void on_invalidate(uint64_t key);

 private:
  struct Lookup {
    uint64_t key;
    uint64_t number;
  };

  // What the peer said when it could not resolve a lookup.
  struct Refusal : Lookup {
    uint64_t region_count;
    std::vector<wire::RegionInfo> nearest;
  };

  Resolution miss(const wire::Target& target, const Query& query, Error& failure);
  [[nodiscard]] std::optional<Error> objection(const wire::Target& target, const Query& query) const;
  void dump(const Error& failure);
  Lookup take_lookup();

  Session& session_;
  uint64_t& lookups_;
  std::unordered_map<uint64_t, View> views_;
  std::optional<Lookup> lookup_;    // the one that is unanswered
  std::optional<Refusal> refusal_;  // the latest
};

}  // namespace xfer::rma
