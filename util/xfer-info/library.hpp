// libfabric and the plugin: where they are, and what they log.
#pragma once

#include <optional>
#include <string>

#include "report.hpp"

namespace xfer::info {

// Whether it matters what the user's FI_PROVIDER says.
enum class Filter : uint8_t { kChecked, kIgnored };

// Starts libfabric with xfer as its only provider, and reports on both. Returns the path of the plugin if it loaded.
std::optional<std::string> load_plugin(Report& report, Filter filter);

// xfer's latest warning since the last call, which tells why a call failed. Empty if there was none.
std::string take_warning();

// Before load_plugin, where FI_PROVIDER_PATH has no xfer, as after Intel MPI's script.
void put_own_plugin_on_path();

}  // namespace xfer::info
