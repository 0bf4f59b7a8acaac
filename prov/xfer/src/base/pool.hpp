// Storage for objects of one type that is reused without the allocator.
#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <utility>
#include <vector>

#include "base/shrinking.hpp"

namespace xfer {

// Every object must be destroyed before its pool.
template <typename T>
class Pool {
 public:
  // With no arguments, members that have no initialiser stay uninitialised.
  template <typename... Arguments>
  [[gnu::always_inline]] T& make(Arguments&&... arguments) {
    if (free_ == nullptr) [[unlikely]]
      grow();
    Slot* slot = take();
    if constexpr (sizeof...(Arguments) == 0) {
      return *new (slot) T;
    } else {
      return *new (slot) T(std::forward<Arguments>(arguments)...);
    }
  }

  [[nodiscard]] bool has_spare() const { return free_ != nullptr; }

  void destroy(T& object) {
    object.~T();
    --used_;
    give_back(&object);
  }

  // Frees the slabs that hold no object. Returns whether the pool is still large enough to be worth another call.
  bool shrink() {
    // A few objects can hold many slabs, so a shrink is not tried again until half of them have gone.
    if (is_oversized(used_, capacity_, sizeof(Slot)) && used_ <= used_at_shrink_ / 2) free_spare_slabs();
    return is_oversized(0, capacity_, sizeof(Slot));
  }

 private:
  union Slot {
    Slot* next;
    alignas(T) std::byte storage[sizeof(T)];
  };

  struct Slab {
    [[nodiscard]] bool is_spare() const { return spare == slots.size(); }

    ShrinkingVector<Slot> slots;
    size_t spare = 0;  // counted by shrink()
  };

  static const Slot* start_of(const Slab& slab) { return slab.slots.data(); }
  Slab& slab_of(const Slot* slot) { return *--std::ranges::upper_bound(slabs_, slot, {}, start_of); }

  void free_spare_slabs() {
    used_at_shrink_ = used_;
    if (used_ == 0) {
      *this = {};
      return;
    }
    std::ranges::sort(slabs_, {}, start_of);
    for (Slab& slab : slabs_) slab.spare = 0;
    for (Slot* slot = free_; slot != nullptr; slot = slot->next) ++slab_of(slot).spare;
    for (Slot* slot = std::exchange(free_, nullptr); slot != nullptr;) {
      Slot* const next = slot->next;
      if (!slab_of(slot).is_spare()) give_back(slot);
      slot = next;
    }
    for (const Slab& slab : slabs_) capacity_ -= slab.is_spare() ? slab.spare : 0;
    std::erase_if(slabs_, [](const Slab& slab) { return slab.is_spare(); });
  }

  Slot* take() {
    ++used_;
    return std::exchange(free_, free_->next);
  }

  void give_back(void* storage) {
    auto* slot = new (storage) Slot;
    slot->next = free_;
    free_ = slot;
  }

  // Slabs grow with the pool, so that they span whole pages and still waste under a hundredth of it.
  [[gnu::noinline]] void grow() {
    const size_t count = std::max<size_t>(64, std::min(capacity_ / 128, kWorthShrinking / sizeof(Slot)));
    auto& slots = slabs_.emplace_back(Slab{ShrinkingVector<Slot>(count)}).slots;
    for (size_t index = count; index-- > 0;) give_back(&slots[index]);
    capacity_ += count;
    used_at_shrink_ = SIZE_MAX;
  }

  Slot* free_ = nullptr;
  size_t used_ = 0;
  size_t capacity_ = 0;
  size_t used_at_shrink_ = SIZE_MAX;
  std::vector<Slab> slabs_;
};

}  // namespace xfer
