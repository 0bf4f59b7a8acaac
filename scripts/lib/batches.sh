# shellcheck shell=bash
# Running batches of the parts of scripts/test side by side. Each guest and namespace has its own ports, devices and counters.

declare -g root results parts full log # set by the script that sources this

# Most batches sleep for part of their time, which the extra one fills.
most_batches=${XFER_TEST_BATCHES:-$(($(nproc) + 1))}
[[ $most_batches =~ ^[1-9][0-9]*$ ]] || die "XFER_TEST_BATCHES takes a whole number above 0" 2
batches=0

# run_batch here|[siw-]guest|[siw-]guests|net-host|net-hosts|net-cluster LINK:PART...
run_batch() {
  local machine=()
  case $1 in
    *guest*)
      machine=("$root/scripts/rxe-vm" -r 2 -t $((full ? 14400 : 2400)))
      [[ $1 != *guests ]] || machine+=(-H 2 -m 3G)
      [[ $1 != siw-* ]] || machine+=(-d siw)
      machine+=(--)
      ;;
    net-host) machine=("$root/scripts/net-hosts" --) ;; # the first of two
    net-hosts) machine=("$root/scripts/net-hosts" -e --) ;;
    net-cluster) machine=("$root/scripts/net-hosts" -H 32 --) ;;
  esac
  trap stop_jobs EXIT
  "${machine[@]}" "$root/scripts/parts/run" "${@:2}" </dev/null &
  wait $! || record FAIL "batch/$batches" "the run of ${*:2} did not come to its end"
}

# batch WHERE LINK:PART...: once there is room, starts those of the parts that were asked for, in order.
batch() {
  local step steps=()
  for step in "${@:2}"; do
    if among "${step#*:}" "${parts[@]}"; then steps+=("$step"); fi
  done
  [ ${#steps[@]} != 0 ] || return 0
  [[ $1 != *guest* ]] || obtain guest || return 0
  [[ $1 != net-* ]] || obtain hosts || return 0
  [[ $1 != siw-* ]] || obtain siw || return 0
  while [ "$(jobs -pr | wc -l)" -ge "$most_batches" ]; do wait -n || true; done
  batches=$((batches + 1))
  echo "== ${steps[*]} ($1, at $SECONDS s)"
  log_of "batch/$batches"
  outcomes=$results/outcomes.$batches. run_batch "$1" "${steps[@]}" 2>&1 | tee "$log" &
}
