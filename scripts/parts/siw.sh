# shellcheck shell=bash
# xfer on the kernel's software iWARP, in one guest and then in two.

declare -g root results parts mpis obtained full match RXE_HOSTS # set by the script that sources this

source "$root/scripts/parts/scenarios.sh"
source "$root/scripts/parts/upstream.sh"
source "$root/scripts/parts/mpi.sh"

prepare_siw() {
  [ -n "$full" ] || return 0
  prepare_upstream
  among mpi "${parts[@]}" || mpis=mpich prepare_mpi
}

# Without --full, the cases in which the driver matters most. The long forms of cases are left to Soft-RoCE.
run_siw() {
  local time_limit=$((time_limit * 3)) all=$full full='' patterns=("*$match*")
  if [ "$RXE_HOSTS" = 2 ]; then
    [[ -n $all || -n $match ]] || patterns=('iwarp_*' hosts_stream_rides_out_a_cut_cable 'moves_nowhere_*')
    check_matching "verbs/two-hosts/host$RXE_HOST" --two-hosts "${patterns[@]}"
    return
  fi
  [[ -n $all || -n $match ]] || patterns=('iwarp_*' 'nic_*' 'regions_*' 'unallocated_*' 'cache_*')
  check_matching verbs/scenarios "${patterns[@]}"
  [ -n "$all" ] || return 0
  run_upstream
  [ -x "$results/cases-mpich" ] || return 0
  message_job mpich 4 tagged
  window_job mpich 4 48
}
