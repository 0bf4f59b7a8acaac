// The longer way into an endpoint, for the handles whose calls need something first: an alias, which has default flags
// of its own, and an endpoint that has FI_TRIGGER among them, sends datagrams or has a named address vector. Every call
// that uses default flags becomes the form that takes flags. No other endpoint pays for any of that.
#pragma once

#include "api/endpoint/endpoint.hpp"

namespace xfer {

OpTables& relay_ops();

// FI_ALIAS.
void open_alias(Endpoint& endpoint, void* argument);

}  // namespace xfer
