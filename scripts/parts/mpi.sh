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

# Open MPI's pml/cm sends the first contents of a persistent buffered send again and again, above any provider
# (open-mpi/ompi#14366).
resends_first_bsend() {
  [ "$1" != mpich ] && [[ $("$results/cases-$1" --version) =~ ^Open\ MPI\ v(4\.1\.[0-8]|5\.0\.([0-9]|10)), ]]
}

# carried_by_xfer OUTPUT RANKS
carried_by_xfer() {
  local tier tiers=(eager rendezvous)
  grep -E 'counts of |provider:|prov:' "$1" || true
  [ "$(mpi_provider "$1")" = xfer ] || fail "by its own report, this MPI's provider is: $(mpi_provider "$1")"
  sent_on_link "$1" "$2"
  [ "$link" != verbs ] || tiers+=(inline)
  for tier in "${tiers[@]}"; do
    [ "$(total_count "${tier}_sends" "$1")" != 0 ] || [ -n "$match" ] || fail "no send was $tier"
  done
}

# same_as_over_ucx OUTPUT RANKS
same_as_over_ucx() { grep -o 'workload checksum .*' "$1" | diff "$results/ucx-checksum-$2" -; }

# Open MPI 5 ends its warnings with one, which would hide the next line from awk.
without_nuls() { "$@" 2>&1 | tr -d '\0'; }

# mpi_job MPI RANKS [--threads]
mpi_job() {
  local group=$link/mpi/$1/$2-ranks${3:+-threads} options=("${@:3}") launcher log output
  mpi_launcher "$1" "$2"
  if resends_first_bsend "$1"; then options+=(--must-fail bsend_init_20_of_20); fi
  FI_XFER_STATS=1 FI_XFER_PEER_DEADLINE=60 check_cases "$group" with_traffic \
    without_nuls limited "${launcher[@]}" "$results/cases-$1" ${full:+--full} "${options[@]}" ${match:+"$match"}

  log_of "$group" && output=$log
  check "$group/carried_by_xfer" carried_by_xfer "$output" "$2"
  [[ random_workload == *"$match"* ]] || return 0
  if [ -s "$results/ucx-checksum-$2" ]; then
    check "$group/same_as_over_ucx" same_as_over_ucx "$output" "$2"
  else
    record SKIP "$group/same_as_over_ucx" "the checksum over UCX comes from Open MPI 5, which did not run"
  fi
}

run_mpi() {
  local mpi
  for mpi in $mpis; do
    [ -x "$results/cases-$mpi" ] || continue
    mpi_job "$mpi" 2 --threads
    mpi_job "$mpi" 4
    [ -n "$full" ] || continue
    mpi_job "$mpi" 2
    mpi_job "$mpi" 4 --threads
  done
}
