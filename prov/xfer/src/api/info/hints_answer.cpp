#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "api/info/hints.hpp"
#include "api/info/hints_offer.hpp"
#include "api/info/owned.hpp"
#include "memory/gpu/cuda/driver.hpp"

namespace xfer {
namespace {

// Queues and tables grow, so these are only what an application that asks for nothing is told.
constexpr size_t kNominalQueueSize = 4096;
constexpr size_t kNominalRegionCount = 65536;

constexpr uint64_t kEveryTagBit = 0xaaaaaaaaaaaaaaaa;  // 64 fields of one bit

template <typename Value>
Value asked_or(Value asked, Value otherwise) {
  return asked != Value{} ? asked : otherwise;
}

uint64_t caps_of_direction(uint64_t asked, uint64_t granted, uint64_t other_direction) {
  const uint64_t own = asked & ~other_direction;
  return (own == 0 ? granted : granted_caps(own) & granted) & ~other_direction;
}

template <typename Attr>
void echo_auth_key(const Attr& asked, Attr& reply) {
  reply.auth_key_size = asked.auth_key_size;
  if (asked.auth_key_size == 0 || asked.auth_key == nullptr) return;
  reply.auth_key = static_cast<uint8_t*>(copy_bytes(asked.auth_key, asked.auth_key_size));
}

void answer(const fi_tx_attr& asked, uint64_t caps, fi_tx_attr& reply) {
  reply.caps = caps_of_direction(asked.caps, caps, kNotTransmitCaps);
  reply.op_flags = asked.op_flags | ((asked.op_flags & kCompletionLevels) == 0 ? FI_TRANSMIT_COMPLETE : 0);
  reply.inject_size = kInjectSize;
  reply.size = std::max(asked.size, kNominalQueueSize);
  reply.iov_limit = kIovLimit;
  reply.rma_iov_limit = kIovLimit;
  reply.tclass = asked.tclass;
}

void answer(const fi_rx_attr& asked, uint64_t caps, fi_rx_attr& reply) {
  reply.caps = caps_of_direction(asked.caps, caps, kNotReceiveCaps);
  reply.op_flags = asked.op_flags;
  reply.size = std::max(asked.size, kNominalQueueSize);
  reply.iov_limit = kIovLimit;
}

void answer(const fi_ep_attr& asked, fi_ep_type type, fi_ep_attr& reply) {
  reply.type = type;
  reply.protocol = FI_PROTO_XFER;
  reply.protocol_version = kWireVersion;
  reply.max_msg_size = max_message_size(type);
  reply.max_order_raw_size = reply.max_order_war_size = reply.max_order_waw_size = kMaxMessageSize;
  reply.mem_tag_format = asked_or(asked.mem_tag_format, kEveryTagBit);
  reply.tx_ctx_cnt = asked_or<size_t>(asked.tx_ctx_cnt, 1);
  reply.rx_ctx_cnt = asked_or<size_t>(asked.rx_ctx_cnt, 1);
}

void answer(const fi_domain_attr& asked, const Settings& settings, fi_domain_attr& reply) {
  const fi_progress progress = settings.progress_thread ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
  reply.threading = asked_or(asked.threading, FI_THREAD_SAFE);
  reply.control_progress = asked_or(asked.control_progress, progress);
  reply.data_progress = asked_or(asked.data_progress, progress);
  reply.resource_mgmt = FI_RM_ENABLED;
  reply.av_type = asked.av_type;  // FI_AV_UNSPEC leaves both open
  reply.mr_key_size = kMrKeySize;
  reply.cq_data_size = kCqDataSize;
  reply.cq_cnt = reply.cntr_cnt = reply.ep_cnt = reply.tx_ctx_cnt = reply.rx_ctx_cnt = kObjectsPerDomain;
  reply.mr_iov_limit = kIovLimit;
  reply.max_err_data = kMaxErrorData;
  reply.mr_cnt = std::max(asked.mr_cnt, kNominalRegionCount);
  reply.tclass = asked.tclass;
}

// Programs use contexts wherever they are offered, so those that ask for none are offered none by default.
void answer_contexts(const fi_info& hints, fi_ep_type type, const Settings& settings, fi_domain_attr& reply) {
  const fi_domain_attr& asked = or_empty(hints.domain_attr);
  reply.max_ep_tx_ctx = reply.max_ep_rx_ctx = type != FI_EP_RDM          ? 1
                                              : asks_for_contexts(hints) ? kMostContexts
                                                                         : settings.contexts;
  const bool shares = settings.contexts > 1 || shares_receives(hints) || asked.max_ep_stx_ctx != 0 ||
                      asked.max_ep_srx_ctx != 0 || or_empty(hints.ep_attr).tx_ctx_cnt == FI_SHARED_CONTEXT;
  reply.max_ep_stx_ctx = reply.max_ep_srx_ctx = shares ? kObjectsPerDomain : 0;
}

// What a datagram endpoint has beyond messages is reliable, and only granted on request.
constexpr uint64_t kBeyondDatagrams = FI_TAGGED | kOneSidedCaps;

uint64_t caps_for(const fi_info& hints, fi_ep_type type, const Settings& settings) {
  const uint64_t asked = asked_caps(hints);
  uint64_t caps = granted_caps(hints) | (or_empty(hints.domain_attr).caps & FI_SHARED_AV);
  if (type == FI_EP_DGRAM && (asked & kBeyondDatagrams) == 0)
    caps &= granted_caps(asked | FI_MSG) | FI_SOURCE | FI_SHARED_AV;
  if (type == FI_EP_MSG) caps &= ~kAddressedCaps;
  if (type == FI_EP_RDM && asked == 0 && settings.contexts > 1) caps |= FI_NAMED_RX_CTX;
  return shares_receives(hints) ? caps & ~FI_DIRECTED_RECV : caps;
}

bool volunteers_gpu(const fi_info& hints, const Settings& settings) {
  if (settings.gpu != Settings::Gpu::kAlways || asked_caps(hints) != 0) return false;
  try {
    cuda::driver();
    return true;
  } catch (const Error& cause) {
    XFER_FALLBACK(FI_LOG_CORE, "no FI_HMEM, although FI_XFER_GPU is always: %s", cause.what());
    return false;
  }
}

// Programs for GPUs ask for key 0 for every region if they can leave keys to the provider. FI_MR_HMEM saves asking the
// driver about each buffer, but MPICH offers it with its own keys, and then injects GPU memory all the same.
int mr_mode_for_gpu(int offered, bool one_sided) {
  const int basic = (offered & kMrBasicBits) == kMrBasicBits ? kMrBasicBits : 0;
  return basic | ((offered & FI_MR_PROV_KEY) != 0 || !one_sided ? offered & FI_MR_HMEM : 0);
}

void answer_counter_limits(fi_domain_attr* reply) {
  if (fi_version() < FI_VERSION(2, 5)) return;
  const DomainAttrTail tail{0, 0, UINT64_MAX, UINT64_MAX};
  std::memcpy(reinterpret_cast<char*>(reply) + kDomainAttrTailOffset, &tail, sizeof tail);
}

}  // namespace

uint64_t granted_caps(uint64_t asked) {
  constexpr uint64_t kTwoSidedCaps = FI_MSG | FI_TAGGED;
  constexpr uint64_t kTwoSidedModifiers = FI_SEND | FI_RECV;
  constexpr uint64_t kOneSidedModifiers = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  if (asked == 0) return kAllCaps & ~kCapsOnRequest;

  uint64_t caps = asked | FI_LOCAL_COMM | FI_REMOTE_COMM;
  if ((caps & (kTwoSidedCaps | kOneSidedCaps)) == 0) caps |= (kTwoSidedCaps | kOneSidedCaps) & kAllCaps;
  if ((caps & kTwoSidedCaps) != 0 && (caps & kTwoSidedModifiers) == 0) caps |= kTwoSidedModifiers;
  if ((caps & kOneSidedCaps) != 0 && (caps & kOneSidedModifiers) == 0) caps |= kOneSidedModifiers;
  // These cost nothing until they are used.
  if ((caps & FI_MSG) != 0 && (caps & FI_RECV) != 0) caps |= FI_MULTI_RECV;
  if ((caps & kOneSidedCaps) != 0) caps |= FI_FENCE;
  return caps & kAllCaps;
}

uint64_t granted_caps(const fi_info& hints) { return granted_caps(granted_caps(hints.caps) | asked_caps(hints)); }

std::optional<int> granted_mr_mode(const fi_info& hints, uint32_t api_version, const Settings& settings) {
  const bool one_sided = (granted_caps(hints) & kOneSidedCaps) != 0;
  const bool needs_basic = one_sided && settings.mr_basic;
  const int offered = or_empty(hints.domain_attr).mr_mode;
  const int style = offered & ~FI_MR_LOCAL;
  if (style == kMrBasic || (style == kMrScalable && !needs_basic)) return style;
  if (is_before_1_5(api_version)) {
    if (offered != 0) return std::nullopt;
    return needs_basic ? kMrBasic : kMrScalable;
  }
  const int for_gpu = (asked_caps(hints) & FI_HMEM) != 0 ? mr_mode_for_gpu(offered, one_sided) : 0;
  if (!needs_basic) return for_gpu | (offered & FI_MR_ALLOCATED);  // without which a desc cannot stand for a pin
  // Required, not just preferred: MPICH offers these bits only after a request without them has failed.
  if (hints.domain_attr != nullptr && (offered & kMrBasicBits) != kMrBasicBits) return std::nullopt;
  return for_gpu | kMrBasicBits;
}

std::vector<fi_ep_type> endpoint_types(const fi_info& hints) {
  if (const fi_ep_type asked = or_empty(hints.ep_attr).type; asked != FI_EP_UNSPEC) return {asked};
  std::vector types{FI_EP_RDM};
  if (asks_for_contexts(hints)) return types;
  const uint64_t asked = asked_caps(hints) | or_empty(hints.domain_attr).caps;
  if ((asked & kAddressedCaps) == 0) types.push_back(FI_EP_MSG);
  if ((asked & kBeyondDatagrams) == 0 && or_empty(hints.ep_attr).max_msg_size <= kMaxDatagramSize)
    types.push_back(FI_EP_DGRAM);
  return types;
}

void answer_hints(const fi_info& hints, fi_ep_type type, uint32_t api_version, const Settings& settings,
                  fi_info& reply) {
  reply.caps = caps_for(hints, type, settings);
  if (volunteers_gpu(hints, settings)) reply.caps |= FI_HMEM;
  reply.handle = hints.handle;
  answer(or_empty(hints.tx_attr), reply.caps, *reply.tx_attr);
  answer(or_empty(hints.rx_attr), reply.caps, *reply.rx_attr);
  answer(or_empty(hints.ep_attr), type, *reply.ep_attr);
  answer(or_empty(hints.domain_attr), settings, *reply.domain_attr);
  answer_contexts(hints, type, settings, *reply.domain_attr);
  reply.tx_attr->msg_order = reply.rx_attr->msg_order = kMessageOrder | asked_order(hints);
  reply.domain_attr->caps = reply.caps & kDomainCaps;
  reply.domain_attr->mr_mode = granted_mr_mode(hints, api_version, settings).value_or(0);
  answer_counter_limits(reply.domain_attr);
  if (is_before_1_5(api_version)) return;
  echo_auth_key(or_empty(hints.ep_attr), *reply.ep_attr);
  echo_auth_key(or_empty(hints.domain_attr), *reply.domain_attr);
}

}  // namespace xfer
