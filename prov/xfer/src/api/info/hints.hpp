// What xfer offers, set against what an fi_info asks for. Names and addresses are getinfo_addresses.hpp's concern.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <vector>

#include "base/settings.hpp"

namespace xfer {

// For fi_getinfo. Throws Error(FI_ENODATA) at the first field that cannot be met, naming it, what was asked and what
// is offered. Any of the attribute pointers may be null.
void check_hints(const fi_info& hints, uint32_t api_version, const Settings& settings);

// The same with FI_EINVAL, for fi_domain and fi_endpoint, where an auth_key_size also needs its key.
void check_info(const fi_info& info, uint32_t api_version, const Settings& settings);

// For hints that have passed check_hints: the types that meet them, in the order of their entries.
std::vector<fi_ep_type> endpoint_types(const fi_info& hints);

// Fills in the attributes of an entry from fi_allocinfo, for one of those types.
void answer_hints(const fi_info& hints, fi_ep_type type, uint32_t api_version, const Settings& settings,
                  fi_info& reply);

}  // namespace xfer
