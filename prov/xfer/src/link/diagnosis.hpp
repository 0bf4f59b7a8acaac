// Why RDMA cannot be used, in words that say what to do about it.
#pragma once

#include <optional>
#include <span>

#include "base/error.hpp"
#include "link/addresses.hpp"

namespace xfer {

// What keeps a port from giving an endpoint its address. Empty if one of `usable` is the port's.
std::optional<Error> obstacle_of(const SurveyedPort& port, std::span<const LocalAddress> usable,
                                 const Settings& settings);

// For a host on which libibverbs lists no device.
Error why_no_device();

// For when no address has a device. It opens every device, to look.
Error why_no_rdma(const Settings& settings);

// The same, where FI_XFER_LINKS leaves nothing else.
Error why_no_verbs(const Settings& settings);

}  // namespace xfer
