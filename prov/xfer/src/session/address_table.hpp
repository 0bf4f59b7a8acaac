// The names that an application has inserted, by index. Several endpoints may share one table.
#pragma once

#include <rdma/fabric.h>

#include <functional>
#include <queue>
#include <unordered_map>
#include <vector>

#include "base/limits.hpp"
#include "base/list.hpp"
#include "base/name.hpp"

namespace xfer {

class AddressTable {
 public:
  class Observer : public ListNode<Observer> {
   public:
    virtual void on_inserted(fi_addr_t address, const Name& name) = 0;
    virtual void on_removed(fi_addr_t address, const Name& name) = 0;

   protected:
    ~Observer() { List<Observer, Observer>::remove_if_held(*this); }
  };

  // The top `context_bits` of an address choose a context of a scalable endpoint, as fi_rx_addr puts them.
  explicit AddressTable(unsigned context_bits = 0) : index_bits_(64 - context_bits) {}

  [[nodiscard]] size_t context_of(fi_addr_t address) const { return address >> 1 >> (index_bits_ - 1); }
  [[nodiscard]] size_t index_of(fi_addr_t address) const { return address & UINT64_MAX >> (64 - index_bits_); }
  // The index alone if the context does not fit.
  [[nodiscard]] fi_addr_t address_at(size_t index, size_t context) const {
    const fi_addr_t address = context << 1 << (index_bits_ - 1) | index;
    return context_of(address) == context ? address : index;
  }

  // Takes the lowest free index. `name` must be complete.
  fi_addr_t insert(const Name& name);
  bool remove(fi_addr_t address);

  // Empty if the index is not in use.
  [[nodiscard]] std::optional<Name> name_of(fi_addr_t address) const;
  // FI_ADDR_NOTAVAIL if neither the name is there, nor that of the scalable endpoint of which it is this context.
  [[nodiscard]] fi_addr_t address_of(const Name& name, size_t context = 0) const;

  void observe(Observer& observer) { observers_.push_back(observer); }

 private:
  const unsigned index_bits_;
  std::vector<Name> names_;
  std::unordered_multimap<Name, fi_addr_t, NameHash> addresses_;
  std::priority_queue<fi_addr_t, std::vector<fi_addr_t>, std::greater<>> free_;
  List<Observer, Observer> observers_;
};

}  // namespace xfer
