// Posted receives and unexpected messages of one kind, tagged or not, over all links.
//
// Exact tags are found by hashing, whatever else is queued. Only a receive that ignores tag bits causes a walk.
#pragma once

#include "engine/keyed_queues.hpp"
#include "engine/operation.hpp"

namespace xfer {

class Matcher {
 public:
  void add(Receive& receive) {
    receive.order = ++posts_;
    receives_.push_back(receive);
    if (receive.ignore != 0) {
      masked_.push_back(receive);
    } else {
      exact_.push(receive);
      ++exact_count(receive);
    }
  }

  void remove(Receive& receive) {
    receives_.remove(receive);
    if (receive.ignore != 0) {
      masked_.remove(receive);
    } else {
      exact_.remove(receive);
      --exact_count(receive);
    }
  }

  // The oldest receive that takes this message.
  Receive* find_receive(const Peer* peer, uint64_t tag) {
    Receive* oldest = undirected_ != 0 ? find_exact(nullptr, tag) : nullptr;
    if (directed_ != 0) {
      Receive* other = find_exact(peer, tag);
      if (other != nullptr && (oldest == nullptr || other->order < oldest->order)) oldest = other;
    }
    return masked_.empty() ? oldest : find_masked(peer, tag, oldest);
  }

  // The oldest message that a receive with these arguments takes.
  Unexpected* find_message(const Peer* source, uint64_t tag, uint64_t ignore) {
    return messages_.empty() ? nullptr : search_messages(source, tag, ignore);
  }

  void add(Unexpected& message);
  void remove(Unexpected& message);

  // Makes the receives that are directed at `from` wait for `to` instead, in their old places.
  void redirect(const Peer& from, Peer& to);

  List<Receive, ByAge>& receives() { return receives_; }
  List<Unexpected, ByAge>& messages() { return messages_; }

 private:
  static uint64_t hash(const Peer* peer, uint64_t tag) {
    return (tag ^ reinterpret_cast<uintptr_t>(peer) * 0xd6e8feb86659fd93) * 0x9e3779b97f4a7c15;
  }
  static uint64_t hash_receive(const Receive& receive) { return hash(receive.source, receive.tag); }
  static uint64_t hash_tag(const Unexpected& message) { return hash(nullptr, message.envelope.tag); }
  static uint64_t hash_source(const Unexpected& message) { return hash(message.envelope.peer, message.envelope.tag); }

  size_t& exact_count(const Receive& receive) { return receive.source != nullptr ? directed_ : undirected_; }

  Receive* find_exact(const Peer* source, uint64_t tag) {
    return exact_.find(hash(source, tag),
                       [&](Receive& receive) { return receive.tag == tag && receive.source == source; });
  }
  Receive* find_masked(const Peer* peer, uint64_t tag, Receive* oldest);
  Unexpected* search_messages(const Peer* source, uint64_t tag, uint64_t ignore);

  uint64_t posts_ = 0;
  size_t directed_ = 0;
  size_t undirected_ = 0;
  List<Receive, ByAge> receives_;
  List<Receive, ByTag> masked_;
  KeyedQueues<Receive, ByTag, hash_receive> exact_;

  List<Unexpected, ByAge> messages_;
  KeyedQueues<Unexpected, ByTag, hash_tag> by_tag_;
  KeyedQueues<Unexpected, BySource, hash_source> by_source_;
};

}  // namespace xfer
