#include "memory/accessible.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/bytes.hpp"

namespace xfer {
namespace {

// msync would do in one call, but Valgrind takes it for a read of the whole pages, and reports their other bytes.
bool is_mapped(uintptr_t first, size_t pages, size_t page) {
  std::array<unsigned char, 4096> resident;
  for (size_t done = 0; done < pages; done += resident.size()) {
    const size_t count = std::min(pages - done, resident.size());
    if (mincore(pointer_at(first + done * page), count * page, resident.data()) != 0) return false;
  }
  return true;
}

}  // namespace

bool is_accessible(void* start, size_t length, bool writable) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack
  constexpr int kPopulateWrite = 23;
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  static const bool can_probe = madvise(nullptr, 0, kPopulateRead) == 0;

  const auto address = reinterpret_cast<uintptr_t>(start);
  if (length == 0 || length - 1 > UINTPTR_MAX - page - address) return length == 0;
  const uintptr_t first = address / page * page;
  const uintptr_t last = (address + length - 1) / page * page;
  if (!is_mapped(first, (last - first) / page + 1, page)) return false;
  const auto allows = [&](uintptr_t at) {
    return madvise(pointer_at(at), page, writable ? kPopulateWrite : kPopulateRead) == 0;
  };
  return !can_probe || (allows(first) && (last == first || allows(last)));
}

}  // namespace xfer
