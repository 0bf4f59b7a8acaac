#include "engine/envelope_limit.hpp"

#include "engine/transmit.hpp"

namespace xfer {
namespace {

// A peer with so few messages waiting is never paused, so that a flood from others does not shut it out.
constexpr size_t kAlwaysHeld = 64;

void resume(Core& core, Peer& peer) {
  core.paused.remove(peer);
  if (!core.closing) send_frame(peer, wire::kResume, {});
}

}  // namespace

void pause_sender(Core& core, Peer& peer) {
  if (!std::exchange(core.warned_of_envelopes, true)) {
    XFER_WARN(FI_LOG_EP_DATA,
              "%s holds %zu messages that no receive has matched, so their senders wait: post the receives, or raise "
              "FI_XFER_UNEXPECTED_MESSAGES",
              core.config.name.text().c_str(), core.unexpected_pool.size());
  }
  if (peer.messages <= kAlwaysHeld || (peer.session.features & wire::kReclaims) == 0) return;
  if (!core.paused.holds(peer)) {
    core.paused.push_back(peer);
    send_frame(peer, wire::kPause, {});
  }
  if (peer.is_open()) peer.connection->demand_poll();
}

void resume_senders(Core& core, Peer& peer) {
  if (core.unexpected_pool.size() <= core.config.settings.unexpected_messages / 2) return review_pauses(core);
  if (peer.messages <= kAlwaysHeld / 2 && core.paused.holds(peer)) resume(core, peer);
}

void review_pauses(Core& core) {
  const bool has_room = core.unexpected_pool.size() < core.config.settings.unexpected_messages;
  for (Peer& peer : core.paused) {
    if (has_room || peer.messages <= kAlwaysHeld) resume(core, peer);
  }
}

void on_pause(Core& core, Peer& peer, bool paused) {
  peer.session.paused = paused;
  pump(core, peer);
}

}  // namespace xfer
