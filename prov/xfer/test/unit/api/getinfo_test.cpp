// The attributes that fi_getinfo grants and refuses.
#include <dlfcn.h>

#include <functional>

#include "api/info/hints.hpp"
#include "api/limits.hpp"
#include "base/error.hpp"

#include "unit/api/getinfo_query.hpp"

namespace xfer::test {
namespace {

constexpr uint64_t kComm = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr int kBasic = 1;  // FI_MR_BASIC and FI_MR_SCALABLE, which the headers of 2.x deprecate
constexpr int kScalable = 2;
constexpr int kVerbsStyle = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

Info granted_for(const std::function<void(fi_info&)>& edit, uint32_t version = FI_VERSION(1, 17)) {
  const Info hints = named_hints();
  edit(*hints);
  return granted({.hints = hints.get(), .version = version});
}

std::string check_info_says(const fi_info& info) {
  try {
    check_info(info, FI_VERSION(1, 17), read_settings());
    return "";
  } catch (const Error& error) {
    assert_int_equal(error.code(), FI_EINVAL);
    return error.what();
  }
}

// Both by fi_getinfo and by check_info.
void assert_lacks(const std::string& field, const std::string& asked, const std::string& offered,
                  const std::function<void(fi_info&)>& edit) {
  const Info hints = named_hints();
  edit(*hints);
  assert_refused({.hints = hints.get()}, {" " + field + ": asked for " + asked + ",", "xfer offers", offered});
  assert_true(check_info_says(*hints).starts_with(field + ": asked for " + asked));
}

// The limit is reported, may be asked for, and may not be exceeded.
template <typename Attr>
void assert_limit(const char* field, Attr* fi_info::*attr, size_t Attr::*member, size_t limit) {
  assert_int_equal((*granted_for([](fi_info&) {}).*attr)->*member, limit);
  assert_int_equal((*granted_for([&](fi_info& h) { (h.*attr)->*member = limit; }).*attr)->*member, limit);
  assert_lacks(field, std::to_string(limit + 1), limit == 0 ? "none" : std::to_string(limit),
               [&](fi_info& h) { (h.*attr)->*member = limit + 1; });
}

void null_hints_give_everything_at_every_api_version(void**) {
  const Variable filter("FI_PROVIDER", "xfer");
  for (const uint32_t version : {0U, uint32_t{FI_VERSION(1, 0)}, uint32_t{FI_VERSION(1, 5)}, fi_version()}) {
    const Info list = granted({.version = version});
    for (const fi_info* info = list.get(); info != nullptr; info = info->next) {
      assert_string_equal(info->fabric_attr->prov_name, "xfer");
      const uint64_t absent = info->ep_attr->type == FI_EP_MSG ? FI_DIRECTED_RECV | FI_SOURCE : 0;
      assert_int_equal(info->caps, info->ep_attr->type == FI_EP_DGRAM
                                       ? FI_MSG | FI_SEND | FI_RECV | FI_MULTI_RECV | FI_SOURCE | kComm
                                       : (kPrimaryCaps | kModifierCaps | kSecondaryCaps) & ~absent);
      assert_int_equal(info->caps & FI_SOURCE_ERR, 0);
      assert_int_equal(info->tx_attr->caps | info->rx_attr->caps | info->domain_attr->caps, info->caps);
      assert_int_equal(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mode, 0);
      assert_int_equal(info->domain_attr->mr_mode, version == FI_VERSION(1, 0) ? kScalable : 0);
      assert_int_equal(info->ep_attr->mem_tag_format >> 63, 1);
      assert_int_equal(info->tx_attr->op_flags, FI_TRANSMIT_COMPLETE);
      assert_int_equal(info->tx_attr->msg_order, kMessageOrder);
      assert_int_equal(info->rx_attr->msg_order, kMessageOrder);
      assert_int_equal(info->tx_attr->size, 4096);
      assert_int_equal(info->domain_attr->threading, FI_THREAD_SAFE);
      assert_int_equal(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
      assert_int_equal(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
    }
  }
}

void hints_need_no_attribute_structures(void**) {
  const Variable filter("FI_PROVIDER", "xfer");
  fi_info hints{};
  hints.caps = FI_TAGGED;
  assert_int_equal(granted({.hints = &hints})->caps, FI_TAGGED | FI_SEND | FI_RECV | kComm);
}

// The bus attributes depend on the other entries of the answer.
std::string text_before_nic(const fi_info* entry) {
  const std::string text = fi_tostr(entry, FI_TYPE_INFO);
  return text.substr(0, text.find("    nic:"));
}

void every_entry_serves_as_hints_for_itself(void**) {
  for (const uint64_t caps : std::initializer_list<uint64_t>{
           0, FI_RMA, FI_ATOMIC | FI_READ, FI_TAGGED, FI_MSG | FI_SEND, FI_MSG | FI_RECV | FI_SOURCE,
           FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR, FI_MSG | FI_TRIGGER | FI_SHARED_AV, FI_TAGGED | FI_NAMED_RX_CTX}) {
    const Info list = granted_for([&](fi_info& h) { h.caps = caps; });
    for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
      assert_string_equal(check_info_says(*entry).c_str(), "");
      assert_string_equal(text_before_nic(granted({.hints = entry}).get()).c_str(), text_before_nic(entry).c_str());
    }
  }
}

void utility_providers_get_no_answer(void**) {
  const Info hints = named_hints();
  const Answer answer = ask({.hints = hints.get(), .flags = uint64_t{1} << 59});  // as ofi_rxm asks
  assert_int_equal(answer.code, -FI_ENODATA);
  assert_true(answer.log.empty());
  std::free(std::exchange(hints->fabric_attr->prov_name, strdup("xfer;ofi_rxm")));
  assert_int_equal(ask({.hints = hints.get()}).code, -FI_ENODATA);
}

void assert_caps(uint64_t asked, uint64_t transmit, uint64_t receive) {
  const Info info = granted_for([&](fi_info& h) { h.caps = asked; });
  assert_int_equal(info->caps, transmit | receive | kComm);
  assert_int_equal(info->tx_attr->caps, transmit);
  assert_int_equal(info->rx_attr->caps, receive);
}

void primary_caps_come_only_on_request(void**) {
  assert_caps(FI_MSG, FI_MSG | FI_SEND, FI_MSG | FI_RECV | FI_MULTI_RECV);
  assert_caps(FI_MSG | FI_SEND, FI_MSG | FI_SEND, FI_MSG);
  assert_caps(FI_TAGGED | FI_RECV | FI_SOURCE, FI_TAGGED, FI_TAGGED | FI_RECV | FI_SOURCE);
  assert_caps(FI_TAGGED | FI_DIRECTED_RECV, FI_TAGGED | FI_SEND, FI_TAGGED | FI_RECV | FI_DIRECTED_RECV);
  const Info info = granted_for([](fi_info& h) {
    h.caps = FI_MSG | FI_TAGGED;
    h.tx_attr->caps = FI_TAGGED | FI_SEND | FI_RECV | FI_SOURCE_ERR;  // the last two belong to the other direction
  });
  assert_int_equal(info->tx_attr->caps, FI_TAGGED | FI_SEND);
  assert_int_equal(info->rx_attr->caps, FI_MSG | FI_TAGGED | FI_RECV | FI_MULTI_RECV);
}

// A letter for each entry.
std::string types_for(fi_ep_type type, uint64_t caps, uint64_t receive_caps = 0) {
  const Info list = granted_for([&](fi_info& h) {
    h.ep_attr->type = type;
    h.caps = caps;
    h.rx_attr->caps = receive_caps;
  });
  std::string letters;
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    letters += entry->ep_attr->type == FI_EP_RDM ? 'R' : entry->ep_attr->type == FI_EP_MSG ? 'M' : 'D';
  }
  return letters;
}

void connected_and_then_datagram_entries_follow_the_others(void**) {
  const std::string rdm(types_for(FI_EP_RDM, 0).size(), 'R');
  const std::string msg(rdm.size(), 'M');
  assert_true(types_for(FI_EP_RDM, 0) == rdm);
  assert_true(types_for(FI_EP_MSG, FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_RMA_EVENT) == msg);
  const std::string datagrams(rdm.size(), 'D');
  assert_true(types_for(FI_EP_UNSPEC, 0) == rdm + msg + datagrams);
  assert_true(types_for(FI_EP_UNSPEC, FI_RMA) == rdm + msg);
  assert_true(types_for(FI_EP_DGRAM, FI_RMA) == datagrams);
  assert_true(types_for(FI_EP_UNSPEC, FI_MSG | FI_NAMED_RX_CTX) == rdm);
  assert_true(types_for(FI_EP_UNSPEC, FI_TAGGED | FI_DIRECTED_RECV) == rdm);
  assert_true(types_for(FI_EP_UNSPEC, FI_MSG, FI_SOURCE) == rdm + datagrams);
}

void connected_endpoints_have_no_source_addresses(void**) {
  const auto lacks = [](const char* field, const char* name, uint64_t caps, uint64_t receive_caps) {
    assert_lacks(field, name, "only on endpoints with an address vector", [&](fi_info& h) {
      h.ep_attr->type = FI_EP_MSG;
      h.caps = FI_MSG | caps;
      h.rx_attr->caps = receive_caps;
    });
  };
  lacks("caps", "FI_DIRECTED_RECV", FI_DIRECTED_RECV, 0);
  lacks("caps", "FI_SOURCE_ERR", FI_SOURCE_ERR, 0);
  lacks("rx_attr.caps", "FI_SOURCE", 0, FI_SOURCE);
}

void source_errors_come_only_on_request_and_with_sources(void**) {
  constexpr uint64_t kBoth = FI_SOURCE | FI_SOURCE_ERR;
  assert_caps(FI_TAGGED | kBoth, FI_TAGGED | FI_SEND, FI_TAGGED | FI_RECV | kBoth);
  const Info info = granted_for([](fi_info& h) { h.rx_attr->caps = kBoth; });
  assert_int_equal(info->caps & info->rx_attr->caps & kBoth, kBoth);
  assert_lacks("caps", "FI_SOURCE_ERR", "only with FI_SOURCE", [](fi_info& h) { h.caps = FI_MSG | FI_SOURCE_ERR; });
}

void the_handle_is_passed_on(void**) {
  fid passive{.fclass = FI_CLASS_PEP, .context = nullptr, .ops = nullptr};
  const Info hints = named_hints();
  hints->ep_attr->type = FI_EP_MSG;
  assert_null(granted({.hints = hints.get()})->handle);
  hints->handle = &passive;
  const Info list = granted({.hints = hints.get()});
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next)
    assert_ptr_equal(entry->handle, &passive);
}

void choices_are_echoed(void**) {
  for (const fi_threading model :
       {FI_THREAD_SAFE, FI_THREAD_FID, FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT}) {
    assert_int_equal(granted_for([&](fi_info& h) { h.domain_attr->threading = model; })->domain_attr->threading, model);
  }
  const Info info = granted_for([](fi_info& h) {
    h.mode = h.tx_attr->mode = h.rx_attr->mode = h.domain_attr->mode = ~uint64_t{0};
    h.tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
    h.rx_attr->op_flags = FI_COMPLETION | FI_MULTI_RECV;
    h.tx_attr->size = 100000;
    h.rx_attr->size = 200000;
    h.tx_attr->tclass = FI_TC_LOW_LATENCY;
    h.domain_attr->tclass = fi_tc_dscp_set(63);
    h.ep_attr->mem_tag_format = 0x00ff00ffffffffff;
    h.domain_attr->av_type = FI_AV_MAP;
    h.domain_attr->control_progress = h.domain_attr->data_progress = FI_PROGRESS_MANUAL;
  });
  assert_int_equal(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mode, 0);
  assert_int_equal(info->tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
  assert_int_equal(info->rx_attr->op_flags, FI_COMPLETION | FI_MULTI_RECV);
  assert_int_equal(info->tx_attr->size, 100000);
  assert_int_equal(info->rx_attr->size, 200000);
  assert_int_equal(info->tx_attr->tclass, FI_TC_LOW_LATENCY);
  assert_int_equal(info->domain_attr->tclass, fi_tc_dscp_set(63));
  assert_int_equal(info->ep_attr->mem_tag_format, 0x00ff00ffffffffff);
  assert_int_equal(info->domain_attr->av_type, FI_AV_MAP);
  assert_int_equal(info->domain_attr->control_progress, FI_PROGRESS_MANUAL);
  assert_int_equal(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
}

void automatic_progress_needs_the_thread(void**) {
  const Variable thread("FI_XFER_PROGRESS_THREAD", "no");
  assert_int_equal(granted_for([](fi_info&) {})->domain_attr->data_progress, FI_PROGRESS_MANUAL);
  assert_lacks("domain_attr.data_progress", "FI_PROGRESS_AUTO", "FI_XFER_PROGRESS_THREAD",
               [](fi_info& h) { h.domain_attr->data_progress = FI_PROGRESS_AUTO; });
}

void auth_keys_are_copied(void**) {
  const std::string key(kMaxAuthKeySize, 'k');
  const Info info = granted_for([&](fi_info& h) {
    h.ep_attr->auth_key = reinterpret_cast<uint8_t*>(strdup(key.c_str()));
    h.ep_attr->auth_key_size = key.size();
    h.domain_attr->auth_key = reinterpret_cast<uint8_t*>(strdup("job"));
    h.domain_attr->auth_key_size = 3;
  });
  assert_int_equal(info->ep_attr->auth_key_size, key.size());
  assert_memory_equal(info->ep_attr->auth_key, key.data(), key.size());
  assert_int_equal(info->domain_attr->auth_key_size, 3);
  assert_memory_equal(info->domain_attr->auth_key, "job", 3);
  assert_lacks("ep_attr.auth_key_size", "65", "64", [](fi_info& h) {
    h.ep_attr->auth_key_size = kMaxAuthKeySize + 1;
    h.ep_attr->auth_key = static_cast<uint8_t*>(std::calloc(1, h.ep_attr->auth_key_size));
  });
  std::free(std::exchange(info->domain_attr->auth_key, nullptr));
  assert_true(check_info_says(*info).starts_with("domain_attr.auth_key is null"));
}

int mr_mode_for(uint64_t caps, int offered, uint32_t version = FI_VERSION(1, 17)) {
  const auto edit = [&](fi_info& h) {
    h.caps = caps;
    h.domain_attr->mr_mode = offered;
  };
  return granted_for(edit, version)->domain_attr->mr_mode;
}

void messages_need_no_registration(void**) {
  assert_int_equal(mr_mode_for(FI_MSG, 0), 0);
  assert_int_equal(mr_mode_for(FI_MSG, kVerbsStyle | FI_MR_LOCAL), FI_MR_ALLOCATED);
  assert_int_equal(mr_mode_for(FI_MSG, ~0), FI_MR_ALLOCATED);
  for (const uint32_t version : {FI_VERSION(1, 4), FI_VERSION(1, 5)}) {
    assert_int_equal(mr_mode_for(FI_MSG, kBasic, version), kBasic);
    assert_int_equal(mr_mode_for(FI_MSG, kScalable, version), kScalable);
  }
  const Info hints = named_hints();
  hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
  assert_refused({.hints = hints.get(), .version = FI_VERSION(1, 4)}, {"domain_attr.mr_mode", "0x40", "FI_MR_BASIC"});
}

void one_sided_caps_have_their_own_modifiers(void**) {
  constexpr uint64_t kInitiator = FI_READ | FI_WRITE | FI_FENCE;
  constexpr uint64_t kTarget = FI_REMOTE_READ | FI_REMOTE_WRITE;
  assert_caps(FI_RMA, FI_RMA | kInitiator, FI_RMA | kTarget);
  assert_caps(FI_ATOMIC | FI_RMA_EVENT, FI_ATOMIC | kInitiator, FI_ATOMIC | kTarget | FI_RMA_EVENT);
  assert_caps(FI_RMA | FI_WRITE, FI_RMA | FI_WRITE | FI_FENCE, FI_RMA);
  assert_caps(FI_TAGGED | FI_SEND | FI_RMA, FI_TAGGED | FI_SEND | FI_RMA | kInitiator, FI_TAGGED | FI_RMA | kTarget);
}

void further_orders_come_only_on_request(void**) {
  constexpr uint64_t kOrder = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
  assert_int_equal(granted_for([](fi_info& h) { h.tx_attr->msg_order = kOrder; })->tx_attr->msg_order,
                   kOrder | FI_ORDER_SAS);
  const Info info = granted_for([](fi_info& h) {
    h.tx_attr->msg_order = FI_ORDER_RMA_WAW;
    h.rx_attr->msg_order = FI_ORDER_SAW;
  });
  for (const uint64_t order : {info->tx_attr->msg_order, info->rx_attr->msg_order})
    assert_int_equal(order, kOrder | FI_ORDER_SAS | FI_ORDER_RMA_WAW | FI_ORDER_SAW);
}

void contexts_come_only_on_request_or_by_a_setting(void**) {
  const auto assert_contexts = [](size_t own, size_t shared, uint64_t caps, const std::function<void(fi_info&)>& edit) {
    const Info info = granted_for(edit);
    const fi_domain_attr& domain = *info->domain_attr;
    assert_true(domain.max_ep_tx_ctx == own && domain.max_ep_rx_ctx == own);
    assert_true(domain.max_ep_stx_ctx == shared && domain.max_ep_srx_ctx == shared);
    assert_int_equal(info->caps & (FI_NAMED_RX_CTX | FI_DIRECTED_RECV | FI_TRIGGER | FI_SHARED_AV), caps);
  };
  assert_contexts(1, 0, FI_DIRECTED_RECV, [](fi_info&) {});
  assert_contexts(64, 0, FI_NAMED_RX_CTX, [](fi_info& h) { h.caps = FI_MSG | FI_NAMED_RX_CTX; });
  assert_contexts(64, 0, FI_DIRECTED_RECV, [](fi_info& h) { h.ep_attr->tx_ctx_cnt = 64; });
  assert_contexts(1, 1024, 0, [](fi_info& h) { h.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT; });
  assert_lacks("ep_attr.rx_ctx_cnt", "65", "64", [](fi_info& h) { h.ep_attr->rx_ctx_cnt = 65; });
  assert_lacks("domain_attr.max_ep_tx_ctx", "65", "64", [](fi_info& h) { h.domain_attr->max_ep_tx_ctx = 65; });
  assert_lacks("ep_attr.type", "FI_EP_MSG", "only of type FI_EP_RDM", [](fi_info& h) {
    h.ep_attr->type = FI_EP_MSG;
    h.ep_attr->tx_ctx_cnt = 2;
  });
  assert_lacks("caps", "FI_DIRECTED_RECV", "without a shared receive context", [](fi_info& h) {
    h.caps = FI_TAGGED | FI_DIRECTED_RECV;
    h.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
  });
  const Variable contexts("FI_XFER_CONTEXTS", "4");
  assert_contexts(4, 1024, FI_DIRECTED_RECV | FI_NAMED_RX_CTX, [](fi_info&) {});
  assert_contexts(4, 1024, 0, [](fi_info& h) { h.caps = FI_TAGGED; });
}

void regions_have_offsets_and_the_callers_keys(void**) {
  assert_int_equal(mr_mode_for(FI_RMA, 0), 0);
  assert_int_equal(mr_mode_for(FI_RMA, FI_MR_ENDPOINT | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY), 0);
  assert_int_equal(mr_mode_for(FI_ATOMIC, kVerbsStyle | FI_MR_LOCAL), FI_MR_ALLOCATED);
  assert_int_equal(mr_mode_for(FI_RMA, kBasic), kBasic);
  assert_int_equal(mr_mode_for(FI_RMA, 0, FI_VERSION(1, 4)), kScalable);
}

void a_setting_requires_addresses_and_the_providers_keys(void**) {
  const Variable basic("FI_XFER_MR_BASIC", "yes");
  const Variable filter("FI_PROVIDER", "xfer");
  const Info survey = granted({.version = 0});  // as MPICH begins
  assert_int_equal(survey->domain_attr->mr_mode, kVerbsStyle);
  assert_string_equal(check_info_says(*survey).c_str(), "");
  assert_int_equal(mr_mode_for(FI_RMA, kVerbsStyle | FI_MR_LOCAL | FI_MR_ENDPOINT), kVerbsStyle);
  assert_int_equal(mr_mode_for(FI_RMA, kBasic), kBasic);
  assert_int_equal(mr_mode_for(FI_RMA, 0, FI_VERSION(1, 4)), kBasic);
  assert_int_equal(mr_mode_for(FI_TAGGED, 0), 0);
  for (const int offered : {0, kScalable, FI_MR_ENDPOINT, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY}) {
    assert_lacks("domain_attr.mr_mode", format("0x%x", offered), "FI_XFER_MR_BASIC", [&](fi_info& h) {
      h.caps = FI_RMA;
      h.domain_attr->mr_mode = offered;
    });
  }
}

void limits_may_be_reached_but_not_passed(void**) {
  assert_limit("tx_attr.inject_size", &fi_info::tx_attr, &fi_tx_attr::inject_size, kInjectSize);
  assert_limit("tx_attr.iov_limit", &fi_info::tx_attr, &fi_tx_attr::iov_limit, kIovLimit);
  assert_limit("tx_attr.rma_iov_limit", &fi_info::tx_attr, &fi_tx_attr::rma_iov_limit, kIovLimit);
  assert_limit("rx_attr.iov_limit", &fi_info::rx_attr, &fi_rx_attr::iov_limit, kIovLimit);
  const auto ep = [](const std::string& field, size_t fi_ep_attr::*member, size_t limit) {
    assert_limit(("ep_attr." + field).c_str(), &fi_info::ep_attr, member, limit);
  };
  ep("max_msg_size", &fi_ep_attr::max_msg_size, kMaxMessageSize);
  ep("max_order_raw_size", &fi_ep_attr::max_order_raw_size, kMaxMessageSize);
  ep("max_order_war_size", &fi_ep_attr::max_order_war_size, kMaxMessageSize);
  ep("max_order_waw_size", &fi_ep_attr::max_order_waw_size, kMaxMessageSize);
  const auto domain = [](const std::string& field, size_t fi_domain_attr::*member, size_t limit) {
    assert_limit(("domain_attr." + field).c_str(), &fi_info::domain_attr, member, limit);
  };
  domain("mr_key_size", &fi_domain_attr::mr_key_size, 8);
  domain("cq_data_size", &fi_domain_attr::cq_data_size, 8);
  domain("cq_cnt", &fi_domain_attr::cq_cnt, 1024);
  domain("cntr_cnt", &fi_domain_attr::cntr_cnt, 1024);
  domain("ep_cnt", &fi_domain_attr::ep_cnt, 1024);
  domain("tx_ctx_cnt", &fi_domain_attr::tx_ctx_cnt, 1024);
  domain("rx_ctx_cnt", &fi_domain_attr::rx_ctx_cnt, 1024);
  domain("mr_iov_limit", &fi_domain_attr::mr_iov_limit, kIovLimit);
  domain("max_err_data", &fi_domain_attr::max_err_data, kMaxErrorData);
}

void what_is_missing_is_named_in_one_line(void**) {
  assert_lacks("ep_attr.max_msg_size", "4097", "4096", [](fi_info& h) {
    h.ep_attr->type = FI_EP_DGRAM;
    h.ep_attr->max_msg_size = 4097;
  });
  assert_lacks("ep_attr.protocol", "FI_PROTO_UDP", "its own", [](fi_info& h) { h.ep_attr->protocol = FI_PROTO_UDP; });
  assert_lacks("caps", "FI_COLLECTIVE", "FI_TAGGED", [](fi_info& h) { h.caps = FI_MSG | FI_COLLECTIVE; });
  assert_lacks("caps", "0x80", "FI_TAGGED", [](fi_info& h) { h.caps = FI_MSG | 0x80; });
  assert_lacks("caps", "FI_MULTICAST", "FI_TAGGED", [](fi_info& h) {
    h.caps = FI_MULTICAST;
    h.tx_attr->inject_size = SIZE_MAX;
  });
  assert_lacks("addr_format", "FI_SOCKADDR_IB", "FI_ADDR_STR", [](fi_info& h) { h.addr_format = FI_SOCKADDR_IB; });
  assert_lacks("tx_attr.caps", "FI_MULTICAST", "FI_SEND", [](fi_info& h) { h.tx_attr->caps = FI_MULTICAST; });
  assert_lacks("rx_attr.caps", "FI_RMA_PMEM", "FI_RECV", [](fi_info& h) { h.rx_attr->caps = FI_RMA_PMEM; });
  assert_lacks("domain_attr.caps", "FI_MSG", "FI_LOCAL_COMM", [](fi_info& h) { h.domain_attr->caps = FI_MSG; });
  assert_lacks("op_flags", "FI_TRIGGER", "capability", [](fi_info& h) { h.tx_attr->op_flags = FI_TRIGGER; });
  assert_lacks("tx_attr.op_flags", "FI_MULTI_RECV", "FI_INJECT",
               [](fi_info& h) { h.tx_attr->op_flags = FI_MULTI_RECV; });
  assert_lacks("rx_attr.op_flags", "FI_INJECT", "FI_MULTI_RECV", [](fi_info& h) { h.rx_attr->op_flags = FI_INJECT; });
  assert_lacks("tx_attr.msg_order", "0x800", "FI_ORDER_SAS", [](fi_info& h) { h.tx_attr->msg_order = 0x800; });
  assert_lacks("tx_attr.comp_order", "0x1ff", "none", [](fi_info& h) { h.tx_attr->comp_order = 0x1ff; });
  assert_lacks("rx_attr.comp_order", "0x1ff", "none", [](fi_info& h) { h.rx_attr->comp_order = 0x1ff; });
  assert_lacks("tx_attr.tclass", "0x140", "0 to 63", [](fi_info& h) { h.tx_attr->tclass = fi_tc_dscp_set(64); });
  assert_lacks("domain_attr.threading", "99", "FI_THREAD_", [](fi_info& h) {
    const int model = 99;
    std::memcpy(&h.domain_attr->threading, &model, sizeof model);
  });
  assert_lacks("fabric_attr.prov_version", "99.1", "",
               [](fi_info& h) { h.fabric_attr->prov_version = FI_VERSION(99, 1); });
}

// The fields that later libraries append to fi_domain_attr, at their offsets on LP64.
void newer_fields_are_used_where_the_library_has_them(void**) {
  const auto field = [](const Info& info, size_t offset) {
    return reinterpret_cast<uint64_t*>(info->domain_attr) + offset / 8;
  };
  const Info hints = named_hints();
  // The symbol version that this program was linked to may drop them from the hints.
  const auto newest = reinterpret_cast<decltype(&fi_getinfo)>(dlsym(RTLD_DEFAULT, "fi_getinfo"));
  const Query query{.hints = hints.get(), .version = fi_version(), .call = newest};
  const Info info = granted(query);
  if (fi_version() >= FI_VERSION(2, 5)) assert_int_equal(*field(info, 208) & *field(info, 216), UINT64_MAX);
  if (fi_version() >= FI_VERSION(2, 0)) {
    *field(hints, 200) = 1;
    assert_refused(query, {"domain_attr.max_group_id"});
    *field(hints, 192) = 2;
    assert_refused(query, {"domain_attr.max_ep_auth_key"});
  }
  granted({.hints = hints.get(), .version = FI_VERSION(1, 17), .call = newest});
}

}  // namespace
}  // namespace xfer::test

int main() {
  using namespace xfer::test;
  start_libfabric("warn");
  const auto clear = clear_fabric_variables;
  const CMUnitTest tests[] = {
      cmocka_unit_test_setup(null_hints_give_everything_at_every_api_version, clear),
      cmocka_unit_test_setup(hints_need_no_attribute_structures, clear),
      cmocka_unit_test_setup(every_entry_serves_as_hints_for_itself, clear),
      cmocka_unit_test_setup(utility_providers_get_no_answer, clear),
      cmocka_unit_test_setup(primary_caps_come_only_on_request, clear),
      cmocka_unit_test_setup(connected_and_then_datagram_entries_follow_the_others, clear),
      cmocka_unit_test_setup(connected_endpoints_have_no_source_addresses, clear),
      cmocka_unit_test_setup(source_errors_come_only_on_request_and_with_sources, clear),
      cmocka_unit_test_setup(the_handle_is_passed_on, clear),
      cmocka_unit_test_setup(choices_are_echoed, clear),
      cmocka_unit_test_setup(automatic_progress_needs_the_thread, clear),
      cmocka_unit_test_setup(auth_keys_are_copied, clear),
      cmocka_unit_test_setup(messages_need_no_registration, clear),
      cmocka_unit_test_setup(one_sided_caps_have_their_own_modifiers, clear),
      cmocka_unit_test_setup(further_orders_come_only_on_request, clear),
      cmocka_unit_test_setup(contexts_come_only_on_request_or_by_a_setting, clear),
      cmocka_unit_test_setup(regions_have_offsets_and_the_callers_keys, clear),
      cmocka_unit_test_setup(a_setting_requires_addresses_and_the_providers_keys, clear),
      cmocka_unit_test_setup(limits_may_be_reached_but_not_passed, clear),
      cmocka_unit_test_setup(what_is_missing_is_named_in_one_line, clear),
      cmocka_unit_test_setup(newer_fields_are_used_where_the_library_has_them, clear),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
