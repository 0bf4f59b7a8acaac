#include "session/session_table.hpp"

namespace xfer {

void SessionTable::send_acks() {
  while (!acks_due_.empty()) acks_due_.pop_front().acknowledge();
}

void SessionTable::tick(Time now) {
  dumps.tick(now);
  const Time before = std::exchange(time_, clock_.at(now));
  for (Session& session : unsettled_) session.tick(time_ - before);
}

void SessionTable::sweep(Time now) {
  paths_.forget_old_failures(now);
  handshake_.drop_silent_callers(time_);
  peers_.collect([&](Session& session) {
    session.sweep();
    return !session.has_begun() && session.need() == Session::Need::kNothing && !handshake_.has_parked(session);
  });
}

void SessionTable::begin_closing() {
  if (std::exchange(closing_, true)) return;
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
  peers_.for_each([&](Session& session) { least = std::max(least, session.continue_closing()); });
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
