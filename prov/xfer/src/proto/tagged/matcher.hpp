// Posted receives and unexpected messages of one kind, tagged or not, over all links.
//
// Programs use few masks, so both are hashed under each mask in use, and only masks beyond a handful cause a walk.
// Messages mostly come in the order of their receives, so nothing is hashed until a search has passed it by.
#pragma once

#include <vector>

#include "memory/buffer.hpp"
#include "proto/tagged/keyed_queues.hpp"

namespace xfer::tagged {

// A peer, as receives and messages refer to it.
class Source;

// What a receive is matched against, and what its completion reports.
struct Envelope {
  // Without constructors, GCC 11 would keep what follows an Envelope out of its padding.
  Envelope() = default;
  Envelope(Source* from, uint64_t its_tag, uint64_t cq_data, size_t bytes, uint8_t frame_flags = 0)
      : source(from), tag(its_tag), data(cq_data), length(bytes), flags(frame_flags) {}

  Source* source;
  uint64_t tag;
  uint64_t data;
  size_t length;
  uint8_t flags = 0;

  // For a rare call. Passing the envelope itself would make the compiler keep it in memory on the common path too.
  [[nodiscard]] Envelope copy() const { return {source, tag, data, length, flags}; }
};

struct ByAge;

struct Receive : ListNode<ByAge>, ListNode<ByKey> {
  // In one byte, so that the usual case takes one test.
  enum Manner : uint8_t { kReported = 1, kOnGpu = 2 };

  [[nodiscard]] bool is_reported() const { return (manner & kReported) != 0; }
  [[nodiscard]] bool is_on_gpu() const { return (manner & kOnGpu) != 0; }
  [[nodiscard]] bool is_multi() const { return !tagged && multi; }

  Source* source;  // null for any
  uint64_t tag;
  uint64_t ignore;
  uint64_t order;  // of posting
  void* context;
  bool tagged;
  uint8_t manner;
  bool hashed;  // only while it is linked by key
  Buffer buffer;

  // Only if it is not tagged.
  bool multi;
  Receive* whole;  // the multi-receive buffer that this is a slice of
  size_t used;
  size_t landing;  // slices that have not completed
};

// A message's place in each of the tables that can hold it.
using KeyNodes = std::array<ListNode<ByKey>, 3>;

// A message that found no receive.
struct Unexpected : ListNode<ByAge>, KeyNodes {
  enum class Form : uint8_t {
    kWhole,
    kArriving,  // more frames are to come
    kOffered,   // the payload is with the sender
    kLost,      // its session ended first
  };

  [[no_unique_address]] Envelope envelope;  // so that what follows fills its padding
  Form form;
  bool claimed = false;
  bool is_old = false;  // a datagram that a sweep has seen
  Copy payload;         // or the wire::Offer, and as many further keys as fit
};
// With its share of the three tables, a message without payload costs at most 192 bytes.
static_assert(sizeof(Unexpected) <= 168);

// What a receive looks at: which bits of the tag, and whether the source.
struct Mask {
  static Mask of(const Source* source, uint64_t ignore) { return {ignore, source != nullptr ? kDirected : 0}; }

  [[nodiscard]] uint64_t hash(const Source* source, uint64_t tag) const {
    return ((tag | ignore) ^ reinterpret_cast<uintptr_t>(source) * source_factor) * 0x9e3779b97f4a7c15;
  }
  bool operator==(const Mask&) const = default;

  static constexpr uint64_t kDirected = 0xd6e8feb86659fd93;

  uint64_t ignore;
  uint64_t source_factor;
};

inline bool takes(const Source* source, uint64_t wanted, uint64_t ignore, const Source* peer, uint64_t tag) {
  return ((wanted ^ tag) & ~ignore) == 0 && (source == nullptr || source == peer);
}

class PostedReceives {
 public:
  void add(Receive& receive) { fresh_.push_back(receive); }

  [[gnu::always_inline]] void remove(Receive& receive) {
    List<Receive, ByAge>::remove(receive);
    if (List<Receive, ByKey>::holds(receive)) [[unlikely]]
      remove_from_index(receive);
  }

  // The oldest receive that takes this message.
  Receive* find(const Source* peer, uint64_t tag) {
    if (Receive* next = find_next(peer, tag)) return next;
    index_fresh();
    return find_indexed(peer, tag);
  }

  // Whether no message has passed a receive by.
  [[nodiscard]] bool is_in_order() const { return indexed_.empty(); }

  // As find with no call, but null unless that is the oldest of the fresh ones.
  template <bool InOrder = false>
  [[gnu::always_inline]] Receive* find_next(const Source* peer, uint64_t tag) {
    if (fresh_.empty() || !accepts(fresh_.front(), peer, tag)) [[unlikely]]
      return nullptr;
    if (InOrder || is_in_order()) [[likely]]
      return &fresh_.front();
    return may_be_indexed(peer, tag) ? nullptr : &fresh_.front();
  }

