// An endpoint on one link or rail, opened through libfabric as any program would. Failures are thrown as Errors.
#pragma once

#include <rdma/fi_ext_xfer.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/name.hpp"

namespace xfer::info {

// Confines the stations that are opened while it lives: to a link, and on verbs to the rail with that address.
class Confinement {
 public:
  explicit Confinement(const std::string& link, const std::optional<Name>& rail = std::nullopt);
  Confinement(const Confinement&) = delete;
  Confinement& operator=(const Confinement&) = delete;
  ~Confinement();

 private:
  void set(const char* variable, const std::string& value);

  std::vector<std::pair<const char*, std::optional<std::string>>> before_;
};

class Station {
 public:
  Station();

  [[nodiscard]] Name name() const;
  [[nodiscard]] fi_xfer_counts counts() const;
  void meet(const Name& peer);

  // The bytes must outlive the station, or a wait that succeeds.
  void send(std::span<const std::byte> bytes);
  void receive(std::span<std::byte> bytes);
  // Until all that has been posted has completed. `meanwhile` runs now and then, and may throw.
  void wait(const std::function<void()>& meanwhile = {});
  // Takes what has completed.
  void poll();

 private:
  struct Closer {
    template <typename Object>
    void operator()(Object* object) const {
      fi_close(&object->fid);
    }
  };
  template <typename Object>
  using Owned = std::unique_ptr<Object, Closer>;

  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> addresses_;
  Owned<fid_cq> queue_;
  Owned<fid_ep> endpoint_;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  size_t unfinished_ = 0;
};

// Bytes that differ with their place and with the seed.
std::vector<std::byte> pattern(size_t size, uint64_t seed);

}  // namespace xfer::info
