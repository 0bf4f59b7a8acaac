# shellcheck shell=bash
# libfabric's own runfabtests.sh 2.1, unmodified, over its own sets of cases.

declare -g root link link_environment obtained full match log status # set by the script that sources this

# Datagrams, shared contexts, scalable endpoints, shared address vectors, triggered operations, collectives,
# and the mode in which a provider demands a prefix to each message.
left_out='-e dgram,^fi_dgram$,fi_dgram_pingpong,fi_shared_ctx,fi_scalable_ep,fi_rdm_shared_av,fi_rdm_rma_trigger,_coll'
left_out+=',pingpong -k'

prepare_upstream() { obtain fabtests || true; }

# The runner ends by killing every process named fi_*, so it gets processes of its own. On shm it gets a network too.
isolated() {
  local spaces=(--pid --fork --kill-child --mount-proc) setup=:
  [ "$(id -u)" = 0 ] || spaces+=(--user --map-root-user)
  [ "$link" != shm ] || spaces+=(--net) setup='ip link set lo up'
  limited unshare "${spaces[@]}" bash -c "$setup"' && "$@"; exit' - "$@"
}

# runner SETS [OPTION...]
runner() {
  local address time_limit=$((time_limit * 6))
  address=$(link_address)
  cd "$(mktemp -d)" || return
  trap 'stop_jobs; rm -rf "$PWD"' EXIT
  isolated "$XFER_FABTESTS/bin/runfabtests.sh" -vvv -T 300 -t "$1" -e "$left_out" "${@:2}" \
    -p "env FI_XFER_STATS=1 ${link_environment[*]} $XFER_FABTESTS/bin" -s "$address" -c "$address" -g "$address" "$FI_PROVIDER"
}

# Prints "RESULT CASE" for each case in the runner's log, and "Skip PROGRAM SUBTEST" for each subtest that was skipped.
results_in() {
  awk '/^- name: / { sub(/^- name: +/, ""); sub(/ -p "[^"]*"$/, ""); name = $0; program = $1 }
       /^  result: / { print $2, name }
       /^ +Running / { subtest = $2 }
       /skipped because|requires unsupported feature|SKIP/ { print "Skip", program, subtest }' "$1"
}

# check_sets SETS PASSES [OPTION...]: each case of the sets counts as one, and so does the number that passed.
check_sets() {
  local group=$link/upstream/$1 log status began=$SECONDS result name passed=0
  [[ $1 == *"$match"* ]] || return 0
  logged "$group" within_card_rules runner "$1" "${@:3}"
  while read -r result name; do
    case $result in
      Excluded) ;;
      Pass) record PASS "$link/upstream/$name" && passed=$((passed + 1)) ;;
      Skip) grep -q "^$name " "$root/fabtests/upstream/skipped-subtests" || record FAIL "$group" "$name was skipped" ;;
      *) record FAIL "$link/upstream/$name" "$result; see $log" ;;
    esac
  done < <(results_in "$log")
  printf '      %s: %d of %d passed (%d s)\n' "$group" $passed "$2" $((SECONDS - began))
  if [[ $status != 0 || $passed != "$2" ]]; then
    record FAIL "$group" "$passed of $2 passed, and the exit status is $status"
  elif [[ $1 != regression ]] && ! (sent_on_link "$log" "$2") >/dev/null; then
    record FAIL "$group" "its traffic did not take the link"
  else
    record PASS "$group"
  fi
}

run_upstream() {
  among fabtests "$obtained" || return 0
  check_sets unit,functional,short 84
  [ -n "$full" ] || return 0
  local capped=()
  [ -z "${RXE_HOST-}" ] || capped=(-C '-I 20' -L '-I 20')
  check_sets standard 32 "${capped[@]}"
  check_sets multinode 2
  check_sets regression 1
}
