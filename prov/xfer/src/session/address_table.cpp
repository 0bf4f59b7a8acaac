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
  if (name_of(address) == nullptr) return false;
  free_.push(address);
  const Name name = std::exchange(names_[address], {});
  const auto [first, last] = addresses_.equal_range(name);
  addresses_.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == address; }));
  for (Observer& observer : observers_) observer.on_removed(address, name);
  return true;
}

const Name* AddressTable::name_of(fi_addr_t address) const {
  return address < names_.size() && names_[address].is_complete() ? &names_[address] : nullptr;
}

fi_addr_t AddressTable::address_of(const Name& name) const {
  fi_addr_t lowest = FI_ADDR_NOTAVAIL;
  const auto [first, last] = addresses_.equal_range(name);
  std::for_each(first, last, [&](const auto& entry) { lowest = std::min(lowest, entry.second); });
  return lowest;
}

}  // namespace xfer
