// Which peer stands for the endpoint that a greeting comes from.
//
// A name is not an identity. Many hosts have an address such as 127.0.1.1 or 172.17.0.1, so endpoints on several of
// them can have one name. Only the same incarnation is the same endpoint. One whose name means something else here is
// known by an address that leads to its host.
#pragma once

#include "session/peer_table.hpp"

namespace xfer {

Session& session_of_caller(const SessionContext& context, PeerTable& peers, const Connection& connection,
                           const Greeted& hello);

// For a kAlias in answer to the dial of `alias`, which may itself be the result.
Session& session_behind(PeerTable& peers, Session& alias, const Greeted& welcome);

}  // namespace xfer
