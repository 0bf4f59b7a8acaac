#include "link/version.hpp"

#include "base/error.hpp"

namespace xfer {

const uint16_t kWireVersion = 1;

void check_wire_version(uint32_t magic, uint16_t version) {
  if (magic != kWireMagic) {
    throw Error(FI_ECONNREFUSED, "it is not an xfer endpoint",
                "check the address, and that the peer also runs with FI_PROVIDER=xfer");
  }
  if (version != kWireVersion) {
    throw Error(FI_EOPNOTSUPP,
                format("it speaks xfer's wire version %u, and this side version %u", version, kWireVersion));
  }
}

}  // namespace xfer
