// Which peer stands for the endpoint that a greeting comes from.
//
// A name is not an identity. Many hosts have an address such as 127.0.1.1 or 172.17.0.1, so endpoints on several of
// them can have one name. Only the same incarnation is the same endpoint. One whose name means something else here is
// known by an address that leads to its host.
#pragma once

#include "engine/core.hpp"

namespace xfer {

// Whether the other end is on another host.
bool is_remote(const Core& core, const Connection& connection);

Peer& peer_of_caller(Core& core, const Connection& connection, const Greeted& hello);

// For a kAlias in answer to the dial of `alias`, which may itself be the result.
Peer& peer_behind(Core& core, Peer& alias, const Greeted& welcome);

// Where the next dial goes.
Name route_to(const Core& core, const Peer& peer);

}  // namespace xfer
