// The table that tests find with dlsym.
#include <cstdio>

#include "strict/cards.hpp"
#include "strict/keys.hpp"
#include "strict/layer.hpp"

using namespace strict;

namespace {

int set_model(const char* name) {
  const Model* model = name != nullptr ? find_model(name) : nullptr;
  if (model == nullptr) return -1;
  const Locked state;
  state->model = model;
  state->requires_relaxed_ordering = false;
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
  stats->completion_queues_live = state->completion_queues.size();
  for (const auto& [srq, queue] : state->shared_queues) stats->shared_receives_live += queue.posted.size();
  stats->pinned_bytes = state->pinned;
}

void reset_stats() {
  const Locked state;
  const uint64_t granted = state->stats.granted_inline;
  state->stats = {};
  state->stats.granted_inline = granted;
  state->stats.most_queue_pairs_live = state->queue_pairs.size();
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

void slow_registrations(size_t above, unsigned milliseconds) {
  const Locked state;
  state->faults.slow_above = above;
  state->faults.slow_by = std::chrono::milliseconds(milliseconds);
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
    .require_relaxed_ordering = [] { Locked()->requires_relaxed_ordering = true; },
    .hold_back_write = [] { Locked()->faults.hold_back_write = true; },
    .slow_registrations = slow_registrations,
    .set_speed = [](const char* device, unsigned gigabits) { return set_speed(*Locked(), device, gigabits) ? 0 : -1; },
    .fail_call = [](const char* device, const char* call, int error,
                    uint64_t count) { return fail_call(*Locked(), device, call, error, count) ? 0 : -1; },
    .clamp_completion_queues = [](int entries) { Locked()->most_completions = entries; },
    .reach_gpus = [](strict_verbs_gpu way) { Locked()->gpu_access = way; },
};
