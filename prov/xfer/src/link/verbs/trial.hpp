// Whether a device can make each kind of object that a connection needs.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/error.hpp"

namespace xfer::verbs {

// Those of the named devices that cannot. A process warns of each once. A device that has passed is not tried again,
// but one that has failed is, since a shortage may end.
std::set<std::string> unfit_among(const std::set<std::string>& devices);

// Why the device failed its latest trial, with the call and a remedy. One that has had none is tried, with
// no warning, if `may_try`.
std::optional<Error> why_unfit(const std::string& name, bool may_try);

}  // namespace xfer::verbs
