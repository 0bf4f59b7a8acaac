# shellcheck shell=bash
# fabtests/mpi on each MPI. Starting a job is slow in the guest, so one job runs every case.

declare -g root results link mpis full match # set by the script that sources this

source "$root/scripts/lib/mpi.sh"

# The checksum of the random workload over UCX, which shares no code with xfer or with libfabric.
workload_over_ucx() {
  limited "$(mpi_tool openmpi5 mpiexec)" -n "$1" --allow-run-as-root --oversubscribe --bind-to none \
    --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca pml_base_verbose 10 --mca btl self \
    -x UCX_TLS=self,posix "$results/cases-openmpi5" ${full:+--full} random_workload
  grep -aq 'component ucx selected' "$log" || fail "Open MPI did not choose UCX"
  grep -ao 'workload checksum .*' "$log" >"$results/ucx-checksum-$1"
}

prepare_mpi() {
  local mpi ranks
  for mpi in $mpis; do
    obtain "$mpi" || continue
    check "mpi/$mpi/builds" mpi_compile "$mpi" "$results/cases-$mpi" "$root"/fabtests/mpi/cases/*.c
  done
  [ -x "$results/cases-openmpi5" ] || return 0
  for ranks in 2 4; do check "mpi/openmpi5/$ranks-ranks/random_workload_over_ucx" workload_over_ucx $ranks; done
}

# resends_first_bsend MPI PATH. Open MPI sends the first contents of a persistent buffered send again and again, above
# any provider (open-mpi/ompi#14366).
resends_first_bsend() {
  local releases='4\.1\.[0-8]'
  [ "$2" = ob1 ] || releases+='|5\.0\.([0-9]|10)'
  [[ $("$results/cases-$1" --version) =~ ^Open\ MPI\ v($releases), ]]
}

# counted OUTPUT FIELD...: each of these counts of xfer's is above zero, unless only some cases ran.
counted() {
  local field
  for field in "${@:2}"; do
    [ "$(total_count "$field" "$1")" != 0 ] || [ -n "$match" ] || fail "xfer counted no $field"
  done
}

# carried_by_xfer OUTPUT RANKS [FIELD...]
carried_by_xfer() {
  grep -E 'counts of |provider:|prov:' "$1" || true
  [ "$(mpi_provider "$1")" = xfer ] || fail "by its own report, this MPI's provider is: $(mpi_provider "$1")"
  sent_on_link "$1" "$2"
  counted "$1" "${@:3}"
}

# windows_carried_by_xfer OUTPUT RANKS INLINE-LIMIT MPI
windows_carried_by_xfer() {
  local limit
  carried_by_xfer "$1" "$2"
  [ "$4" = intelmpi ] || counted "$1" atomics
  if [ "$link" = verbs ]; then counted "$1" rma_direct; else counted "$1" 'rma_(direct|served)'; fi
  [ "$(total_count dumps "$1")" = 0 ] || fail "a key was rejected"
  while IFS='=' read -r _ limit; do
    [ "$limit" -le "$3" ] || fail "the inline limit was $limit, not at most $3"
  done < <(grep -o ' inline_limit=[0-9]*' "$1")
}

# MPICH falls back on its own messages without a word.
native_paths_are_on() {
  local feature
  for feature in TAGGED DATA AM RMA ATOMICS; do
    grep "MPIDI_OFI_ENABLE_$feature: 1" "$1" || fail "MPICH has turned $feature off"
  done
}

# same_as_over_ucx OUTPUT RANKS
same_as_over_ucx() { grep -o 'workload checksum .*' "$1" | diff "$results/ucx-checksum-$2" -; }

# run_cases GROUP MPI RANKS PATH OPTION...: one job. Sets $output to the file that holds what it printed.
run_cases() {
  local launcher log
  mpi_launcher "$2" "$3" "$4"
  FI_XFER_STATS=1 FI_XFER_PEER_DEADLINE=60 check_cases "$1" with_traffic \
    without_nuls limited "${launcher[@]}" "$results/cases-$2" ${full:+--full} "${@:5}" ${match:+"$match"}
  log_of "$1" && output=$log
}

# message_job MPI RANKS tagged|ob1 [--threads]
message_job() {
  local group=$link/mpi/$1/$3-$2-ranks${4:+-threads} options=("${@:4}") tiers=(eager_sends rendezvous_sends) output
  [[ $match != *window* && $match != *first_contact* ]] || return 0
  if resends_first_bsend "$1" "$3"; then options+=(--must-fail bsend_init_20_of_20); fi
  # ob1 reads the whole of a long message into a buffer that is too short for it, over any provider.
  [ "$3" != ob1 ] || options+=(--must-fail truncation)
  run_cases "$group" "$1" "$2" "$3" "${options[@]}"

  if [ "$3" = ob1 ]; then
    # ob1 names no provider, but it has no transport besides btl/ofi, and xfer's counts show who carried that.
    check "$group/carried_by_xfer" sent_on_link "$output" "$2"
  else
    [ "$link" != verbs ] || tiers+=(inline_sends)
    check "$group/carried_by_xfer" carried_by_xfer "$output" "$2" "${tiers[@]}"
  fi
  [[ random_workload == *"$match"* ]] || return 0
  if [ -s "$results/ucx-checksum-$2" ]; then
    check "$group/same_as_over_ucx" same_as_over_ucx "$output" "$2"
  else
    record SKIP "$group/same_as_over_ucx" "the checksum over UCX comes from Open MPI 5, which did not run"
  fi
}

# Open MPI 4.1.4 deadlocks on its own lock at the first access to a dynamic window on another host, over any provider
# (open-mpi/ompi#10518). Within one host it takes no such lock, and the data still goes through the provider.
deadlocks_on_dynamic_windows() { [[ $("$results/cases-$1" --version) =~ ^Open\ MPI\ v4\.1\.[0-4], ]]; }

# window_job MPI RANKS INLINE-LIMIT
window_job() {
  local group=$link/mpi/$1/windows-$2-ranks-inline-$3 output options=()
  [[ -z $match || $match == *window* || $match == *first_contact* ]] || return 0
  if [ -n "${RXE_HOST-}${NET_HOSTS-}" ] && deadlocks_on_dynamic_windows "$1"; then
    options=(--without window_dynamic)
    if [[ window_dynamic == *"$match"* ]]; then
      record SKIP "$group/window_dynamic" "this Open MPI deadlocks on it between hosts, so it runs within one"
      match=window_dynamic FI_XFER_MAX_INLINE=$3 run_cases "$group-one-host" "$1" 2 windows-one-host --windows
      match='' check "$group-one-host/carried_by_xfer" counted "$output" rma_direct
    fi
    [[ $match != *dynamic* ]] || return 0
  fi
  FI_XFER_MAX_INLINE=$3 run_cases "$group" "$1" "$2" windows --windows "${options[@]}"
  check "$group/carried_by_xfer" windows_carried_by_xfer "$output" "$2" "$3" "$1"
  [ "$1" != mpich ] || check "$group/native_paths_are_on" native_paths_are_on "$output"
}

# on_scalable_endpoints OUTPUT MPI: each of the two ranks has sent from more than one context.
on_scalable_endpoints() {
  grep -aE 'Scalable EP supported|MPIDI_OFI_ENABLE_SCALABLE_ENDPOINTS: 1' "$1" || fail "$2 has opened no scalable endpoint"
  sent_on_link "$1" 4
}

# The threaded modes, in which each communicator has contexts of its own.
contexts_job() {
  local group=$link/mpi/$1/contexts output options=()
  [[ threads == *"$match"* ]] || return 0
  local -x FI_XFER_CONTEXTS=16 MPIR_CVAR_CH4_NUM_VCIS=4 MPIR_CVAR_CH4_OFI_ENABLE_SCALABLE_ENDPOINTS=1 \
    OMPI_MCA_mtl_ofi_enable_sep=1 OMPI_MCA_mtl_ofi_thread_grouping=1 OMPI_MCA_mtl_ofi_num_ctxts=8
  # Open MPI 5 would give this case's communicator a context that it has closed.
  [ "$1" != openmpi5 ] || options=(--without threads_claim_each_message_once)
  match=threads run_cases "$group" "$1" 2 tagged --threads "${options[@]}"
  check "$group/on_scalable_endpoints" on_scalable_endpoints "$output" "$1"
}

run_mpi() {
  local mpi
  for mpi in $mpis; do
    [ -x "$results/cases-$mpi" ] || continue
    message_job "$mpi" 2 tagged --threads
    message_job "$mpi" 4 tagged
    [[ $mpi != openmpi* ]] || message_job "$mpi" 2 ob1
    [ "$mpi" = intelmpi ] || contexts_job "$mpi"
    window_job "$mpi" 4 48
    [ -n "$full" ] || continue
    message_job "$mpi" 2 tagged
    message_job "$mpi" 4 tagged --threads
    [[ $mpi != openmpi* ]] || message_job "$mpi" 4 ob1
    window_job "$mpi" 2 0
    window_job "$mpi" 2 220
  done
}
