#include "session/deadline.hpp"

#include <rdma/fi_errno.h>

#include <algorithm>
#include <utility>

namespace xfer {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstBackoff = 1ms;
constexpr Duration kLongestBackoff = 250ms;

// How long a dial may go unanswered at first. A NIC's own retries take a minute.
constexpr Duration kRedialPatience = 250ms;
constexpr Duration kFirstContactPatience = 1s;

constexpr unsigned kSuspiciousBreaks = 3;

// The longest that it takes to learn that a host has fallen silent: until a probe, and until the NIC gives that up.
Duration time_to_notice(const Settings& settings) { return 2 * sweep_interval(settings) + settings.time_of_retries(); }

Error past_deadline(const Settings& settings, int code, const char* what, const Error& latest) {
  const double seconds = std::chrono::duration<double>(settings.peer_deadline).count();
  return {code, format("%s within %g s (FI_XFER_PEER_DEADLINE): %s", what, seconds, latest.what()),
          code == latest.code() ? latest.remedy() : nullptr};
}

}  // namespace

Duration sweep_interval(const Settings& settings) {
  const Duration deadline = settings.peer_deadline;
  return deadline == Duration::zero() ? 1s : std::clamp<Duration>(deadline / 40, 10ms, 1s);
}

void Deadline::start() {
  renew();
  backoff_ = {};
  abandoned_dials_ = 0;
  was_rejected_ = false;
  last_failure_ = {FI_ETIMEDOUT, "it did not answer"};
}

void Deadline::renew() {
  give_up_at_.reset();
  silent_for_ = {};
}

void Deadline::extend(Duration by) {
  if (give_up_at_) *give_up_at_ += by;
}

void Deadline::on_silence(bool was_open, Duration silence) {
  if (silence == Duration::zero()) silence = settings_.time_of_retries();
  if (!was_open) return extend(-silence);
  silent_for_ = 2 * sweep_interval(settings_) + silence;
}

void Deadline::on_dial() {
  abandon_dial_at_.reset();
  has_host_answered_ = false;
}

// A peer gets several tries however long each has to wait, and yet a crowd of absent ones is given up in the end.
void Deadline::on_waited(Duration waited) { extend(waited - std::min(waited, settings_.peer_deadline / 4)); }

Time Deadline::end_of_pause() const {
  return settings_.peer_deadline != Duration::zero() ? std::min(*redial_at_, *give_up_at_) : *redial_at_;
}

void Deadline::on_failed_dial(const Error& cause) {
  last_failure_ = cause;
  backoff_ = std::clamp(backoff_ * 2, kFirstBackoff, kLongestBackoff);
  redial_at_.reset();
}

void Deadline::on_host_alive(Time now) {
  // A listener that has rejected a dial may be another program, so its being there proves nothing.
  if (was_rejected_) return;
  renew();
  has_host_answered_ = true;
  // The dial is kept, since each new one takes a place in the stopped listener's queue.
  abandon_dial_at_ = now + settings_.patience() / 2;
}

// A path that leads nowhere is passed over. The patience grows, since the peer may only be slow.
bool Deadline::has_waited_in_vain(Time now, Dialling dialling) {
  if (dialling == Dialling::kOnlyPath) return false;
  if (!abandon_dial_at_) {
    const Duration least = dialling == Dialling::kAgain ? kRedialPatience : kFirstContactPatience;
    Duration patience = least * (1 << std::min(abandoned_dials_ / 3, 6U));
    if (settings_.peer_deadline != Duration::zero())
      patience = std::clamp<Duration>((*give_up_at_ - now) / 2, least, patience);
    abandon_dial_at_ = now + patience;
  }
  return now >= *abandon_dial_at_;
}

Deadline::Due Deadline::check(Time now, Dialling dialling) {
  const Duration deadline = settings_.peer_deadline;
  if (!give_up_at_) give_up_at_ = now + std::max(deadline - silent_for_, std::min<Duration>(deadline / 2, 1s));
  if (deadline != Duration::zero() && now >= *give_up_at_) return Due::kGiveUp;
  if (dialling == Dialling::kNo) {
    if (!redial_at_) redial_at_ = now + backoff_;
    return now >= *redial_at_ ? Due::kDial : Due::kNothing;
  }
  if (has_waited_in_vain(now, dialling)) {
    ++abandoned_dials_;
    return Due::kAbandonDial;
  }
  // A busy connection manager is slow on every path, so a path is not given up before its host has been asked.
  if (dialling == Dialling::kFirstOfSeveralPaths && !has_host_answered_ &&
      *abandon_dial_at_ - now < kFirstContactPatience / 2)
    return Due::kProbe;
  return deadline != Duration::zero() && *give_up_at_ - now < deadline * 3 / 4 ? Due::kProbe : Due::kNothing;
}

Error Deadline::expiry() const {
  const int code = last_failure_.code() == FI_ECONNREFUSED ? FI_ECONNREFUSED : FI_ETIMEDOUT;
  return past_deadline(settings_, code, "not reached", last_failure_);
}

std::optional<Error> BreakHistory::on_break(const Settings& settings, Time now, uint64_t transmitted, bool frames_wait,
                                            const Error& cause) {
  const Duration life = now - std::exchange(latest_, now);
  // A NIC may take four times as long as it is told to.
  in_a_row_ = life < settings.patience() + 4 * settings.time_of_retries() ? in_a_row_ + 1 : 1;
  const bool frames_stuck = std::exchange(transmitted_, transmitted) == transmitted && frames_wait;
  const bool transfers_stuck = transfer_interrupted_ && !transfer_ended_;
  transfer_interrupted_ = transfer_ended_ = false;
  // No one break uses more than half of the deadline, since the connection may have been idle for most of its life.
  const Duration deadline = settings.peer_deadline;
  const Duration lost = std::min(stuck_for_ == Duration::zero() ? time_to_notice(settings) : life, deadline / 2);
  stuck_for_ = frames_stuck || transfers_stuck ? stuck_for_ + lost : Duration::zero();
  if (deadline == Duration::zero() || stuck_for_ < deadline || in_a_row_ < kSuspiciousBreaks) return std::nullopt;
  return past_deadline(settings, FI_ETIMEDOUT, "nothing got through", cause);
}

Error BreakHistory::explain(const Error& cause) const {
  if (in_a_row_ < kSuspiciousBreaks) return cause;
  return {cause.code(),
          format("%s; %u connections in a row came up and broke, as they do where the MTU differs", cause.what(),
                 in_a_row_),
          "give both hosts and every switch between them the same MTU"};
}

}  // namespace xfer
