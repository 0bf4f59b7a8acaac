# shellcheck shell=bash
# libfabric's own runfabtests.sh 2.1, unmodified, over its own sets of cases.

declare -g root link link_environment obtained full match log status # set by the script that sources this

# Of the longer sets: collectives, and the mode in which a provider demands a prefix to each message.
left_out='_coll,pingpong -k'

prepare_upstream() { obtain fabtests || true; }

# The runner ends by killing every process named fi_*, so it gets processes of its own. On shm it gets a network too.
isolated() {
  local spaces=(--pid --fork --kill-child --mount-proc) setup=:
  [ "$(id -u)" = 0 ] || spaces+=(--user --map-root-user)
  [ "$link" != shm ] || spaces+=(--net) setup='ip link set lo up'
  limited unshare "${spaces[@]}" bash -c "$setup"' && "$@"; exit' - "$@"
}

# The runner gives each server a second to start, which is too long on a host and too short in a busy guest. Its sleep
# becomes a wait until the server has ended or listens: on TCP port 3000 or 9248, or with an endpoint at 9228.
# shellcheck disable=SC2154,SC2317 # the runner calls it, with the case in $test
await_servers_in_place_of_sleeping() {
  sleep() {
    [ "$1" = 1 ] || { command sleep "$1" && return; }
    local listening=':(0BB8|2420) 0+:0000 0A |@xfer/ipv4/9228'$'\n'
    [[ $test != fi_cm_data* ]] || listening=':0A96 0+:0000 0A ' # its TCP port, 2710, comes after its endpoint
    until [[ $(</proc/net/unix)$'\n'$(</proc/net/tcp) =~ $listening ]] || ! kill -0 $! 2>/dev/null; do command sleep 0.1; done
  }
  export -f sleep
}

# runner SETS [OPTION...]
runner() {
  local address time_limit=$((time_limit * 6)) PATH=/usr/bin:/usr/sbin:$PATH # a shim for Python is slow in the guest
  address=$(link_address)
  [ "$FI_PROVIDER" != xfer ] || await_servers_in_place_of_sleeping
  export GLIBC_TUNABLES=glibc.malloc.hugetlb=1 # most cases clear 1 GiB at each end, which is quicker in huge pages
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

# record_skipped_subtest 'PROGRAM SUBTEST'
record_skipped_subtest() {
  local line
  if line=$(grep "^$1 " "$root/fabtests/upstream/skipped-subtests"); then
    record SKIP "$link/upstream/$1" "it ${line#"$1 "}"
  else
    record FAIL "$link/upstream/$1" "it was skipped; see $log"
  fi
}

# check_sets SETS PASSES [OPTION...]: each case of the sets counts as one, and so does the number that passed.
check_sets() {
  local group=$link/upstream/$1 log status began=$SECONDS result name passed=0
  [[ $1 == *"$match"* ]] || return 0
  logged "$group" within_nic_rules runner "$1" "${@:3}"
  while read -r result name; do
    case $result in
      Excluded) record SKIP "$link/upstream/$name" "xfer does not offer this" ;;
      Pass) record PASS "$link/upstream/$name" && passed=$((passed + 1)) ;;
      Skip) record_skipped_subtest "$name" ;;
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
  check_sets unit,functional,short 102
  [ -n "$full" ] || return 0
  local capped=()
  [ -z "${RXE_HOST-}" ] || capped=(-C '-I 20' -L '-I 20')
  check_sets standard 33 "${capped[@]}"
  check_sets multinode 2
  check_sets regression 1
}
