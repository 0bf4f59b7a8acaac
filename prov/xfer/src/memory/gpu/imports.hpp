// The GPU memory of other processes on this host, opened by IPC handles.
#pragma once

#include <list>

#include "base/clock.hpp"
#include "memory/gpu/errands.hpp"
#include "memory/gpu/gpu.hpp"

namespace xfer {

// An allocation, as its process describes it to another. It is the body of a kHandle.
struct SharedAllocation {
  static uint64_t own_process();

  [[nodiscard]] Range range() const { return {start, start + length}; }

  uint64_t process;  // a random number
  uint64_t id;
  uint64_t start;
  uint64_t length;
  IpcHandle handle;
};
static_assert(sizeof(SharedAllocation) == 96);

class Import {
 public:
  Import(const SharedAllocation& shared, Gpu& gpu) : shared_(shared), gpu_(gpu) {}
  Import(const Import&) = delete;
  Import& operator=(const Import&) = delete;
  ~Import();

  // Where an address of its owner's is in this process. Null until it is open, and an Error if that has failed.
  [[nodiscard]] std::byte* translate(uintptr_t address) const;

 private:
  friend class Imports;

  const SharedAllocation shared_;
  Gpu& gpu_;
  std::atomic<bool> is_settled_{false};
  std::byte* start_ = nullptr;
  Error failure_;
  Time last_used_{};
};

// One for each domain. Any thread may call it. Memory that is open here is not reused after its owner has freed it, so
// few handles stay open, and none for long.
class Imports {
 public:
  explicit Imports(Errands& errands) : errands_(errands) {}

  // For copies on `gpu`. It stays open while the result lives.
  std::shared_ptr<const Import> open(const SharedAllocation& shared, Gpu& gpu);
  // Returns whether any are left.
  bool close_idle();

 private:
  void settle(Import& import);
  void close_if(const std::function<bool(const Import&)>& is_due);

  Errands& errands_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Import>> open_;  // the latest used first
};

}  // namespace xfer
