// Resolving keys. An initiator keeps copies of the entries of a peer's regions, and the target says when one is void.
//
// A miss is usually transient, so it forces one refresh and logs nothing. Only a second miss fails, and that one dumps.
#pragma once

#include <unordered_map>
#include <vector>

#include "proto/rma/wire.hpp"
#include "session/session.hpp"

namespace xfer::rma {

// The initiator's copy of one entry.
struct View {
  using Cover = std::vector<wire::Extent>;

  wire::RegionInfo info;
  std::vector<Cover> covers;          // one for each NIC, and none if the target's CPU serves the region
  std::optional<uint64_t> changes{};  // if it is watched: the target's count, while which the covers are sure to stand
  wire::Extent whole{};               // the first cover, if that is one extent and not watched
  NicSet known = 0;                   // that have a cover, or have been asked about
  bool is_on_gpu = false;
};

class Directory {
 public:
  struct Query {
    const char* kind;         // for messages
    unsigned access;          // that it needs
    uint64_t lookups_before;  // a later lookup is a refresh for this query too
    bool has_failed;          // after a refresh too, and only wants the peer's regions for its dump
  };

  enum class Miss : uint8_t {
    kAsked,  // a lookup of that key is out
    kFull,   // too many others are
    kFailed,
  };

  // `lookups` counts those of the whole endpoint.
  Directory(Session& session, uint64_t& lookups) : session_(session), lookups_(lookups) {}

  // Fills in the generation of a target, and returns its view. Null for a miss.
  const View* resolve(wire::Target& target, const Query& query) {
    const View* view = find(target.key);
    if (view == nullptr || query.has_failed || !view->info.covers(target.address, target.length) ||
        !view->info.allows(query.access))
      return nullptr;
    target.generation = view->info.generation;
    return view;
  }
  Miss miss(const wire::Target& target, const Query& query, Error& failure);
  // The entry that a resolved target relies on, if it still stands.
  [[nodiscard]] const View* view_of(const wire::Target& target);
  // Asks for the covers that the session's lanes need, once. Nothing waits for the answer.
  void widen(uint64_t key);
  void forget(uint64_t key) {
    recent_ = nullptr;
    views_.erase(key);
  }
  // Operations that have begun go on by the entry, and new ones look it up again.
  void expire(uint64_t key);
  void expire_all();
  [[nodiscard]] bool is_waiting() const { return !unanswered_.empty(); }
  // The number of the newest lookup, while it is waiting. Answers come in order.
  [[nodiscard]] uint64_t newest_lookup() const { return unanswered_.back().number; }
  // At the end of a session.
  void clear();

  // These two return the number of the lookup.
  uint64_t on_entry(uint8_t flags, wire::Reader reader);
  uint64_t on_refusal(wire::Reader reader);
  void on_extents(uint8_t flags, wire::Reader reader);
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

  View* find(uint64_t key) { return recent_ != nullptr && recent_->info.key == key ? recent_ : search(key); }
  View* search(uint64_t key);
  [[nodiscard]] std::optional<Error> objection(const Refusal& refusal, const wire::Target& target,
                                               const Query& query) const;
  void dump(const Refusal& refusal, const Error& failure);
  Lookup take_lookup();

  Session& session_;
  uint64_t& lookups_;
  std::unordered_map<uint64_t, View> views_;
  View* recent_ = nullptr;
  std::vector<Lookup> unanswered_;
  std::vector<Refusal> refusals_;  // the latest, one for each key
};

}  // namespace xfer::rma
