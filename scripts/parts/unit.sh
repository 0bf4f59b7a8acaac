# shellcheck shell=bash
# The programs of "make check": cmocka, with no device.

declare -g build full log # set by the script that sources this

# finds_planted_bug FILE EDIT: the simulation must fail, and name a seed that fails again alone.
finds_planted_bug() {
  local seed
  make -s -C "$build" planted-bug "FILE=$1" "EDIT=$2"
  ! limited "$build/prov/xfer/test/sim/planted.test" || fail "it passed"
  seed=$(grep -m 1 -oE 'XFER_SIM_SEED=[0-9]+' "$log") || fail "it named no seed"
  ! limited env "$seed" XFER_SIM_PEERS=2 "$build/prov/xfer/test/sim/planted.test" || fail "$seed passed alone"
}

# check_units GROUP-PREFIX
check_units() {
  local programs program
  # shellcheck disable=SC2016 # make expands it
  programs=$(make -s --no-print-directory -C "$build" --eval 'list-tests: ; @echo $(TESTS)' list-tests)
  [ -n "$programs" ] || record FAIL unit "the Makefile lists no test"
  for program in $programs; do
    check_cases "$1${program#prov/xfer/test/}" limited env -u FI_PROVIDER -u FI_XFER_LINKS "$build/$program"
  done
}

run_unit() {
  check_units ''
  [ -n "$full" ] || return 0
  check sim/planted/replays_what_arrived finds_planted_bug engine/handshake.cpp 's/theirs.received - session.sent;/0;/'
  check sim/planted/skips_a_failed_slice finds_planted_bug engine/pull.cpp 's/std::min(pull.redo_from, slice.offset)/slice.offset/'
  check sim/planted/matches_out_of_order finds_planted_bug engine/matcher.cpp '/oldest->order < receive.order/d'
}
