// The operations and datatypes of atomics, as this host's CPU performs them.
#pragma once

#include <rdma/fi_domain.h>

#include <cstddef>
#include <span>

#include "base/limits.hpp"
#include "memory/registration.hpp"

namespace xfer::rma {

enum class AtomicForm : uint8_t { kPlain, kFetch, kCompare };

struct Datatype {
  size_t size;
  size_t alignment;
  uint32_t operations;  // a bit for each fi_op that is defined on it

  // Changes each element of `target` atomically, and gives its old value. Only `target` need be aligned.
  void (*apply)(fi_op operation, std::span<std::byte> target, const std::byte* operands, const std::byte* compared,
                std::byte* results);
};

// Null unless that form of that operation is defined on that datatype.
const Datatype* find_datatype(unsigned datatype, unsigned operation, AtomicForm form);

inline bool compares(unsigned operation) { return operation >= FI_CSWAP; }

// An atomic travels in one frame.
inline size_t most_atomic_bytes(AtomicForm form) {
  return form == AtomicForm::kCompare ? kMaxAtomicBytes / 2 : kMaxAtomicBytes;
}

inline unsigned access_of_atomic(unsigned operation, bool fetches) {
  return (fetches ? kRemoteRead : 0U) | (operation != FI_ATOMIC_READ ? kRemoteWrite : 0U);
}

}  // namespace xfer::rma
