// The application's memory for one operation. Every CPU access to a payload goes through this file.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "engine/limits.hpp"

namespace xfer {

// Either pointer may be null if `length` is 0.
inline void copy_payload(void* to, const void* from, size_t length) {
  auto* target = static_cast<std::byte*>(to);
  const auto* source = static_cast<const std::byte*>(from);
  if (length >= 8 && length <= 16) {  // two words that may overlap cost less than a call
    store(target, load<uint64_t>(source));
    store(target + length - 8, load<uint64_t>(source + length - 8));
  } else if (length != 0) {
    std::memcpy(target, source, length);
  }
}

// Up to kIovLimit pieces, seen as one run of bytes. It holds nothing until it is assigned.
class Buffer {
 public:
  void assign(const void* start, size_t length) {
    pieces_[0] = {const_cast<void*>(start), length};
    count_ = 1;
    length_ = length;
  }

  void assign(std::span<const iovec> pieces) {
    assign(nullptr, 0);
    count_ = 0;
    for (const iovec& piece : pieces) append(piece.iov_base, piece.iov_len);
  }

  void append(void* start, size_t length) {
    if (length == 0) return;
    pieces_[count_++] = {start, length};
    length_ += length;
  }

  [[nodiscard]] size_t length() const { return length_; }
  [[nodiscard]] std::byte* start() const { return static_cast<std::byte*>(pieces_[0].iov_base); }

  [[nodiscard]] size_t first_length() const { return pieces_[0].iov_len; }

  // The contiguous bytes from `offset` on, `most` at most.
  [[nodiscard]] std::span<std::byte> piece_at(size_t offset, size_t most) const {
    for (const iovec& piece : std::span(pieces_.data(), count_)) {
      if (offset < piece.iov_len) {
        return {static_cast<std::byte*>(piece.iov_base) + offset, std::min(piece.iov_len - offset, most)};
      }
      offset -= piece.iov_len;
    }
    return {};
  }

  // The contiguous bytes around `offset` and before `end`, within one block of `most`.
  [[nodiscard]] std::span<std::byte> piece_around(size_t offset, size_t end, size_t most) const {
    size_t start = 0;
    for (size_t index = 0; offset - start >= pieces_[index].iov_len; ++index) start += pieces_[index].iov_len;
    start += (offset - start) / most * most;
    return piece_at(start, std::min(most, end - start));
  }

  // Drops what lies past the end.
  void write(size_t offset, Bytes bytes) const {
    if (offset + bytes.size() <= pieces_[0].iov_len) [[likely]] {
      copy_payload(start() + offset, bytes.data(), bytes.size());
    } else {
      scatter(offset, bytes);
    }
  }

  void read(size_t offset, std::byte* to, size_t length) const {
    while (length != 0) {
      const auto piece = piece_at(offset, length);
      copy_payload(to, piece.data(), piece.size());
      to += piece.size();
      offset += piece.size();
      length -= piece.size();
    }
  }

 private:
  [[gnu::noinline]] void scatter(size_t offset, Bytes bytes) const {
    while (!bytes.empty() && offset < length_) {
      const auto piece = piece_at(offset, bytes.size());
      copy_payload(piece.data(), bytes.data(), piece.size());
      bytes = bytes.subspan(piece.size());
      offset += piece.size();
    }
  }

  size_t length_;
  size_t count_;
  std::array<iovec, kIovLimit> pieces_;
};

// Bytes that the engine keeps. A few fit inside it, so that small messages need no allocation.
class Copy {
 public:
  Copy() = default;
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;
  ~Copy() { delete[] large_; }

  // Call it once.
  std::byte* allocate(size_t length) {
    if (length > small_.size()) large_ = new std::byte[length];
    return data();
  }

  std::byte* data() { return large_ != nullptr ? large_ : small_.data(); }

 private:
  std::byte* large_ = nullptr;
  std::array<std::byte, kEnvelopePayload> small_;
};

}  // namespace xfer
