// Posted receives and unexpected messages of one kind, tagged or not, over all links.
//
// Exact tags are found by hashing, whatever else is queued. Only a receive that ignores tag bits causes a walk.
// Messages mostly come in the order of their receives, so a receive is hashed only once a message has passed it by.
#pragma once

#include "engine/keyed_queues.hpp"
#include "engine/operation.hpp"

namespace xfer {

class Matcher {
 public:
  void add(Receive& receive) { fresh_.push_back(receive); }

  void remove(Receive& receive) {
    List<Receive, ByAge>::remove(receive);
    if (List<Receive, ByTag>::holds(receive)) [[unlikely]]
      remove_from_index(receive);
  }

  // The oldest receive that takes this message.
  Receive* find_receive(const Peer* peer, uint64_t tag) {
    Receive* next = find_next(peer, tag);
    return next != nullptr ? next : index_and_find(peer, tag);
  }

  // The same with no call, but null unless that is the oldest of the fresh ones. take_next() removes it.
  [[gnu::always_inline]] Receive* find_next(const Peer* peer, uint64_t tag) {
    if (fresh_.empty()) [[unlikely]]
      return nullptr;
    Receive& first = fresh_.front();
    if (!takes(first.source, first.tag, first.ignore, peer, tag)) [[unlikely]]
      return nullptr;
    if (indexed_.empty()) [[likely]]
      return &first;
    const bool older = !masked_.empty() || (undirected_ != 0 && find_exact(nullptr, tag) != nullptr) ||
                       (directed_ != 0 && find_exact(peer, tag) != nullptr);
    return older ? nullptr : &first;
  }
  static void take_next(Receive& receive) { List<Receive, ByAge>::remove(receive); }

  // False only if no message is there for a receive with these arguments.
  [[nodiscard]] [[gnu::always_inline]] bool may_have_message(uint64_t tag, uint64_t ignore) const {
    if (messages_.empty()) [[likely]]
      return false;
    return ignore != 0 || by_tag_.find(hash(nullptr, tag),
                                       [&](const Unexpected& each) { return each.envelope.tag == tag; }) != nullptr;
  }

  // The oldest message that a receive with these arguments takes.
  Unexpected* find_message(const Peer* source, uint64_t tag, uint64_t ignore) {
    return messages_.empty() ? nullptr : search_messages(source, tag, ignore);
  }

  void add(Unexpected& message);
  void remove(Unexpected& message);

  // Makes the receives that are directed at `from` wait for `to` instead, in their old places.
  void redirect(const Peer& from, Peer& to);

  void shrink() {
    exact_.shrink();
    by_tag_.shrink();
    by_source_.shrink();
  }

  // In order of age.
  List<Receive, ByAge>& receives() {
    index_fresh();
    return indexed_;
  }
  List<Unexpected, ByAge>& messages() { return messages_; }

 private:
  static bool takes(const Peer* source, uint64_t wanted, uint64_t ignore, const Peer* peer, uint64_t tag) {
    return ((wanted ^ tag) & ~ignore) == 0 && (source == nullptr || source == peer);
  }
  static uint64_t hash(const Peer* peer, uint64_t tag) {
    return (tag ^ reinterpret_cast<uintptr_t>(peer) * 0xd6e8feb86659fd93) * 0x9e3779b97f4a7c15;
  }
  static uint64_t hash_receive(const Receive& receive) { return hash(receive.source, receive.tag); }
  static uint64_t hash_tag(const Unexpected& message) { return hash(nullptr, message.envelope.tag); }
  static uint64_t hash_source(const Unexpected& message) { return hash(message.envelope.peer, message.envelope.tag); }

  size_t& exact_count(const Receive& receive) { return receive.source != nullptr ? directed_ : undirected_; }

  [[gnu::always_inline]] Receive* find_exact(const Peer* source, uint64_t tag) {
    return exact_.find(hash(source, tag),
                       [&](Receive& receive) { return receive.tag == tag && receive.source == source; });
  }
  void index_fresh();
  void remove_from_index(Receive& receive);
  Receive* index_and_find(const Peer* peer, uint64_t tag);
  Receive* find_masked(const Peer* peer, uint64_t tag, Receive* oldest);
  Unexpected* search_messages(const Peer* source, uint64_t tag, uint64_t ignore);

  uint64_t posts_ = 0;
  size_t directed_ = 0;
  size_t undirected_ = 0;
  List<Receive, ByAge> indexed_;  // each older than all that are fresh
  List<Receive, ByAge> fresh_;
  List<Receive, ByTag> masked_;
  KeyedQueues<Receive, ByTag, hash_receive> exact_;

  List<Unexpected, ByAge> messages_;
  KeyedQueues<Unexpected, ByTag, hash_tag> by_tag_;
  KeyedQueues<Unexpected, BySource, hash_source> by_source_;
};

}  // namespace xfer
