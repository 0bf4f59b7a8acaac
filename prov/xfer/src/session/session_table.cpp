#include "session/session_table.hpp"

namespace xfer {
namespace {

// Of the sessions that have no connection, at one sweep.
constexpr size_t kMostLooks = 1024;
// More would be a storm of dials at the end of a job. The peers then learn of the close as of a death.
constexpr size_t kMostDialsForGoodbyes = ConnectionCache::kMostDials;

}  // namespace

void SessionTable::add_link(Link& link) {
  links_.push_back(&link);
  if (link.connection_limit() != 0) cache_.add_link(link);
  if (link.has_rails()) rails_ = &link;
  if (link.is_fallback()) fallback_ = &link;
}

void SessionTable::on_network_changed(const LocalNetwork& network) {
  network_.addresses = network.addresses;
  for (const LocalAddress& rail : network.rails) {
    if (paths_.local(rail.interface.address) != nullptr || rail.interface.address.is_link_local()) continue;
    XFER_INFO(FI_LOG_EP_CTRL, "a new rail: %s port %u at %s", rail.device.c_str(), rail.port,
              rail.interface.address.ip_text().c_str());
    network_.rails.push_back(rail);
    paths_.add(rail);
  }
}

void SessionTable::send_acks() {
  while (!acks_due_.empty()) acks_due_.pop_front().acknowledge();
}

void SessionTable::tick(Time now) {
  dumps.tick(now);
  const Time before = std::exchange(time_, clock_.at(now));
  while (!paused_.empty() && paused_.begin()->first <= time_) paused_.begin()->second->shelve(&unsettled_);
  cache_.tick(time_);
  for (Session& session : unsettled_) session.tick(time_ - before);
}

void SessionTable::sweep(Time now) {
  paths_.forget_old_failures(now);
  scouts_.sweep(now);
  cache_.set_slow_callers(handshake_.drop_silent_callers(time_));
  for (Session& session : unsettled_) session.sweep();
  for (Session& session : open_) session.sweep();
  sweep_unconnected();
}

void SessionTable::sweep_unconnected() {
  std::vector<Session*> due;
  for (Session& session : unconnected_) {
    if (due.size() == kMostLooks) break;
    due.push_back(&session);
  }
  // Visits take a small part of the cache, and less while operations wait for it.
  size_t visits = cache_.waiting() != 0 ? 1 : std::clamp<size_t>(cache_.limit() / 8, 1, ConnectionCache::kMostDials);
  for (Session* session : due) {
    if (session->is_overdue_for_visit()) {
      if (visits == 0) return;  // it is the first at the next sweep
      --visits;
      session->wake();
      continue;
    }
    unconnected_.move_to_back(*session);
    if (handshake_.has_parked(*session) || closing_) continue;
    if (session->has_begun()) {
      peers_.try_to_store(*session);
    } else if (PeerTable::is_addressed(session->peer())) {
      session->shelve(nullptr);
    } else if (session->need() == Session::Need::kNothing) {
      peers_.destroy(*session);
    }
  }
}

void SessionTable::begin_closing() {
  if (std::exchange(closing_, true)) return;
  size_t resting = peers_.stored();
  for (const Session& session : unconnected_) resting += session.is_resting() ? 1 : 0;
  wakes_for_goodbye_ = resting <= kMostDialsForGoodbyes;
  if (wakes_for_goodbye_) peers_.restore_all();
  peers_.for_each([](Session& session) {
    if (!session.has_begun()) return;
    session.stop_receiving();
    session.on_closing();
    session.pump();
    // The probe's completion confirms the frames before it, even if there is no credit for a goodbye.
    if (session.is_open()) session.connection().probe();
  });
}

CloseProgress SessionTable::continue_closing() {
  CloseProgress least = CloseProgress::kDone;
  backlog_ = {0, cache_.waiting() != 0, busy_replies_};
  peers_.for_each([&](Session& session) {
    const CloseProgress progress = session.continue_closing();
    backlog_.sessions += progress == CloseProgress::kOwed ? 1 : 0;
    least = std::max(least, progress);
  });
  return least;
}

void SessionTable::cut_closing_short() {
  peers_.for_each([](Session& session) {
    if (session.has_begun()) session.end(closed_here());
  });
}

void SessionTable::discard() {
  closing_ = true;
  peers_.for_each([](Session& session) {
    session.forget_channels();
    session.end_.reset();
    session.end(closed_here());
  });
}

}  // namespace xfer
