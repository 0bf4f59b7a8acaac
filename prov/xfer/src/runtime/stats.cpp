// The text of FI_XFER_STATS.
#include "runtime/engine.hpp"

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
    "bytes_received", "rma_bytes", "connections", "most_connections", "agreed_closes", "tcp_sends", "moves_down",
    "moves_up", "gpu_direct_bytes", "gpu_ipc_bytes", "gpu_staged_bytes"};
constexpr std::array kPeerFields{
    "inline_sends", "eager_sends", "rendezvous_sends", "bytes_sent", "messages_received", "bytes_received",
    "rma_direct", "rma_served", "atomics", "rma_bytes", "refreshes", "dumps", "reconnects", "peer_failures"};
constexpr std::array kRailFields{
    "connections", "failures", "inline_limit", "packets", "signalled_packets", "inline_packets", "packet_bytes",
    "bytes_read", "bytes_written", "cache_hits", "cache_misses"};
// clang-format on

// Those that are not 0, on lines that fit a terminal. The numbers begin `First` bytes into `counts`.
template <size_t First = 0, typename Counts, size_t Count>
void log_fields(const std::string& head, const Counts& counts, const std::array<const char*, Count>& names) {
  static_assert(First + Count * sizeof(uint64_t) == sizeof counts);
  constexpr size_t kLongestLine = 60;
  std::vector<std::string> lines(1);
  for (size_t index = 0; index < Count; ++index) {
    const auto value = load<uint64_t>(bytes_of(counts).data() + First + index * sizeof(uint64_t));
    if (value == 0) continue;
    if (lines.back().size() >= kLongestLine) lines.emplace_back();
    lines.back() += format(" %s=%" PRIu64, names[index], value);
  }
  for (const std::string& line : lines) log_always(head + ":" + (line.empty() ? " all 0" : line));
}

}  // namespace

void Engine::log_stats(const fi_xfer_counts& totals) const {
  log_fields("counts of " + config().name.text(), totals, kEndpointFields);
  for (size_t index = 0; const auto rail = rail_counts(index); ++index) {
    log_fields<offsetof(fi_xfer_rail_counts, connections)>(
        format("  rail %s port %ju", rail->device, uintmax_t{rail->port}), *rail, kRailFields);
  }
  std::vector<Peer> all = peers();
  std::ranges::sort(all, std::greater(), [](const Peer& peer) {
    return peer.counts.bytes_sent + peer.counts.bytes_received + peer.counts.rma_bytes;
  });
  for (const Peer& peer : std::span(all).first(std::min(all.size(), kMostPeers)))
    log_fields("  " + peer.text(), peer.counts, kPeerFields);
  if (all.size() > kMostPeers) log_always(format("  and %zu peers with fewer bytes", all.size() - kMostPeers));
}

}  // namespace xfer
