// Posted receives and unexpected messages of one kind, tagged or not, over all links.
//
// Exact tags are found by hashing, whatever else is queued. Only a receive that ignores tag bits causes a walk.
// Messages mostly come in the order of their receives, so a receive is hashed only once a message has passed it by.
#pragma once

#include "memory/buffer.hpp"
#include "proto/tagged/keyed_queues.hpp"

namespace xfer::tagged {

// A peer, as receives and messages refer to it.
class Source;

// What a receive is matched against, and what its completion reports.
struct Envelope {
  Source* source;
  uint64_t tag;
  uint64_t data;
  size_t length;
  uint8_t flags;

  // For a rare call. Passing the envelope itself would make the compiler keep it in memory on the common path too.
  [[nodiscard]] Envelope copy() const { return {source, tag, data, length, flags}; }
};

struct ByAge;
struct ByTag;
struct BySource;

struct Receive : ListNode<ByAge>, ListNode<ByTag> {
  [[nodiscard]] bool is_multi() const { return !tagged && multi; }

  Source* source;  // null for any
  uint64_t tag;
  uint64_t ignore;
  uint64_t order;  // of posting
  void* context;
  bool tagged;
  bool report;
  Buffer buffer;

  // Only if it is not tagged.
  bool multi;
  Receive* whole;  // the multi-receive buffer that this is a slice of
  size_t used;
  size_t landing;  // slices that have not completed
};

// A message that found no receive.
struct Unexpected : ListNode<ByAge>, ListNode<ByTag>, ListNode<BySource> {
  enum class Form : uint8_t {
    kWhole,
    kArriving,  // more frames are to come
    kOffered,   // the payload is with the sender
    kLost,      // its session ended first
  };

  Envelope envelope;
  Form form;
  bool claimed = false;
  Copy payload;  // or the wire::Offer, and as many further keys as fit
};
// With its share of the two hash tables, a message without payload costs at most 192 bytes.
static_assert(sizeof(Unexpected) <= 168);

class Matcher {
 public:
  void add(Receive& receive) { fresh_.push_back(receive); }

  void remove(Receive& receive) {
    List<Receive, ByAge>::remove(receive);
    if (List<Receive, ByTag>::holds(receive)) [[unlikely]]
      remove_from_index(receive);
  }

  // The oldest receive that takes this message.
  Receive* find_receive(const Source* source, uint64_t tag) {
    Receive* next = find_next(source, tag);
    return next != nullptr ? next : index_and_find(source, tag);
  }

  // The same with no call, but null unless that is the oldest of the fresh ones. take_next() removes it.
  [[gnu::always_inline]] Receive* find_next(const Source* source, uint64_t tag) {
    if (fresh_.empty()) [[unlikely]]
      return nullptr;
    Receive& first = fresh_.front();
    if (!takes(first.source, first.tag, first.ignore, source, tag)) [[unlikely]]
      return nullptr;
    if (indexed_.empty()) [[likely]]
      return &first;
    const bool older = !masked_.empty() || (undirected_ != 0 && find_exact(nullptr, tag) != nullptr) ||
                       (directed_ != 0 && find_exact(source, tag) != nullptr);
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
  Unexpected* find_message(const Source* source, uint64_t tag, uint64_t ignore) {
    return messages_.empty() ? nullptr : search_messages(source, tag, ignore);
  }

  void add(Unexpected& message);
  void remove(Unexpected& message);

  // Makes the receives that are directed at `from` wait for `to` instead, in their old places.
  void redirect(const Source& from, Source& to);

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
  static bool takes(const Source* source, uint64_t wanted, uint64_t ignore, const Source* peer, uint64_t tag) {
    return ((wanted ^ tag) & ~ignore) == 0 && (source == nullptr || source == peer);
  }
  static uint64_t hash(const Source* peer, uint64_t tag) {
    return (tag ^ reinterpret_cast<uintptr_t>(peer) * 0xd6e8feb86659fd93) * 0x9e3779b97f4a7c15;
  }
  static uint64_t hash_receive(const Receive& receive) { return hash(receive.source, receive.tag); }
  static uint64_t hash_tag(const Unexpected& message) { return hash(nullptr, message.envelope.tag); }
  static uint64_t hash_source(const Unexpected& message) { return hash(message.envelope.source, message.envelope.tag); }

  size_t& exact_count(const Receive& receive) { return receive.source != nullptr ? directed_ : undirected_; }

  [[gnu::always_inline]] Receive* find_exact(const Source* source, uint64_t tag) {
    return exact_.find(hash(source, tag),
                       [&](Receive& receive) { return receive.tag == tag && receive.source == source; });
  }
  void index_fresh();
  void remove_from_index(Receive& receive);
  Receive* index_and_find(const Source* peer, uint64_t tag);
  Receive* find_masked(const Source* peer, uint64_t tag, Receive* oldest);
  Unexpected* search_messages(const Source* source, uint64_t tag, uint64_t ignore);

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

}  // namespace xfer::tagged
