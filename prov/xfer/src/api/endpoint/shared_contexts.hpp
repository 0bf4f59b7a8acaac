// fi_stx_context and fi_srx_context.
#pragma once

#include "api/domain/domain.hpp"

namespace xfer {

// An endpoint's own queues take only the room that they use, so there is nothing to share but attributes.
struct SharedTransmit : fid_stx, Used {
  using Fid = fid_stx;

  SharedTransmit(Domain& parent, const fi_tx_attr& asked) : fid_stx{}, domain(parent), attributes(asked) {}

  Use<Domain> domain;
  const fi_tx_attr attributes;
};

int open_shared_transmit(fid_domain* domain, fi_tx_attr* attributes, fid_stx** result, void* context);
// That is an Endpoint with no links. Its receives match the messages of the endpoints that are bound to it.
int open_shared_receive(fid_domain* domain, fi_rx_attr* attributes, fid_ep** result, void* context);

}  // namespace xfer
