// Copying values into and out of untyped memory.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace xfer {

using Bytes = std::span<const std::byte>;

template <typename T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Returns the end of what it wrote.
template <typename T>
std::byte* store(std::byte* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
  return to + sizeof value;
}

template <typename T>
Bytes bytes_of(const T& value) {
  return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

// With its terminator.
inline Bytes bytes_of_text(const char* text) { return std::as_bytes(std::span(text, std::strlen(text) + 1)); }

inline std::byte* pointer_at(uintptr_t address) { return std::bit_cast<std::byte*>(address); }

constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace xfer
