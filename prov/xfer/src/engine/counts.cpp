#include "engine/counts.hpp"

namespace xfer {

fi_xfer_counts total_counts(const Core& core) {
  fi_xfer_counts total = core.counts;
  const fi_xfer_peer_counts peers = core.peers.total_counts();
  total.inline_sends = peers.inline_sends;
  total.eager_sends = peers.eager_sends;
  total.rendezvous_sends = peers.rendezvous_sends;
  total.bytes_sent = peers.bytes_sent;
  total.messages_received = peers.messages_received;
  total.bytes_received = peers.bytes_received;
  total.rma_direct = peers.rma_direct;
  total.rma_served = peers.rma_served;
  total.atomics = peers.atomics;
  total.rma_bytes = peers.rma_bytes;
  total.refreshes = peers.refreshes;
  total.reconnects = peers.reconnects;
  total.peer_failures = peers.peer_failures;
  for (size_t index = 0; const auto rail = rail_counts(core, index); ++index) {
    total.verbs_packets += rail->packets;
    total.verbs_signalled += rail->signalled_packets;
  }
  return total;
}

std::optional<fi_xfer_rail_counts> rail_counts(const Core& core, size_t index) {
  for (const auto& link : core.links) {
    if (auto rail = link->rail_counts(index)) return rail;  // only one link has rails
  }
  return std::nullopt;
}

}  // namespace xfer
