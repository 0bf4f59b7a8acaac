// An intrusive doubly linked list. It owns nothing and never allocates.
#pragma once

#include <cstddef>

namespace xfer {

// Inherit once for each list that an object can be on at the same time; `Tag` tells them apart.
template <typename Tag = void>
struct ListNode {
  ListNode* next = nullptr;
  ListNode* previous;  // only while it is linked

  [[nodiscard]] bool linked() const { return next != nullptr; }

  void link_before(ListNode& other) {
    next = &other;
    previous = other.previous;
    previous->next = this;
    other.previous = this;
  }

  void unlink() {
    previous->next = next;
    next->previous = previous;
    next = nullptr;
  }
};

template <typename T, typename Tag = void>
class List {
 public:
  using Node = ListNode<Tag>;

  // The item that it points at may be removed; the one after it may not.
  class Iterator {
   public:
    explicit Iterator(Node* node) : node_(node), next_(node->next) {}
    T& operator*() const { return static_cast<T&>(*node_); }
    void operator++() {
      node_ = next_;
      next_ = node_->next;
    }
    bool operator!=(const Iterator& other) const { return node_ != other.node_; }

   private:
    Node* node_;
    Node* next_;
  };

  List() { head_.next = head_.previous = &head_; }
  List(const List&) = delete;
  List& operator=(const List&) = delete;

  [[nodiscard]] bool empty() const { return head_.next == &head_; }
  // For an item that is on it.
  [[nodiscard]] bool is_only(const T& item) const {
    const Node& node = item;
    return node.next == node.previous;
  }
  T& front() { return static_cast<T&>(*head_.next); }
  // These two are null at the end.
  T* first() { return empty() ? nullptr : &front(); }
  T* after(T& item) {
    Node* next = static_cast<Node&>(item).next;
    return next != &head_ ? static_cast<T*>(next) : nullptr;
  }
  [[nodiscard]] Iterator begin() const { return Iterator(head_.next); }
  [[nodiscard]] Iterator end() const { return Iterator(const_cast<Node*>(&head_)); }

  // The first item that `accept` takes, or null.
  template <typename Accept>
  [[gnu::always_inline]] T* find(Accept accept) const {
    for (Node* node = head_.next; node != &head_; node = node->next) {
      if (accept(static_cast<T&>(*node))) return static_cast<T*>(node);
    }
    return nullptr;
  }

  void push_back(T& item) { static_cast<Node&>(item).link_before(head_); }

  void move_to_back(T& item) {
    if (static_cast<Node&>(item).next == &head_) return;
    remove(item);
    push_back(item);
  }

  template <typename Less>
  void insert_sorted(T& item, Less less) {
    if (empty() || less(static_cast<T&>(*head_.previous), item)) return push_back(item);
    Node* after = head_.next;
    while (after != &head_ && less(static_cast<T&>(*after), item)) after = after->next;
    static_cast<Node&>(item).link_before(*after);
  }

  T& pop_front() {
    T& item = front();
    remove(item);
    return item;
  }

  void append(List& other) {
    while (!other.empty()) push_back(other.pop_front());
  }

  // For lists that act as sets.
  void add_once(T& item) {
    if (!holds(item)) push_back(item);
  }
  static void remove_if_held(T& item) {
    if (holds(item)) remove(item);
  }

  static bool holds(const T& item) { return static_cast<const Node&>(item).linked(); }
  static void remove(T& item) { static_cast<Node&>(item).unlink(); }

 private:
  Node head_;
};

}  // namespace xfer
