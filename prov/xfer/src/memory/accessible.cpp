#include "memory/accessible.hpp"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/bytes.hpp"
#include "memory/range.hpp"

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

constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack
constexpr int kPopulateWrite = 23;

bool can_populate() {
  static const bool can = madvise(nullptr, 0, kPopulateRead) == 0;
  return can;
}

bool populate(uintptr_t start, size_t length, bool writable) {
  return madvise(pointer_at(start), length, writable ? kPopulateWrite : kPopulateRead) == 0;
}

// Has the kernel read the word, or add nothing to it atomically. Nobody is woken who would not look again.
bool can_touch_word(uintptr_t address, bool writable) {
  static uint32_t unused = 0;
  const long result = writable ? syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0UL, address,
                                         FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 1))
                               : syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0UL, &unused, 0);
  return result >= 0 || errno != EFAULT;
}

Range pages_of(void* start, size_t length) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  return length <= UINTPTR_MAX - address ? Range{address, address + length}.whole_pages() : Range{};
}

}  // namespace

bool is_accessible(void* start, size_t length, bool writable) {
  const auto page = static_cast<size_t>(getpagesize());
  const Range pages = pages_of(start, length);
  if (length == 0 || pages.empty()) return length == 0;
  if (!is_mapped(pages.start, pages.length() / page, page)) return false;
  return !can_populate() || (populate(pages.start, page, writable) &&
                             (pages.length() == page || populate(pages.end - page, page, writable)));
}

bool can_touch(void* start, size_t length, bool writable) {
  const Range pages = pages_of(start, length);
  if (length == 0 || pages.empty()) return length == 0;
  // For one page the word is the cheaper question, and takes no lock of the address space.
  if (pages.length() == static_cast<size_t>(getpagesize()))
    return can_touch_word(reinterpret_cast<uintptr_t>(start) & ~uintptr_t{3}, writable);
  if (can_populate()) return populate(pages.start, pages.length(), writable);
  for (uintptr_t at = pages.start; at != pages.end; at += getpagesize()) {
    if (!can_touch_word(at, writable)) return false;
  }
  return true;
}

}  // namespace xfer
