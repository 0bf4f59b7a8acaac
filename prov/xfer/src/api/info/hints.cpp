#include "api/info/hints.hpp"

#include <array>
#include <cinttypes>
#include <cstring>
#include <string>

#include "api/info/hints_offer.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "memory/gpu/cuda/driver.hpp"

namespace xfer {
namespace {

[[noreturn]] void refuse(const char* field, const std::string& asked, const std::string& offered) {
  throw Error(FI_ENODATA, std::string(field) + ": asked for " + asked + ", but xfer offers " + offered);
}

// libfabric's name for a value; empty or "Unknown" where it has none.
template <typename Value>
std::string name_of(Value value, fi_type type) {
  std::array<char, 512> text{};
  fi_tostr_r(text.data(), text.size(), &value, type);
  return text.data();
}

std::string bits_text(uint64_t bits, fi_type type) {
  std::string text;
  for (uint64_t bit = 1; bit != 0; bit <<= 1U) {
    if ((bits & bit) == 0) continue;
    const std::string name = name_of(bit, type);
    text += (text.empty() ? "" : "|") + (name.empty() ? format("0x%" PRIx64, bit) : name);
  }
  return text.empty() ? "none" : text;
}

std::string enum_text(uint32_t value, fi_type type) {
  const std::string name = name_of(value, type);
  return name.starts_with("FI_") ? name : std::to_string(value);
}

// C lets an enumeration hold values that C++ may not load from it.
uint32_t number_in(const auto& field) { return load<uint32_t>(&field); }

void check_bits(const char* field, uint64_t asked, uint64_t offered, fi_type type) {
  if ((asked & ~offered) != 0) refuse(field, bits_text(asked & ~offered, type), bits_text(offered, type));
}

void check_limit(const char* field, size_t asked, size_t offered) {
  if (asked > offered)
    refuse(field, std::to_string(asked), offered == 0 ? "none" : "at most " + std::to_string(offered));
}

void check_context_count(const char* field, size_t asked) {
  if (asked != FI_SHARED_CONTEXT) check_limit(field, asked, kMostContexts);
}

void check_tclass(const char* field, uint32_t asked) {
  constexpr uint32_t kLargestDscp = 63;
  const bool dscp = asked >= FI_TC_DSCP && asked <= FI_TC_DSCP + kLargestDscp;
  const bool label = asked >= FI_TC_BEST_EFFORT && asked <= FI_TC_NETWORK_CTRL;
  if (asked != FI_TC_UNSPEC && !dscp && !label) {
    refuse(field, format("0x%x", asked), "the FI_TC_* labels, and fi_tc_dscp_set of 0 to 63");
  }
}

void check_progress(const char* field, uint32_t asked, const Settings& settings) {
  if (asked == FI_PROGRESS_AUTO && !settings.progress_thread) {
    refuse(field, "FI_PROGRESS_AUTO", "only FI_PROGRESS_MANUAL while FI_XFER_PROGRESS_THREAD is off");
  }
  if (asked > kProgressControlUnified) refuse(field, std::to_string(asked), "FI_PROGRESS_AUTO and FI_PROGRESS_MANUAL");
}

void check(const fi_tx_attr& asked) {
  check_bits("tx_attr.caps", asked.caps & ~kNotTransmitCaps, kAllCaps & ~kNotTransmitCaps, FI_TYPE_CAPS);
  check_bits("tx_attr.op_flags", asked.op_flags, kTransmitOpFlags | FI_TRIGGER, FI_TYPE_OP_FLAGS);
  check_bits("tx_attr.msg_order", asked.msg_order, kMessageOrder | order::kOnRequest, FI_TYPE_MSG_ORDER);
  if (asked.comp_order != 0) refuse("tx_attr.comp_order", format("0x%" PRIx64, asked.comp_order), "none");
  check_limit("tx_attr.inject_size", asked.inject_size, kInjectSize);
  check_limit("tx_attr.iov_limit", asked.iov_limit, kIovLimit);
  check_limit("tx_attr.rma_iov_limit", asked.rma_iov_limit, kIovLimit);
  check_tclass("tx_attr.tclass", asked.tclass);
}

void check(const fi_rx_attr& asked) {
  check_bits("rx_attr.caps", asked.caps & ~kNotReceiveCaps, kAllCaps & ~kNotReceiveCaps, FI_TYPE_CAPS);
  check_bits("rx_attr.op_flags", asked.op_flags, kReceiveOpFlags | FI_TRIGGER, FI_TYPE_OP_FLAGS);
  check_bits("rx_attr.msg_order", asked.msg_order, kMessageOrder | order::kOnRequest, FI_TYPE_MSG_ORDER);
  if (asked.comp_order != 0) refuse("rx_attr.comp_order", format("0x%" PRIx64, asked.comp_order), "none");
  check_limit("rx_attr.iov_limit", asked.iov_limit, kIovLimit);
}

void check(const fi_ep_attr& asked) {
  const uint32_t type = number_in(asked.type);
  if (type != FI_EP_UNSPEC && type != FI_EP_RDM && type != FI_EP_MSG && type != FI_EP_DGRAM) {
    refuse("ep_attr.type", enum_text(type, FI_TYPE_EP_TYPE), "FI_EP_RDM, FI_EP_MSG and FI_EP_DGRAM");
  }
  if (asked.protocol != FI_PROTO_UNSPEC && asked.protocol != FI_PROTO_XFER) {
    refuse("ep_attr.protocol", enum_text(asked.protocol, FI_TYPE_PROTOCOL), format("its own, 0x%x", FI_PROTO_XFER));
  }
  check_limit("ep_attr.protocol_version", asked.protocol_version, kWireVersion);
  check_limit("ep_attr.max_msg_size", asked.max_msg_size, max_message_size(type));
  check_limit("ep_attr.max_order_raw_size", asked.max_order_raw_size, kMaxMessageSize);
  check_limit("ep_attr.max_order_war_size", asked.max_order_war_size, kMaxMessageSize);
  check_limit("ep_attr.max_order_waw_size", asked.max_order_waw_size, kMaxMessageSize);
  check_context_count("ep_attr.tx_ctx_cnt", asked.tx_ctx_cnt);
  check_context_count("ep_attr.rx_ctx_cnt", asked.rx_ctx_cnt);
}

void check(const fi_domain_attr& asked, const Settings& settings) {
  if (const uint32_t model = number_in(asked.threading); model > FI_THREAD_ENDPOINT) {
    refuse("domain_attr.threading", std::to_string(model), "the FI_THREAD_* models");
  }
  check_progress("domain_attr.control_progress", number_in(asked.control_progress), settings);
  check_progress("domain_attr.data_progress", number_in(asked.data_progress), settings);
  if (const uint32_t model = number_in(asked.resource_mgmt); model > FI_RM_ENABLED) {
    refuse("domain_attr.resource_mgmt", std::to_string(model), "FI_RM_ENABLED");
  }
  if (const uint32_t type = number_in(asked.av_type); type > FI_AV_TABLE) {
    refuse("domain_attr.av_type", std::to_string(type), "FI_AV_MAP and FI_AV_TABLE");
  }
  check_limit("domain_attr.mr_key_size", asked.mr_key_size, kMrKeySize);
  check_limit("domain_attr.cq_data_size", asked.cq_data_size, kCqDataSize);
  check_limit("domain_attr.cq_cnt", asked.cq_cnt, kObjectsPerDomain);
  check_limit("domain_attr.ep_cnt", asked.ep_cnt, kObjectsPerDomain);
  check_limit("domain_attr.tx_ctx_cnt", asked.tx_ctx_cnt, kObjectsPerDomain);
  check_limit("domain_attr.rx_ctx_cnt", asked.rx_ctx_cnt, kObjectsPerDomain);
  check_limit("domain_attr.max_ep_tx_ctx", asked.max_ep_tx_ctx, kMostContexts);
  check_limit("domain_attr.max_ep_rx_ctx", asked.max_ep_rx_ctx, kMostContexts);
  check_limit("domain_attr.max_ep_stx_ctx", asked.max_ep_stx_ctx, kObjectsPerDomain);
  check_limit("domain_attr.max_ep_srx_ctx", asked.max_ep_srx_ctx, kObjectsPerDomain);
  check_limit("domain_attr.cntr_cnt", asked.cntr_cnt, kObjectsPerDomain);
  check_limit("domain_attr.mr_iov_limit", asked.mr_iov_limit, kIovLimit);
  check_bits("domain_attr.caps", asked.caps, kAllCaps & kDomainCaps, FI_TYPE_CAPS);
  check_limit("domain_attr.max_err_data", asked.max_err_data, kMaxErrorData);
  check_tclass("domain_attr.tclass", asked.tclass);
}

void check_tail(const fi_domain_attr* asked, uint32_t api_version) {
  if (asked == nullptr || api_version < FI_VERSION(1, 20)) return;
  DomainAttrTail tail{};
  const size_t size = api_version < FI_VERSION(2, 0) ? offsetof(DomainAttrTail, max_group_id)
                                                     : offsetof(DomainAttrTail, max_cntr_value);
  std::memcpy(&tail, reinterpret_cast<const char*>(asked) + kDomainAttrTailOffset, size);
  check_limit("domain_attr.max_ep_auth_key", tail.max_ep_auth_key, 0);
  check_limit("domain_attr.max_group_id", tail.max_group_id, 0);
}

void check_caps_fit_together(const fi_info& hints) {
  const uint64_t asked = asked_caps(hints);
  const auto refuse_caps = [&](uint64_t bits, const char* offered) {
    refuse((hints.caps & bits) != 0 ? "caps" : "rx_attr.caps", bits_text(bits, FI_TYPE_CAPS), offered);
  };
  const fi_ep_attr& endpoint = or_empty(hints.ep_attr);
  if (endpoint.type == FI_EP_MSG && (asked & kAddressedCaps) != 0)
    refuse_caps(asked & kAddressedCaps, "that only on endpoints with an address vector");
  if (shares_receives(hints) && (asked & FI_DIRECTED_RECV) != 0)
    refuse_caps(FI_DIRECTED_RECV, "that only without a shared receive context");
  if (endpoint.type != FI_EP_UNSPEC && endpoint.type != FI_EP_RDM && asks_for_contexts(hints))
    refuse("ep_attr.type", enum_text(endpoint.type, FI_TYPE_EP_TYPE), "scalable endpoints only of type FI_EP_RDM");
  if (const auto [fewer, more] = std::minmax(endpoint.tx_ctx_cnt, endpoint.rx_ctx_cnt);
      more == FI_SHARED_CONTEXT && fewer > 1 && fewer != more)
    refuse("ep_attr", "FI_SHARED_CONTEXT one way and several contexts the other", "scalable endpoints that share none");
  if (((or_empty(hints.tx_attr).op_flags | or_empty(hints.rx_attr).op_flags) & ~asked & FI_TRIGGER) != 0)
    refuse("op_flags", "FI_TRIGGER", "that only with the capability FI_TRIGGER");
  if ((asked & (FI_SOURCE | FI_SOURCE_ERR)) == FI_SOURCE_ERR) refuse_caps(FI_SOURCE_ERR, "that only with FI_SOURCE");
}

void check_gpu(const fi_info& hints, const Settings& settings) {
  if ((asked_caps(hints) & FI_HMEM) == 0) return;
  if (settings.gpu == Settings::Gpu::kNever) refuse("caps", "FI_HMEM", "only host memory while FI_XFER_GPU is never");
  try {
    cuda::driver();
  } catch (const Error& cause) {
    refuse("caps", "FI_HMEM", std::string("only host memory here, since ") + cause.what());
  }
}

void check_address_format(uint32_t asked) {
  if (asked != FI_FORMAT_UNSPEC && asked != FI_SOCKADDR && asked != FI_SOCKADDR_IN && asked != FI_SOCKADDR_IN6 &&
      asked != FI_ADDR_STR) {
    const std::string text = enum_text(asked, FI_TYPE_ADDR_FORMAT);
    if (text == "FI_SOCKADDR_IP") return;  // from 2.3, so only the running library knows its number
    refuse("addr_format", text, "FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6 and FI_ADDR_STR");
  }
}

void check_mr_mode(const fi_info& hints, uint32_t api_version, const Settings& settings) {
  if (granted_mr_mode(hints, api_version, settings)) return;
  const std::string asked = format("0x%x", static_cast<unsigned>(or_empty(hints.domain_attr).mr_mode));
  if (settings.mr_basic) {
    refuse("domain_attr.mr_mode", asked,
           "only FI_MR_BASIC or FI_MR_VIRT_ADDR|FI_MR_ALLOCATED|FI_MR_PROV_KEY while FI_XFER_MR_BASIC is on");
  }
  refuse("domain_attr.mr_mode", asked, "FI_MR_BASIC and FI_MR_SCALABLE to callers of an API version before 1.5");
}

template <typename Attr>
void check_key_is_given(const char* field, const Attr& attr) {
  if (attr.auth_key_size != 0 && attr.auth_key == nullptr) {
    throw Error(FI_EINVAL, format("%s is null, but auth_key_size is %zu", field, attr.auth_key_size));
  }
}

}  // namespace

void check_hints(const fi_info& hints, uint32_t api_version, const Settings& settings) {
  check(or_empty(hints.ep_attr));
  check_bits("caps", hints.caps, kAllCaps, FI_TYPE_CAPS);
  check_address_format(hints.addr_format);
  check(or_empty(hints.tx_attr));
  check(or_empty(hints.rx_attr));
  check_caps_fit_together(hints);
  check(or_empty(hints.domain_attr), settings);
  check_tail(hints.domain_attr, api_version);
  check_mr_mode(hints, api_version, settings);
  check_gpu(hints, settings);
  if (const uint32_t version = or_empty(hints.fabric_attr).prov_version; version > provider.version) {
    refuse("fabric_attr.prov_version", format("%u.%u", FI_MAJOR(version), FI_MINOR(version)),
           format("%u.%u", FI_MAJOR(provider.version), FI_MINOR(provider.version)));
  }
  if (is_before_1_5(api_version)) return;
  check_limit("ep_attr.auth_key_size", or_empty(hints.ep_attr).auth_key_size, kMaxAuthKeySize);
  check_limit("domain_attr.auth_key_size", or_empty(hints.domain_attr).auth_key_size, kMaxAuthKeySize);
}

void check_info(const fi_info& info, uint32_t api_version, const Settings& settings) {
  try {
    check_hints(info, api_version, settings);
  } catch (const Error& refusal) {
    throw Error(FI_EINVAL, refusal.what());
  }
  if (is_before_1_5(api_version)) return;
  check_key_is_given("ep_attr.auth_key", or_empty(info.ep_attr));
  check_key_is_given("domain_attr.auth_key", or_empty(info.domain_attr));
}

}  // namespace xfer
