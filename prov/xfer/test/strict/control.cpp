// The table that tests find with dlsym.
#include <cstdio>

#include "strict/keys.hpp"
#include "strict/layer.hpp"

using namespace strict;

namespace {

int set_model(const char* name) {
  const Model* model = name != nullptr ? find_model(name) : nullptr;
  if (model == nullptr) return -1;
  Locked()->model = model;
  return 0;
}

uint64_t violations(const char* rule) {
  const Locked state;
  uint64_t total = 0;
  for (const auto& [name, count] : state->violations)
    if (rule == nullptr || name == rule) total += count;
  return total;
}

void reset_violations() {
  const Locked state;
  state->violations.clear();
  state->last_violation.clear();
}

void read_stats(strict_verbs_stats* stats) {
  const Locked state;
  *stats = state->stats;
  stats->registrations_live = state->regions.size();
  stats->queue_pairs_live = state->queue_pairs.size();
  stats->shared_queues_live = state->shared_queues.size();
}

void reset_stats() {
  const Locked state;
  const uint64_t granted = state->stats.granted_inline;
  state->stats = {};
  state->stats.granted_inline = granted;
}

int read_connection(strict_verbs_side side, strict_verbs_connection* connection) {
  const Locked state;
  if (!state->newest[side]) return -1;
  *connection = state->newest[side]->settings;
  return 0;
}

void fail_registrations(size_t above, uint64_t count) {
  const Locked state;
  state->faults.registrations_above = above;
  state->faults.registrations = count;
}

int inject_event(strict_verbs_event event) {
  const Locked state;
  const int raised = raise_everywhere(*state, event);
  state->stats.injected += static_cast<uint64_t>(raised);
  return raised;
}

int share_keys(const char* path) {
  const Locked state;
  return recycle_keys(path) ? 0 : -1;
}

}  // namespace

extern "C" constinit const strict_verbs strict_verbs_control = {
    .set_model = set_model,
    .clamp_inline = [](int bytes) { Locked()->inline_clamp = bytes < 0 ? UINT32_MAX : static_cast<uint32_t>(bytes); },
    .violations = violations,
    .last_violation = [](char* line,
                         size_t size) { (void)std::snprintf(line, size, "%s", Locked()->last_violation.c_str()); },
    .reset_violations = reset_violations,
    .mute = [](int muted) { Locked()->muted = muted != 0; },
    .stats = read_stats,
    .reset_stats = reset_stats,
    .connection = read_connection,
    .fail_queue_pair_after = [](uint64_t sends) { Locked()->faults.fail_after = sends; },
    .lose_ack_after = [](uint64_t sends) { Locked()->faults.lose_ack_after = sends; },
    .fail_resolutions = [](strict_verbs_resolution step,
                           uint64_t count) { Locked()->faults.resolutions[step] = count; },
    .fail_registrations = fail_registrations,
    .raise_event = inject_event,
    .clear_faults = [] { Locked()->faults = {}; },
    .recycle_keys = share_keys,
    .deny_copy_on_fork = [] { Locked()->copies_on_fork = false; },
};
