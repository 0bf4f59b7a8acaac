// Numbers for objects that a peer refers to. A number that is stale or made up finds nothing.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/shrinking.hpp"

namespace xfer {

template <typename T>
class IdTable {
 public:
  // Never 0.
  uint64_t add(T& object) {
    if (first_free_ == slots_.size()) slots_.push_back({.generation = first_generation_, .next_free = first_free_ + 1});
    const uint32_t index = first_free_;
    Slot& slot = slots_[index];
    first_free_ = slot.next_free;
    slot.object = &object;
    ++used_;
    return uint64_t{++slot.generation} << 32 | (index + 1);
  }

  [[nodiscard]] T* find(uint64_t id) const {
    const uint32_t index = index_of(id);
    return index < slots_.size() && slots_[index].generation == id >> 32 ? slots_[index].object : nullptr;
  }

  void remove(uint64_t id) {
    Slot& slot = slots_[index_of(id)];
    slot.object = nullptr;
    slot.next_free = first_free_;
    first_free_ = index_of(id);
    --used_;
  }

  // A number holds its slot's place, so only an empty table can shrink.
  void shrink() {
    if (used_ != 0 || !is_oversized(0, slots_.size(), sizeof(Slot))) return;
    first_generation_ = std::ranges::max(slots_, {}, &Slot::generation).generation;
    slots_ = ShrinkingVector<Slot>();
    first_free_ = 0;
  }

 private:
  struct Slot {
    T* object = nullptr;
    uint32_t generation = 0;
    uint32_t next_free = 0;
  };

  static uint32_t index_of(uint64_t id) { return static_cast<uint32_t>(id) - 1; }

  ShrinkingVector<Slot> slots_;
  size_t used_ = 0;
  uint32_t first_generation_ = 0;
  uint32_t first_free_ = 0;
};

}  // namespace xfer
