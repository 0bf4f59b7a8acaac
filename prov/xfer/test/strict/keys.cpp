#include "strict/keys.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <utility>

#include "strict/state.hpp"

namespace strict {
namespace {

constexpr uint32_t slots = 1U << 22;
constexpr uint32_t first_alias = 0xf0000000;  // above every key of Soft-RoCE
constexpr uint32_t none = UINT32_MAX;

// A free slot holds the alias of the next free one, or `none`. Neither is a real key, so using it fails at the target.
struct Table {
  std::atomic<uint32_t> used;
  std::array<std::atomic<uint32_t>, slots> real;
};

Table* table = nullptr;
bool recycling = false;
uint32_t newest_free = none;
uint32_t free_list_born = 0;

std::atomic<uint32_t>* slot_of(uint32_t key) {
  return table != nullptr && key - first_alias < slots ? &table->real[key - first_alias] : nullptr;
}

// Free slots belong to the process that freed them.
uint32_t& free_list() {
  if (std::exchange(free_list_born, generation()) != generation()) newest_free = none;
  return newest_free;
}

}  // namespace

bool recycle_keys(const char* path) {
  recycling = false;
  if (path == nullptr) return true;
  const int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return false;
  void* mapped = MAP_FAILED;
  if (ftruncate(fd, sizeof(Table)) == 0)
    mapped = mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  if (mapped == MAP_FAILED) return false;
  if (table != nullptr) munmap(table, sizeof(Table));
  table = static_cast<Table*>(mapped);
  newest_free = none;
  recycling = true;
  return true;
}

uint32_t alias_key(uint32_t real) {
  if (!recycling) return real;
  uint32_t alias = free_list();
  if (auto* slot = slot_of(alias)) {
    newest_free = slot->exchange(real);
    return alias;
  }
  alias = first_alias + table->used++;
  auto* slot = slot_of(alias);
  if (slot == nullptr) return real;
  *slot = real;
  return alias;
}

void release_key(uint32_t key) {
  if (auto* slot = slot_of(key)) *slot = std::exchange(free_list(), key);
}

uint32_t real_key(uint32_t key) {
  const auto* slot = slot_of(key);
  return slot != nullptr ? slot->load() : key;
}

}  // namespace strict
