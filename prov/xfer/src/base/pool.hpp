// Storage for objects of one type that is reused without the allocator.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace xfer {

// Every object must be destroyed before its pool.
template <typename T>
class Pool {
 public:
  // With no arguments, members that have no initialiser stay uninitialised.
  template <typename... Arguments>
  T& make(Arguments&&... arguments) {
    if (free_ == nullptr) [[unlikely]]
      grow();
    Slot* slot = std::exchange(free_, free_->next);
    if constexpr (sizeof...(Arguments) == 0) {
      return *new (slot) T;
    } else {
      return *new (slot) T(std::forward<Arguments>(arguments)...);
    }
  }

  [[nodiscard]] bool has_spare() const { return free_ != nullptr; }
  T& make_from_spare() { return *new (std::exchange(free_, free_->next)) T; }

  void destroy(T& object) {
    object.~T();
    give_back(&object);
  }

 private:
  union Slot {
    Slot* next;
    alignas(T) std::byte storage[sizeof(T)];
  };

  void give_back(void* storage) {
    auto* slot = new (storage) Slot;
    slot->next = free_;
    free_ = slot;
  }

  [[gnu::noinline]] void grow() {
    constexpr size_t kSlotsPerSlab = 64;
    slabs_.push_back(std::make_unique_for_overwrite<Slot[]>(kSlotsPerSlab));
    for (size_t index = kSlotsPerSlab; index-- > 0;) give_back(&slabs_.back()[index]);
  }

  Slot* free_ = nullptr;
  std::vector<std::unique_ptr<Slot[]>> slabs_;
};

}  // namespace xfer
