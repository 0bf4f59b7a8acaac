#include "session/address_table.hpp"

#include <algorithm>
#include <utility>

namespace xfer {

fi_addr_t AddressTable::insert(const Name& name) {
  if (free_.empty()) {
    names_.emplace_back();
    free_.push(names_.size() - 1);
  }
  const fi_addr_t address = free_.top();
  addresses_.emplace(name, address);
  free_.pop();
  names_[address] = name;
  for (Observer& observer : observers_) observer.on_inserted(address, name);
  return address;
}

bool AddressTable::remove(fi_addr_t address) {
  if (context_of(address) != 0 || !name_of(address)) return false;
  free_.push(address);
  const Name name = std::exchange(names_[address], {});
  const auto [first, last] = addresses_.equal_range(name);
  addresses_.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == address; }));
  for (Observer& observer : observers_) observer.on_removed(address, name);
  return true;
}

std::optional<Name> AddressTable::name_of(fi_addr_t address) const {
  const size_t index = index_of(address);
  const size_t context = context_of(address);
  if (index >= names_.size() || !names_[index].is_complete() || context >= kMostContexts) return std::nullopt;
  const Name name = names_[index].of_context(static_cast<int>(context));
  return name.port >= names_[index].port ? std::optional(name) : std::nullopt;
}

fi_addr_t AddressTable::address_of(const Name& name, size_t context) const {
  fi_addr_t lowest = FI_ADDR_NOTAVAIL;
  const auto [first, last] = addresses_.equal_range(name);
  std::for_each(first, last, [&](const auto& entry) { lowest = std::min(lowest, entry.second); });
  if (lowest != FI_ADDR_NOTAVAIL || context == 0) return lowest;
  const fi_addr_t index = address_of(name.of_context(-static_cast<int>(context)));
  return index != FI_ADDR_NOTAVAIL ? address_at(index, context) : index;
}

}  // namespace xfer
