#include "api/counts.hpp"

#include <array>
#include <bit>

#include "base/log.hpp"

namespace xfer {
namespace {

// In the order of the fields.
constexpr std::array kNames{"shm_sends",         "verbs_sends",
                            "self_sends",        "inline_sends",
                            "eager_sends",       "rendezvous_sends",
                            "messages_received", "unexpected_messages",
                            "unexpected_bytes",  "direct_bytes",
                            "copied_bytes",      "verbs_packets",
                            "verbs_signalled",   "inline_limit",
                            "sessions",          "reconnects",
                            "replayed_frames",   "crossed_dials",
                            "peer_failures",     "cache_hits",
                            "cache_misses",      "cache_invalidations",
                            "pin_failures",      "service_polls",
                            "rma_direct",        "rma_served",
                            "atomics",           "lookups",
                            "refreshes",         "dumps",
                            "dumps_suppressed",  "lanes_opened",
                            "lane_bytes",        "packed_frames"};

}  // namespace

void log_counts(const Name& endpoint, const fi_xfer_counts& counts) {
  constexpr size_t kLongestLine = 800;
  const auto values = std::bit_cast<std::array<uint64_t, kNames.size()>>(counts);
  std::string line;
  for (size_t index = 0; index < values.size(); ++index) {
    line += std::string(" ") + kNames[index] + "=" + std::to_string(values[index]);
    if (line.size() < kLongestLine && index + 1 < values.size()) continue;
    log_always("counts of " + endpoint.text() + ":" + line);
    line.clear();
  }
}

}  // namespace xfer
