// When a session that has no connection dials again, and when it gives up.
//
// All times are by a clock that stands still while this process does.
#pragma once

#include <optional>

#include "base/error.hpp"
#include "base/settings.hpp"

namespace xfer {

// How often an endpoint looks at its open sessions.
Duration sweep_interval(const Settings& settings);
// How long a peer that does not answer may keep a place among the connections.
inline Duration place_patience(const Settings& settings) { return settings.patience() / 4; }

class Deadline {
 public:
  enum class Due : uint8_t { kNothing, kDial, kProbe, kAbandonDial, kGiveUp };
  enum class Dialling : uint8_t { kNo, kOnlyPath, kFirstOfSeveralPaths, kAgain };

  explicit Deadline(const Settings& settings) : settings_(settings) {}

  void start();
  // The peer is alive, although there is no connection to it yet.
  void renew();
  // For time in which the peer has held an established connection.
  void extend(Duration by);
  // A connection has timed out, so the peer has been silent for a while already: `silence`, or with 0 for as long as a
  // NIC tries.
  void on_silence(bool was_open, Duration silence = {});

  void on_dial();
  void on_failed_dial(const Error& cause);
  void on_host_alive(Time now);
  void on_rejected() { was_rejected_ = true; }
  void reset_backoff() { backoff_ = {}; }
  // The next dial has had to wait for its turn.
  void on_waited(Duration waited);

  Due check(Time now, Dialling dialling);
  // After a check with Dialling::kNo: nothing is due before then.
  [[nodiscard]] Time end_of_pause() const;
  [[nodiscard]] const Error& last_failure() const { return last_failure_; }
  // For kGiveUp.
  [[nodiscard]] Error expiry() const;

 private:
  bool has_waited_in_vain(Time now, Dialling dialling);

  const Settings& settings_;
  Error last_failure_;
  Duration backoff_{};
  Duration silent_for_{};  // before the deadline began to run
  unsigned abandoned_dials_ = 0;
  bool was_rejected_ = false;
  bool has_host_answered_ = false;  // since this dial began
  std::optional<Time> redial_at_;   // these three are set by the first check that finds them empty
  std::optional<Time> abandon_dial_at_;
  std::optional<Time> give_up_at_;
};

// A path can carry a handshake and nothing longer. This lets the deadline run on across connections that come up and
// then break with nothing delivered.
class BreakHistory {
 public:
  void on_transfer(bool interrupted) { (interrupted ? transfer_interrupted_ : transfer_ended_) = true; }
  // Returns why to give up, if it is time to. `transmitted` counts the session's frames that have arrived.
  std::optional<Error> on_break(const Settings& settings, Time now, uint64_t transmitted, bool frames_wait,
                                const Error& cause);
  // Adds what repeated breaks suggest, which neither side is told.
  [[nodiscard]] Error explain(const Error& cause) const;

 private:
  Time latest_{};
  unsigned in_a_row_ = 0;
  Duration stuck_for_{};         // with something to carry, and nothing carried
  uint64_t transmitted_ = 0;     // at the latest break
  bool transfer_ended_ = false;  // these two are since then
  bool transfer_interrupted_ = false;
};

}  // namespace xfer
