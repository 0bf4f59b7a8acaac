// The application's memory for one operation. The CPU copies payload only through this file, and never a GPU's.
#pragma once

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/limits.hpp"

namespace xfer {

class Mr;

// Contiguous payload, and the registered region that the application says it lies in.
struct Piece {
  std::byte* start = nullptr;
  size_t length = 0;
  Mr* mr = nullptr;  // null without a desc, but GPU memory always has one

  // Sums are taken of integers, since a region may start at address 0.
  [[nodiscard]] uintptr_t address() const { return reinterpret_cast<uintptr_t>(start); }
  [[nodiscard]] Piece from(size_t offset, size_t most) const {
    return {static_cast<std::byte*>(pointer_at(address() + offset)), std::min(length - offset, most), mr};
  }
};

// Beyond this glibc copies with `rep movsb`. On AMD's cores that is 30% slower between a buffer and a frame, whose
// alignments differ.
inline constexpr size_t kLongestVectorCopy = 2048;

[[gnu::noinline]] inline void copy_in_parts(std::byte* to, const std::byte* from, size_t length) {
  do {
    to = static_cast<std::byte*>(std::memmove(to, from, kLongestVectorCopy)) + kLongestVectorCopy;
    from += kLongestVectorCopy;
    length -= kLongestVectorCopy;
    asm("" : "+r"(length));  // or the compiler works out the last part afresh, in twice as many registers
  } while (length > kLongestVectorCopy);
  std::memmove(to, from, length);
}

// The two must not overlap. Either pointer may be null if `length` is 0. A caller that knows the length to be short
// makes no call.
[[gnu::always_inline]] inline void copy_payload(void* to, const void* from, size_t length) {
  if (length <= kShortPayload) [[likely]]
    return copy_short(to, from, length);
  if (length > kLongestVectorCopy)
    return copy_in_parts(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), length);
  std::memmove(to, from, length);
}

// From one buffer of the application's to another.
inline void move_payload(const Piece& to, const void* from) { std::memmove(to.start, from, to.length); }

// Up to kIovLimit pieces, seen as one run of bytes. It holds nothing until it is assigned.
class Buffer {
 public:
  Buffer() {}  // NOLINT(modernize-use-equals-default): that would clear every piece
  explicit Buffer(Piece only) { assign(only); }
  Buffer(const Buffer& other) { *this = other; }
  Buffer& operator=(const Buffer& other) {  // NOLINT(bugprone-unhandled-self-assignment): harmless
    pieces_[0] = other.pieces_[0];
    if (other.count_ > 1) [[unlikely]]
      std::memmove(pieces_, other.pieces_, other.count_ * sizeof(Piece));
    count_ = other.count_;
    length_ = other.length_;
    return *this;
  }

  void assign(Piece only) {
    pieces_[0] = only;
    count_ = 1;
    length_ = only.length;
  }

  void append(Piece piece) {
    if (length_ == 0) return assign(piece);
    if (piece.length != 0) pieces_[count_++] = piece;
    length_ += piece.length;
  }

  [[nodiscard]] size_t length() const { return length_; }
  [[nodiscard]] std::span<const Piece> pieces() const { return {pieces_, count_}; }
  [[nodiscard]] const Piece& front() const { return pieces_[0]; }

  // The contiguous bytes from `offset` on, `most` at most.
  [[nodiscard]] Piece piece_at(size_t offset, size_t most) const {
    for (const Piece& piece : pieces()) {
      if (offset < piece.length) return piece.from(offset, most);
      offset -= piece.length;
    }
    return {};
  }

  // The contiguous bytes around `offset` and before `end`, within one block of kLargestExtent.
  [[nodiscard]] Piece piece_around(size_t offset, size_t end) const {
    size_t start = 0;
    for (size_t index = 0; offset - start >= pieces_[index].length; ++index) start += pieces_[index].length;
    start += (offset - start) / kLargestExtent * kLargestExtent;
    return piece_at(start, std::min(kLargestExtent, end - start));
  }

  // Drops what lies past the end.
  void write(size_t offset, Bytes bytes) const {
    if (offset + bytes.size() > pieces_[0].length) [[unlikely]]
      return scatter(offset, bytes);
    copy_payload(pointer_at(pieces_[0].address() + offset), bytes.data(), bytes.size());
  }

  [[gnu::noinline]] void read(size_t offset, std::byte* to, size_t length) const {
    for (const size_t end = offset + length; offset != end;) {
      const Piece piece = piece_at(offset, end - offset);
      copy_payload(to, piece.start, piece.length);
      to += piece.length;
      offset += piece.length;
    }
  }

 private:
  [[gnu::noinline]] void scatter(size_t offset, Bytes bytes) const {
    while (!bytes.empty() && offset < length_) {
      const Piece piece = piece_at(offset, bytes.size());
      copy_payload(piece.start, bytes.data(), piece.length);
      bytes = bytes.subspan(piece.length);
      offset += piece.length;
    }
  }

  size_t length_;
  size_t count_;
  union {  // which leaves them uninitialised
    Piece pieces_[kIovLimit];
  };
};

// Bytes that the provider keeps. A few fit inside it, so that small messages need no allocation.
class Copy {
 public:
  Copy() = default;
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;
  ~Copy() {
    if (is_large_) [[unlikely]]
      delete[] data();
  }

  // Call it once.
  std::byte* allocate(size_t length) {
    if (length > bytes_.size()) {
      store(bytes_.data(), new std::byte[length]);
      is_large_ = true;
    }
    return data();
  }

  std::byte* data() { return is_large_ ? load<std::byte*>(bytes_.data()) : bytes_.data(); }

 private:
  bool is_large_ = false;
  std::array<std::byte, kShortPayload> bytes_;  // or a pointer to them
};

}  // namespace xfer
