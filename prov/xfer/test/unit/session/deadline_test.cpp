#include <rdma/fi_errno.h>

#include <string_view>

#include "session/deadline.hpp"

#include "cmocka.hpp"

namespace xfer {
namespace {

using namespace std::chrono_literals;
using Due = Deadline::Due;
using Dialling = Deadline::Dialling;

Settings with_deadline(std::chrono::milliseconds deadline) {
  Settings settings;
  settings.peer_deadline = deadline;
  return settings;
}

Error refusal() { return {FI_ECONNREFUSED, "nothing listens"}; }
bool mentions(const Error& error, const char* text) {
  return std::string_view(error.what()).find(text) != std::string_view::npos;
}

// A deadline that has just started, and its clock.
struct Running {
  explicit Running(std::chrono::milliseconds length = 20s) : settings(with_deadline(length)) { deadline.start(); }

  // Checks every millisecond. Returns how many have passed when `due` comes, or -1 after two minutes.
  int64_t until(Due due, Dialling dialling) {
    for (const Time start = now; now - start < 2min; now += 1ms) {
      if (deadline.check(now, dialling) == due) return (now - start) / 1ms;
    }
    return -1;
  }

  const Settings settings;
  Deadline deadline{settings};
  Time now{1h};
};

void the_pause_between_dials_doubles_up_to_a_limit(void**) {
  Running run;
  for (const int pause : {1, 2, 4, 8, 16, 32, 64, 128, 250, 250}) {
    run.deadline.on_failed_dial(refusal());
    assert_int_equal(run.until(Due::kDial, Dialling::kNo), pause);
  }
  run.deadline.reset_backoff();
  run.deadline.on_failed_dial(refusal());
  assert_int_equal(run.until(Due::kDial, Dialling::kNo), 1);
}

void the_only_path_is_probed_and_kept_until_the_deadline(void**) {
  assert_int_equal(Running().until(Due::kAbandonDial, Dialling::kOnlyPath), -1);
  assert_int_equal(Running().until(Due::kProbe, Dialling::kOnlyPath), 5001);
  assert_int_equal(Running().until(Due::kGiveUp, Dialling::kOnlyPath), 20000);
}

void patience_with_an_unanswered_dial_grows(void**) {
  assert_int_equal(Running().until(Due::kAbandonDial, Dialling::kFirstOfSeveralPaths), 1000);
  Running run;
  for (const int patience : {250, 250, 250, 500, 500, 500, 1000}) {
    run.deadline.on_dial();
    assert_int_equal(run.until(Due::kAbandonDial, Dialling::kAgain), patience);
  }
}

void a_deadline_of_zero_never_comes(void**) {
  assert_int_equal(Running(0s).until(Due::kGiveUp, Dialling::kNo), -1);
  assert_int_equal(Running(0s).until(Due::kProbe, Dialling::kOnlyPath), -1);
}

void a_live_host_renews_it_unless_a_dial_was_rejected(void**) {
  for (const bool rejected : {false, true}) {
    Running run;
    const int64_t waited = run.until(Due::kProbe, Dialling::kOnlyPath);
    if (rejected) run.deadline.on_rejected();
    run.deadline.on_host_alive(run.now);
    assert_int_equal(run.until(Due::kGiveUp, Dialling::kOnlyPath), 20000 - (rejected ? waited : 0));
  }
}

void time_with_a_connection_does_not_count_but_silence_does(void**) {
  Running connected;
  connected.deadline.check(connected.now, Dialling::kOnlyPath);
  connected.deadline.extend(3s);
  assert_int_equal(connected.until(Due::kGiveUp, Dialling::kOnlyPath), 23000);

  Running silent;
  silent.deadline.on_silence(true);
  assert_in_range(silent.until(Due::kGiveUp, Dialling::kOnlyPath), 1000, 19000);
}

void the_expiry_names_the_last_failure(void**) {
  Running run;
  assert_int_equal(run.deadline.expiry().code(), FI_ETIMEDOUT);
  run.deadline.on_failed_dial(refusal());
  assert_int_equal(run.deadline.expiry().code(), FI_ECONNREFUSED);
  assert_true(mentions(run.deadline.expiry(), "within 20 s (FI_XFER_PEER_DEADLINE): nothing listens"));
}

// Whether a hundred breaks, a second apart, end the session. `carried` frames arrive between any two.
bool gives_up(BreakHistory& history, uint64_t carried, bool frames_wait, bool transfer_interrupted) {
  for (int count = 1; count <= 100; ++count) {
    if (transfer_interrupted) history.on_transfer(true);
    if (history.on_break(with_deadline(20s), Time(1h + count * 1s), count * carried, frames_wait, refusal()))
      return true;
  }
  return false;
}

void breaks_end_a_session_only_if_nothing_gets_through(void**) {
  BreakHistory stuck_frames;
  BreakHistory stuck_transfers;
  BreakHistory moving;
  BreakHistory idle;
  assert_false(mentions(stuck_frames.explain(refusal()), "MTU"));
  assert_true(gives_up(stuck_frames, 0, true, false));
  assert_true(mentions(stuck_frames.explain(refusal()), "MTU"));
  assert_true(gives_up(stuck_transfers, 1, false, true));
  assert_false(gives_up(moving, 1, true, false));
  assert_false(gives_up(idle, 0, false, false));
}

}  // namespace
}  // namespace xfer

int main() {
  using namespace xfer;
  const CMUnitTest tests[] = {
      cmocka_unit_test(the_pause_between_dials_doubles_up_to_a_limit),
      cmocka_unit_test(the_only_path_is_probed_and_kept_until_the_deadline),
      cmocka_unit_test(patience_with_an_unanswered_dial_grows),
      cmocka_unit_test(a_deadline_of_zero_never_comes),
      cmocka_unit_test(a_live_host_renews_it_unless_a_dial_was_rejected),
      cmocka_unit_test(time_with_a_connection_does_not_count_but_silence_does),
      cmocka_unit_test(the_expiry_names_the_last_failure),
      cmocka_unit_test(breaks_end_a_session_only_if_nothing_gets_through),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