  // The oldest of those that a message has passed by, which are older than all others. It allocates nothing.
  [[nodiscard, gnu::pure]] Receive* find_indexed(const Source* peer, uint64_t tag) const;

  // Makes the receives that are directed at `from` wait for `to` instead, in their old places.
  void redirect(const Source& from, Source& to);
  void shrink() { hashed_.shrink(); }

  // In order of age.
  List<Receive, ByAge>& all() {
    index_fresh();
    return indexed_;
  }

 private:
  static constexpr size_t kMostMasks = 8;

  struct Key {
    static constexpr size_t kItemsPerFourBuckets = 6;

    static uint64_t hash(const Receive& each) { return Mask::of(each.source, each.ignore).hash(each.source, each.tag); }
    static ListNode<ByKey>& node_of(Receive& receive) { return receive; }
    static Receive& item_of(ListNode<ByKey>& node) { return static_cast<Receive&>(node); }
  };

  struct UsedMask {
    Mask mask;
    size_t receives;
  };

  static bool accepts(const Receive& receive, const Source* peer, uint64_t tag) {
    return takes(receive.source, receive.tag, receive.ignore, peer, tag);
  }

  // The oldest with that mask. A bucket is in order of age only among those of one key.
  [[nodiscard]] [[gnu::always_inline]] Receive* find_hashed(const Mask& mask, const Source* peer, uint64_t tag) const {
    return hashed_.find(mask.hash(peer, tag), [&](const Receive& each) {
      return accepts(each, peer, tag) && Mask::of(each.source, each.ignore) == mask;
    });
  }
  [[nodiscard]] [[gnu::always_inline]] bool may_be_indexed(const Source* peer, uint64_t tag) const {
    for (const UsedMask* used = masks_.data(); used->receives != 0; ++used) {
      if (find_hashed(used->mask, peer, tag) != nullptr) return true;
    }
    return !unhashed_.empty();
  }

  UsedMask& entry_for(const Receive& receive);
  void index_fresh();
  void remove_from_index(Receive& receive);

  List<Receive, ByAge> indexed_;  // each older than all that are fresh
  List<Receive, ByAge> fresh_;
  List<Receive, ByKey> unhashed_;  // those whose mask found no room
  KeyedQueues<Receive, Key> hashed_;
  std::array<UsedMask, kMostMasks + 1> masks_{};  // those in use come first, and the last never is
  uint64_t posts_ = 0;
};

class UnexpectedMessages {
 public:
  void add(Unexpected& message);
  void remove(Unexpected& message);

  // With no call. False only if no message is there for a receive with these arguments.
  [[nodiscard]] [[gnu::always_inline]] bool may_have(const Source* source, uint64_t tag, uint64_t ignore) const {
    if (messages_.empty()) [[likely]]
      return false;
    const Table* table = table_for(Mask::of(source, ignore));
    return table == nullptr || find_in(*table, source, tag, ignore) != nullptr;
  }

  // The oldest message that a receive with these arguments takes.
  Unexpected* find(const Source* source, uint64_t tag, uint64_t ignore) {
    return messages_.empty() ? nullptr : search(source, tag, ignore);
  }

  void shrink() {
    for (Table& table : tables_) table.shrink();
  }

  // In order of age.
  List<Unexpected, ByAge>& all() { return messages_; }

 private:
  struct Key {
    static constexpr size_t kItemsPerFourBuckets = 9;

    [[nodiscard]] uint64_t hash(const Unexpected& each) const {
      return mask.hash(each.envelope.source, each.envelope.tag);
    }
    ListNode<ByKey>& node_of(Unexpected& message) const { return message[place]; }
    Unexpected& item_of(ListNode<ByKey>& node) const {
      return static_cast<Unexpected&>(*reinterpret_cast<KeyNodes*>(&node - place));
    }

    Mask mask;
    size_t place;  // among the KeyNodes
  };
  using Table = KeyedQueues<Unexpected, Key>;

  [[nodiscard]] [[gnu::always_inline]] const Table* table_for(const Mask& mask) const {
    for (const Table& table : tables_) {
      if (table.key().mask == mask) return &table;
    }
    return nullptr;
  }
  [[gnu::always_inline]] static Unexpected* find_in(const Table& table, const Source* source, uint64_t tag,
                                                    uint64_t ignore) {
    return table.find(table.key().mask.hash(source, tag), [&](const Unexpected& each) {
      return takes(source, tag, ignore, each.envelope.source, each.envelope.tag);
    });
  }

  Unexpected* search(const Source* source, uint64_t tag, uint64_t ignore);
  void hash_under(const Mask& mask);

  List<Unexpected, ByAge> messages_;
  std::vector<Table> tables_;  // each has every message
  size_t count_ = 0;
  size_t walked_ = 0;  // messages that searches have passed by since a table was last made
  size_t tables_made_ = 0;
};

struct Matcher {
  PostedReceives receives;
  UnexpectedMessages messages;
};

}  // namespace xfer::tagged
