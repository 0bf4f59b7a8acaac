// A hash table whose items of one key come out in the order that they went in.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "base/list.hpp"
#include "base/shrinking.hpp"

namespace xfer::tagged {

struct ByKey;

// Each bucket is a ring of ListNode<ByKey>. `Key` has hash(item), of which the top bits count, node_of(item),
// item_of(node), and the load at which the table doubles.
template <typename T, typename Key>
class KeyedQueues {
 public:
  explicit KeyedQueues(Key key = {}) : key_(key) {}

  [[nodiscard]] const Key& key() const { return key_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  // So that this many pushes cannot fail.
  void reserve(size_t count) {
    if (count > limit_) rehash(std::bit_width(count / Key::kItemsPerFourBuckets) + 2);
  }

  void push(T& item) {
    if (size_ == limit_) [[unlikely]]
      rehash(64 - shift_ + 1);
    ++size_;
    append(item);
  }

  void remove(T& item) {
    Node& node = key_.node_of(item);
    Node*& first = buckets_[key_.hash(item) >> shift_];
    if (first == &node) first = node.next == &node ? nullptr : node.next;
    node.unlink();
    --size_;
  }

  // The oldest item of that hash that `accept` takes.
  template <typename Accept>
  [[gnu::always_inline]] T* find(uint64_t hash, Accept accept) const {
    Node* const first = buckets_[hash >> shift_];
    if (first == nullptr) return nullptr;
    Node* node = first;
    do {
      if (T& item = key_.item_of(*node); accept(item)) return &item;
      node = node->next;
    } while (node != first);
    return nullptr;
  }

  void shrink() {
    if (is_oversized(size_, buckets_.size(), sizeof(void*)))
      rehash(std::max<unsigned>(kFirstBits, std::bit_width(size_)));
  }

 private:
  using Node = ListNode<ByKey>;
  static constexpr unsigned kFirstBits = 8;

  void append(T& item) {
    Node& node = key_.node_of(item);
    Node*& first = buckets_[key_.hash(item) >> shift_];
    if (first == nullptr) {
      first = node.next = node.previous = &node;
    } else {
      node.link_before(*first);
    }
  }

  [[gnu::noinline]] void rehash(unsigned bits) {
    const ShrinkingVector<Node*> old = std::exchange(buckets_, ShrinkingVector<Node*>(size_t{1} << bits));
    shift_ = 64 - bits;
    limit_ = Key::kItemsPerFourBuckets << (bits - 2);
    for (Node* node : old) {
      if (node != nullptr) node->previous->next = nullptr;
      while (node != nullptr) append(key_.item_of(*std::exchange(node, node->next)));
    }
  }

  [[no_unique_address]] Key key_;
  ShrinkingVector<Node*> buckets_ = ShrinkingVector<Node*>(size_t{1} << kFirstBits);
  unsigned shift_ = 64 - kFirstBits;
  size_t size_ = 0;
  size_t limit_ = Key::kItemsPerFourBuckets << (kFirstBits - 2);
};

}  // namespace xfer::tagged
