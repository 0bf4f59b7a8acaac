// A hash table whose items of one key come out in the order that they went in.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "base/list.hpp"
#include "base/shrinking.hpp"

namespace xfer::tagged {

// `Hash` gives an item's hash, of which the top bits count. Each bucket is a ring of ListNode<Tag>.
template <typename T, typename Tag, uint64_t (*Hash)(const T&)>
class KeyedQueues {
 public:
  [[nodiscard]] bool empty() const { return size_ == 0; }

  void push(T& item) {
    if (size_ == limit_) [[unlikely]]
      rehash(64 - shift_ + 1);
    ++size_;
    append(item);
  }

  void remove(T& item) {
    Node& node = item;
    Node*& first = buckets_[Hash(item) >> shift_];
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
      if (accept(static_cast<T&>(*node))) return static_cast<T*>(node);
      node = node->next;
    } while (node != first);
    return nullptr;
  }

  void shrink() {
    if (is_oversized(size_, buckets_.size(), sizeof(void*)))
      rehash(std::max<unsigned>(kFirstBits, std::bit_width(size_)));
  }

 private:
  using Node = ListNode<Tag>;
  static constexpr unsigned kFirstBits = 8;

  void append(T& item) {
    Node& node = item;
    Node*& first = buckets_[Hash(item) >> shift_];
    if (first == nullptr) {
      first = node.next = node.previous = &node;
    } else {
      node.link_before(*first);
    }
  }

  [[gnu::noinline]] void rehash(unsigned bits) {
    const ShrinkingVector<Node*> old = std::exchange(buckets_, ShrinkingVector<Node*>(size_t{1} << bits));
    shift_ = 64 - bits;
    limit_ = size_t{3} << (bits - 1);
    for (Node* node : old) {
      if (node != nullptr) node->previous->next = nullptr;
      while (node != nullptr) append(static_cast<T&>(*std::exchange(node, node->next)));
    }
  }

  ShrinkingVector<Node*> buckets_ = ShrinkingVector<Node*>(size_t{1} << kFirstBits);
  unsigned shift_ = 64 - kFirstBits;
  size_t size_ = 0;
  size_t limit_ = size_t{3} << (kFirstBits - 1);  // so there are at most 4/3 buckets for each item
};

}  // namespace xfer::tagged
