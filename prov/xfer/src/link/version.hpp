#pragma once

#include "base/error.hpp"
#include "link/frame.hpp"

namespace xfer {

// For the first six bytes that a peer sends on any link, which no version may change.
inline void check_wire_version(uint32_t magic, uint16_t version) {
  if (magic != kWireMagic) throw Error(FI_ECONNREFUSED, "it is not an xfer endpoint");
  if (version != kWireVersion) {
    throw Error(FI_EOPNOTSUPP,
                format("it speaks xfer's wire version %u, and this side version %u", version, kWireVersion));
  }
}

}  // namespace xfer
