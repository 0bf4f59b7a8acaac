// Reads a node and a service, for fi_getinfo and fi_av_insertsvc alike.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/name.hpp"

namespace xfer {

inline std::string_view text_of(const char* text) { return text == nullptr ? "" : text; }

// Throws FI_ENODATA.
[[noreturn]] void refuse_field(const std::string& field, const std::string& asked, const std::string& why);

// Never empty: it refuses the field that is at fault. Of `flags`, FI_SOURCE and FI_NUMERICHOST count.
std::vector<Name> resolve_names(const char* node, const char* service, uint64_t flags);
// The index of the interface after the % in a node such as "fe80::1%eth0", or 0.
uint32_t scope_in(std::string_view node);

}  // namespace xfer
