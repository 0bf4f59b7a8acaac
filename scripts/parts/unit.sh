# shellcheck shell=bash
# The programs of "make check": cmocka, with no device.

declare -g build log obtained results # set by the script that sources this

# finds_planted_bug CASE FILE EDIT: that case of random.test must fail, and name a seed that fails again alone.
finds_planted_bug() {
  local planted=("$build/prov/xfer/test/sim/planted.test" "$1") seed
  make -s -C "$build" planted-bug "FILE=$2" "EDIT=$3"
  ! limited "${planted[@]}" || fail "it passed"
  seed=$(grep -m 1 -oE 'XFER_SIM_SEED=[0-9]+' "$log") || fail "it named no seed"
  ! limited env "$seed" "${planted[@]}" || fail "$seed passed alone"
}

# check_units GROUP-PREFIX [EMULATOR...]
check_units() {
  local programs program
  quietly make -C "$build" Makefile # or what that prints would join the list
  # shellcheck disable=SC2016 # make expands it
  programs=$(make -s --no-print-directory -C "$build" --eval 'list-tests: ; @echo $(TESTS)' list-tests)
  [ -n "$programs" ] || record FAIL unit "the Makefile lists no test"
  for program in $programs; do
    check_cases "$1${program#prov/xfer/test/}" limited env -u FI_PROVIDER -u FI_XFER_LINKS "${@:2}" "$build/$program"
  done
}

# An inject that is held back is posted again after a poll, and then goes on with the peer that it had found before.
stale_peer='s/^  const Posted posted =/static ProtocolStack* kept; '
stale_peer+='if (ProtocolStack* peer = std::exchange(kept, nullptr)) { if (peer->outbox().is_full()) return Posted::kNotYet; '
stale_peer+='peer->sender().send(attr, payload); return Posted::kAwaitsConnection; } '
stale_peer+='if (attr.inject and at(to).outbox().is_full()) kept = \&at(to); &/'

prepare_unit() { obtain valgrind || true; }

# instructions PEERS: prints those of a message and of an idle poll, for an endpoint with so many sessions.
instructions() {
  limited valgrind --quiet --tool=callgrind --instr-atstart=no --callgrind-out-file="$results/scale-$1" \
    "$build/prov/xfer/test/sim/scale.test" costs "$1"
  awk '$1 == "totals:" {printf "%.1f ", $2 / 100000}' "$results/scale-$1".[12]
}

costs_do_not_grow_with_the_peers() {
  local peers
  for peers in 1 10000 100000; do echo "$peers $(instructions $peers)"; done | awk '
    NR == 1 { message = $2; idle = $3 }
    NF != 3 || $2 > 1.2 * message || $3 > 1.2 * idle { bad = 1 }
    { print $1 " peers: " $2 " instructions for a message, and " $3 " for an idle poll" }
    END { exit bad }' || fail "a count is missing, or above 1.2 of that with one peer"
}

run_unit() {
  check_units ''
  if ! among valgrind "${obtained-}" || ! "$build/prov/xfer/test/sim/scale.test" can-count; then
    record SKIP sim/scale/costs "it needs a build that was made with Valgrind installed, and has no sanitizer"
  else
    check sim/scale/costs costs_do_not_grow_with_the_peers
  fi
  check sim/planted/replays_what_arrived finds_planted_bug failed_connections_lose_nothing \
    session/connecting.cpp 's/theirs.received - state_.sent;/0;/'
  check sim/planted/skips_a_failed_slice finds_planted_bug failed_connections_lose_nothing \
    proto/tagged/pull.cpp 's/std::min(pull.redo_from, slice.offset)/slice.offset/'
  check sim/planted/sleeps_on_a_frame finds_planted_bug a_sound_lossy_link_loses_nothing \
    session/session.cpp 's/^  wake();//'
  check sim/planted/matches_out_of_order finds_planted_bug a_sound_lossy_link_loses_nothing \
    proto/tagged/matcher.cpp 's/found->order < oldest->order/found->order > oldest->order/'
  check sim/planted/keeps_a_peer_across_a_poll finds_planted_bug injects_that_are_held_back_keep_their_order \
    proto/core.cpp "$stale_peer"
}
