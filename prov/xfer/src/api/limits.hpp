// What fi_getinfo advertises, and what the other calls therefore accept.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>

#include "base/limits.hpp"

namespace xfer {

inline constexpr uint64_t kPrimaryCaps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
inline constexpr uint64_t kModifierCaps = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
inline constexpr uint64_t kSecondaryCaps =
    FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT | FI_FENCE | FI_LOCAL_COMM | FI_REMOTE_COMM;
// Never volunteered: the first turns good receives into error entries, the second loads a GPU's driver, and the rest
// would change what programs do that have worked without them.
inline constexpr uint64_t kCapsOnRequest = FI_SOURCE_ERR | FI_HMEM | FI_TRIGGER | FI_SHARED_AV | FI_NAMED_RX_CTX;
// These need an address vector, which a connected endpoint lacks.
inline constexpr uint64_t kAddressedCaps =
    FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_SHARED_AV | FI_NAMED_RX_CTX;
// It holds unasked.
inline constexpr uint64_t kMessageOrder =
    FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

inline constexpr uint64_t kCompletionLevels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
inline constexpr uint64_t kTransmitOpFlags = FI_COMPLETION | FI_INJECT | kCompletionLevels;
inline constexpr uint64_t kReceiveOpFlags = FI_COMPLETION | FI_MULTI_RECV;

inline constexpr size_t kCqDataSize = 8;
inline constexpr size_t kMrKeySize = 8;
inline constexpr size_t kMaxErrorData = 512;

}  // namespace xfer
