// Turns fi_getinfo's node, service and hinted names and addresses into the addresses of its entries.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "link/addresses.hpp"

namespace xfer {

struct AddressRequest {
  const char* node;
  const char* service;
  uint64_t flags;
  const fi_info& hints;
};

struct EntryAddresses {
  LocalAddress local;
  Name source;  // never a wildcard
  std::optional<Name> destination;
};

inline std::string fabric_name(const LocalAddress& local) { return local.interface.subnet_text(); }
inline std::string domain_name(const LocalAddress& local) {
  return local.device.empty() ? local.interface.name : local.device;
}

bool mentions_link_local(const AddressRequest& request);

// Those of `locals` that suit the request, best first. Throws Error(FI_ENODATA), naming the field, if none does.
std::vector<EntryAddresses> choose_addresses(const AddressRequest& request, std::vector<LocalAddress> locals,
                                             const Settings& settings);

}  // namespace xfer
