// What the processes of one user share of a named address vector: every change to it, in order. Each applies them to a
// table of its own, and so gets the same indices.
//
// The journal is a memory file, and its name an abstract socket. Every process that has it open holds both, and hands
// them to whoever connects. So the two last as long as the last of those processes, however that ends.
#pragma once

#include <atomic>
#include <thread>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/mapping.hpp"
#include "session/address_table.hpp"

namespace xfer {

class AddressJournal {
 public:
  static constexpr size_t kMostChanges = size_t{1} << 22;

  // Without `may_create`, throws FI_ENOENT unless some process has it open.
  AddressJournal(const std::string& name, bool may_create, Duration patience);
  ~AddressJournal();

  // Keeps other writers out while it lives.
  class Writing {
   public:
    explicit Writing(AddressJournal& journal);
    Writing(const Writing&) = delete;
    Writing& operator=(const Writing&) = delete;
    ~Writing();

   private:
    AddressJournal& journal_;
  };

  // These two need a Writing.
  void record_insert(const Name& name) { append({name, 0}); }
  void record_removal(fi_addr_t address) { append({{}, static_cast<uint32_t>(address)}); }

  // Any thread may ask.
  [[nodiscard]] bool has_news() const;
  // Applies the changes that the table lacks. Returns the address of the last.
  fi_addr_t replay(AddressTable& table);
  // For map_addr: the address at each index.
  [[nodiscard]] void* map() const;

 private:
  struct Change {
    Name inserted;  // or else it is incomplete
    uint32_t removed;
  };
  struct Shared;

  [[nodiscard]] Shared& shared() const { return *reinterpret_cast<Shared*>(mapping_.start()); }
  bool try_to_join(const std::string& socket_name, Duration patience);
  bool try_to_create(const std::string& socket_name);
  void append(const Change& change);
  void serve() const;

  Descriptor listener_;
  Descriptor file_;
  Mapping mapping_;
  std::atomic<uint64_t> replayed_{0};
  Doorbell stop_;
  std::thread server_;
};

}  // namespace xfer
