#include "api/stats.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "engine/counts.hpp"

namespace xfer {
namespace {

constexpr size_t kMostPeers = 32;

// Each in the order of the fields.
// clang-format off
constexpr std::array kEndpointFields{
    "shm_sends", "verbs_sends", "self_sends", "inline_sends", "eager_sends", "rendezvous_sends", "messages_received",
    "unexpected_messages", "unexpected_bytes", "direct_bytes", "copied_bytes", "verbs_packets", "verbs_signalled",
    "inline_limit", "sessions", "reconnects", "replayed_frames", "crossed_dials", "peer_failures", "cache_hits",
    "cache_misses", "cache_invalidations", "pin_failures", "service_polls", "rma_direct", "rma_served", "atomics",
    "lookups", "refreshes", "dumps", "dumps_suppressed", "lanes_opened", "lane_bytes", "packed_frames", "bytes_sent",
    "bytes_received", "rma_bytes"};
constexpr std::array kPeerFields{
    "inline_sends", "eager_sends", "rendezvous_sends", "bytes_sent", "messages_received", "bytes_received",
    "rma_direct", "rma_served", "atomics", "rma_bytes", "refreshes", "dumps", "reconnects", "peer_failures"};
constexpr std::array kRailFields{
    "connections", "failures", "inline_limit", "packets", "signalled_packets", "inline_packets", "packet_bytes",
    "bytes_read", "bytes_written", "cache_hits", "cache_misses"};
// clang-format on

// The numbers begin `First` bytes into `counts`.
template <size_t First = 0, typename Counts, size_t Count>
void log_fields(const std::string& head, const Counts& counts, const std::array<const char*, Count>& names) {
  static_assert(First + Count * sizeof(uint64_t) == sizeof counts);
  constexpr size_t kLongestLine = 700;
  std::string line;
  for (size_t index = 0; index < Count; ++index) {
    const auto value = load<uint64_t>(bytes_of(counts).data() + First + index * sizeof(uint64_t));
    line += std::string(" ") + names[index] + "=" + std::to_string(value);
    if (line.size() >= kLongestLine || index + 1 == Count) log_always(head + ":" + std::exchange(line, {}));
  }
}

uint64_t traffic(const Peer* peer) {
  return peer->counts.bytes_sent + peer->counts.bytes_received + peer->counts.rma_bytes;
}

}  // namespace

void log_stats(Core& core, const fi_xfer_counts& counts) {
  log_fields("counts of " + core.config.name.text(), counts, kEndpointFields);
  for (size_t index = 0; const auto rail = rail_counts(core, index); ++index) {
    log_fields<offsetof(fi_xfer_rail_counts, connections)>(
        format("  rail %s port %ju", rail->device, uintmax_t{rail->port}), *rail, kRailFields);
  }
  std::vector<const Peer*> peers;
  core.peers.for_each([&](const Peer& peer) {
    if (!peer.carrier.empty()) peers.push_back(&peer);
  });
  std::sort(peers.begin(), peers.end(), [](auto* one, auto* other) { return traffic(one) > traffic(other); });
  for (const Peer* peer : std::span(peers).first(std::min(peers.size(), kMostPeers)))
    log_fields("  " + peer->text(), peer->counts, kPeerFields);
  if (peers.size() > kMostPeers) log_always(format("  and %zu peers with fewer bytes", peers.size() - kMostPeers));
}

}  // namespace xfer
