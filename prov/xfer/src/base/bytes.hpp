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

template <size_t Size>
[[gnu::always_inline]] inline void copy_ends(void* to, const void* from, size_t length) {
  std::memcpy(to, from, Size);
  std::memcpy(static_cast<std::byte*>(to) + length - Size, static_cast<const std::byte*>(from) + length - Size, Size);
}

// For up to 64 bytes, with no call: a head and a tail, which may overlap.
[[gnu::always_inline]] inline void copy_short(void* to, const void* from, size_t length) {
  if (length - 8 <= 8) [[likely]]
    return copy_ends<8>(to, from, length);
  if (length > 32) return copy_ends<32>(to, from, length);
  if (length > 16) return copy_ends<16>(to, from, length);
  if (length >= 4) return copy_ends<4>(to, from, length);
  if (length >= 2) return copy_ends<2>(to, from, length);
  if (length == 1) std::memcpy(to, from, 1);
}

}  // namespace xfer
