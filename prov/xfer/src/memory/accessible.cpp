#include "memory/accessible.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.hpp"

namespace xfer {

bool is_accessible(void* start, size_t length, bool writable) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack
  constexpr int kPopulateWrite = 23;
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  static const bool can_probe = madvise(nullptr, 0, kPopulateRead) == 0;

  const auto address = reinterpret_cast<uintptr_t>(start);
  if (length == 0 || length - 1 > UINTPTR_MAX - page - address) return length == 0;
  const uintptr_t first = address / page * page;
  const uintptr_t last = (address + length - 1) / page * page;
  if (msync(pointer_at(first), last - first + page, MS_ASYNC) != 0) return false;
  const auto allows = [&](uintptr_t at) {
    return madvise(pointer_at(at), page, writable ? kPopulateWrite : kPopulateRead) == 0;
  };
  return !can_probe || (allows(first) && (last == first || allows(last)));
}

}  // namespace xfer
