// The names that an application has inserted, by index. Several endpoints may share one table.
#pragma once

#include <rdma/fabric.h>

#include <functional>
#include <queue>
#include <unordered_map>
#include <vector>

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

  // Takes the lowest free index. `name` must be complete.
  fi_addr_t insert(const Name& name);
  bool remove(fi_addr_t address);

  // Null if the index is not in use.
  [[nodiscard]] const Name* name_of(fi_addr_t address) const;
  // FI_ADDR_NOTAVAIL if the name is not there.
  [[nodiscard]] fi_addr_t address_of(const Name& name) const;

  void observe(Observer& observer) { observers_.push_back(observer); }

 private:
  std::vector<Name> names_;
  std::unordered_multimap<Name, fi_addr_t, NameHash> addresses_;
  std::priority_queue<fi_addr_t, std::vector<fi_addr_t>, std::greater<>> free_;
  List<Observer, Observer> observers_;
};

}  // namespace xfer
