#include "api/endpoint/shared_contexts.hpp"

#include "api/endpoint/control.hpp"
#include "api/info/hints.hpp"
#include "api/info/hints_offer.hpp"

namespace xfer {
namespace {

fi_ops transmit_ops = object_ops<SharedTransmit>();

}  // namespace

int open_shared_transmit(fid_domain* domain, fi_tx_attr* attributes, fid_stx** result, void* context) {
  return with_object<Domain>(&domain->fid, [&](Domain& parent) {
    require(result != nullptr, FI_EINVAL, "fi_stx_context: a null argument");
    fi_info info{};
    info.tx_attr = attributes;
    check_info(info, parent.fabric->api_version, parent.settings);
    *result = new SharedTransmit(parent, or_empty(attributes));
    (*result)->fid = {FI_CLASS_STX_CTX, context, &transmit_ops};
  });
}

int open_shared_receive(fid_domain* domain, fi_rx_attr* attributes, fid_ep** result, void* context) {
  return with_object<Domain>(&domain->fid, [&](Domain& parent) {
    require(result != nullptr, FI_EINVAL, "fi_srx_context: a null argument");
    fi_info info{};
    info.caps = FI_MSG | FI_TAGGED | FI_RECV | (or_empty(attributes).caps & FI_TRIGGER);
    info.rx_attr = attributes;
    auto shared = std::make_unique<Endpoint>(parent, info, nullptr, 0);
    install_control_ops(*shared, FI_CLASS_SRX_CTX, context);
    shared->enable();  // programs post to it without fi_enable
    *result = shared.release();
  });
}

}  // namespace xfer
