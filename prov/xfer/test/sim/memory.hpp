// An application's buffer. Each piece is an allocation of its own, so that a sanitizer sees an overrun.
#pragma once

#include <sys/uio.h>

#include "sim/process.hpp"

namespace xfer::sim {

class Memory {
 public:
  Memory() = default;
  // The length of each of the `count` pieces is a multiple of `unit`.
  Memory(Dice& dice, size_t length, size_t count, size_t unit = 1);

  void write(size_t offset, Bytes bytes);
  [[nodiscard]] std::vector<std::byte> read(size_t offset, size_t length) const;

  [[nodiscard]] const std::vector<iovec>& pieces() const { return pieces_; }

  // Registers each piece for local access, until release(). That must pin it on every NIC.
  void register_with(const Process& process, uint64_t access);
  // One for each piece, or null if it is not registered.
  void** descriptors() { return descriptors_.empty() ? nullptr : descriptors_.data(); }
  void* first_descriptor() { return descriptors_.empty() ? nullptr : descriptors_.front(); }

  // The application has it back, so nothing may reach it any more.
  void release(const Network& network);

 private:
  // Calls `visit` for each run of the range, with the number of bytes before that run.
  template <typename Visit>
  void for_range(size_t offset, size_t length, Visit visit) const;

  std::vector<std::vector<std::byte>> storage_;
  std::vector<iovec> pieces_;
  std::vector<Owned<fid_mr>> regions_;
  std::vector<void*> descriptors_;
};

}  // namespace xfer::sim
