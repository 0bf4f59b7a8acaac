// The first six bytes that a peer sends on any link, whose place no version may change.
#pragma once

#include <cstdint>

namespace xfer {

inline constexpr uint32_t kWireMagic = 0x52454658;  // "XFER"
extern const uint16_t kWireVersion;

// Throws an Error that names both versions.
void check_wire_version(uint32_t magic, uint16_t version);

}  // namespace xfer
