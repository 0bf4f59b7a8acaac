// The rules that checking hints and answering them have in common.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_ext_xfer.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "api/limits.hpp"
#include "base/settings.hpp"
#include "link/version.hpp"
#include "proto/order.hpp"

namespace xfer {

// Values that some of the supported headers lack or deprecate.
inline constexpr int kMrBasic = 1;
inline constexpr int kMrScalable = 2;
inline constexpr uint32_t kProgressControlUnified = 3;

// The end of fi_domain_attr, as far as the running library has it.
struct DomainAttrTail {
  size_t max_ep_auth_key;       // from 1.20
  uint32_t max_group_id;        // from 2.0
  uint64_t max_cntr_value;      // from 2.5
  uint64_t max_err_cntr_value;  // from 2.5
};
inline constexpr size_t kDomainAttrTailOffset = offsetof(fi_domain_attr, tclass) + sizeof(size_t);
static_assert(sizeof(size_t) != 8 || kDomainAttrTailOffset == 192);

inline constexpr int kMrBasicBits = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

inline constexpr uint64_t kAllCaps = kPrimaryCaps | kModifierCaps | kSecondaryCaps | kCapsOnRequest;
inline constexpr uint64_t kOneSidedCaps = FI_RMA | FI_ATOMIC;
inline constexpr uint64_t kDomainCaps = FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV;
inline constexpr uint64_t kNotTransmitCaps = kDomainCaps | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE |
                                             FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR |
                                             FI_RMA_EVENT;
inline constexpr uint64_t kNotReceiveCaps =
    kDomainCaps | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_MULTICAST | FI_NAMED_RX_CTX;

inline constexpr size_t kObjectsPerDomain = 1024;

constexpr size_t max_message_size(uint32_t type) { return type == FI_EP_DGRAM ? kMaxDatagramSize : kMaxMessageSize; }

// Before 1.5, mr_mode was a choice of two and there was no auth_key. Version 0.0, with which MPICH surveys the
// providers, is no such request.
constexpr bool is_before_1_5(uint32_t api_version) {
  return api_version >= FI_VERSION(1, 0) && api_version < FI_VERSION(1, 5);
}

// A null attribute structure asks for nothing.
template <typename Attr>
const Attr& or_empty(const Attr* attr) {
  static constexpr Attr kEmpty{};
  return attr != nullptr ? *attr : kEmpty;
}

// From all three fields, less the bits that a direction's field has no use for.
inline uint64_t asked_caps(const fi_info& hints) {
  return hints.caps | (or_empty(hints.tx_attr).caps & ~kNotTransmitCaps) |
         (or_empty(hints.rx_attr).caps & ~kNotReceiveCaps);
}

inline uint64_t asked_order(const fi_info& hints) {
  return (or_empty(hints.tx_attr).msg_order | or_empty(hints.rx_attr).msg_order) & order::kOnRequest;
}

inline bool shares_receives(const fi_info& hints) { return or_empty(hints.ep_attr).rx_ctx_cnt == FI_SHARED_CONTEXT; }

// Whether only a scalable endpoint would do.
inline bool asks_for_contexts(const fi_info& hints) {
  const auto is_several = [](size_t count) { return count > 1 && count != FI_SHARED_CONTEXT; };
  return (asked_caps(hints) & FI_NAMED_RX_CTX) != 0 || is_several(or_empty(hints.ep_attr).tx_ctx_cnt) ||
         is_several(or_empty(hints.ep_attr).rx_ctx_cnt) || is_several(or_empty(hints.domain_attr).max_ep_tx_ctx) ||
         is_several(or_empty(hints.domain_attr).max_ep_rx_ctx);
}

// What a request for `asked` is given: no primary capability beyond it, and the modifiers that it implies.
uint64_t granted_caps(uint64_t asked);
uint64_t granted_caps(const fi_info& hints);

// Empty if the hints leave no way to register memory.
std::optional<int> granted_mr_mode(const fi_info& hints, uint32_t api_version, const Settings& settings);

}  // namespace xfer
