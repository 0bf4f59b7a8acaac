# shellcheck shell=bash
# Debian's hpcc and NetPIPE on Open MPI 4.1: programs that know nothing of xfer, and check their own results.

declare -g root link obtained full log # set by the script that sources this

source "$root/scripts/lib/mpi.sh"

prepare_applications() { obtain applications || true; }

# application RANKS PROGRAM [ARG...]
application() {
  local launcher
  mpi_launcher openmpi4 "$1"
  FI_XFER_STATS=1 FI_XFER_PEER_DEADLINE=60 limited "${launcher[@]}" "${@:2}"
  [ "$(mpi_provider "$log")" = xfer ] || fail "Open MPI did not choose xfer"
  sent_on_link "$log" "$1"
}

# The matrix, and with it every other problem, is as small as still sends messages in each tier.
hpcc_verifies_its_results() {
  local ranks=$((full ? 4 : 2)) order=$((full ? 600 : 200))
  mkdir "hpcc-$link"
  cd "hpcc-$link" || exit
  sed -E "s/^[0-9]+( +Ns)/$order\1/; s/^[0-9]+( +NBs)/32\1/; s/^[0-9]+( +Ps)/$((ranks / 2))\1/" \
    /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
  application $ranks hpcc
  grep -E 'PASSED|FAILED|errors|Errors=|^Success' hpccoutf.txt
  grep -qx Success=1 hpccoutf.txt || fail "hpcc does not report success"
  # It forgives a few lost updates; a reliable transport has none.
  [ "$(grep -c '^MPIRandomAccess.*_Errors=0$' hpccoutf.txt)" = 2 ] || fail "random updates were lost"
}

netpipe_checks_integrity() {
  local largest=$((full ? 8388608 : 262144))
  application 2 NPopenmpi -i -n $((full ? 20 : 3)) -u $((largest + 1)) -o /dev/null "$@"
  ! grep -qi 'integrity check failed' "$log" || fail "NetPIPE saw wrong data"
  grep -qE " $((largest + 1)) bytes .* Integrity check passed" "$log" || fail "NetPIPE did not reach its largest size"
}

run_applications() {
  among applications "$obtained" || return 0
  check "$link/applications/hpcc" with_traffic hpcc_verifies_its_results
  check "$link/applications/netpipe" with_traffic netpipe_checks_integrity
  [ -z "$full" ] || check "$link/applications/netpipe_preposted_synchronous" with_traffic netpipe_checks_integrity -a -S
}
