# shellcheck shell=bash
# More of libfabric's own test programs, on libfabric 2.1. fabtests/upstream/cases lists them and explains the kinds.

declare -g root link link_environment obtained full match log # set by the script that sources this

prepare_fabtests() { obtain fabtests || true; }

fabtest() { limited env "${link_environment[@]}" "$XFER_FABTESTS/bin/$1" "${@:2}"; }

refused_fabtest() {
  local status=0 no_data=61
  fabtest "$@" || status=$?
  [ $status = $no_data ] || fail "the exit status is $status, not FI_ENODATA"
}

# Without a socket the client starts at once: xfer tries a first contact again until the server is there.
pair_fabtest() {
  local word words=() socket='' server
  for word; do
    case $word in
      -b | -E) words+=(-O "$address" "$word=$socket_port") socket=1 ;;
      -q) words+=(-q "$socket_port") socket=1 ;;
      *) words+=("$word") ;;
    esac
  done
  export FI_XFER_STATS=1 FI_XFER_PEER_DEADLINE=60
  (
    trap stop_jobs EXIT
    fabtest "${words[@]}" -s "$address" -B "$port"
  ) &
  server=$!
  [ -z "$socket" ] || await_listener $server "$socket_port" || fail "the server ended early"
  fabtest "${words[@]}" -s "$address" -P "$port" "$address" || fail "the client's exit status is $?"
  wait $server || fail "the server's exit status is $?"
  [ "$1" = fi_cm_data ] || sent_on_link "$log" 1 # that one sends no message
}

atomic_fabtest() {
  pair_fabtest "$@"
  ! grep -E "support .* on FI_U?INT(8|16|32|64)\$" "$log" || fail "an operation on integers was passed over"
  [ "$(total_count atomics "$log")" != 0 ] || fail "xfer counted no atomics"
}

# It exits with 0 after some errors, so its summary counts.
uber_fabtest() {
  local server
  (
    trap stop_jobs EXIT
    fabtest fi_ubertest -x -q "$socket_port" -s "$address" -B "$port"
  ) &
  server=$!
  await_listener $server "$socket_port" || fail "the server ended early"
  fabtest fi_ubertest -q "$socket_port" -P "$port" -u "$root/fabtests/upstream/$1" "$address"
  wait $server
  grep -qE '^Success *: [1-9]' "$log" || fail "no combination passed"
  ! grep -E '^(ENODATA|ENOSYS|ERROR) *: [1-9]' "$log" || fail "not every combination passed"
}

# The server never ends by itself, and must have outlived its clients.
stress_fabtest() {
  local server
  (
    trap stop_jobs EXIT
    fabtest fi_rdm_stress -s "$address" -B "$port"
  ) &
  server=$!
  FI_XFER_PEER_DEADLINE=60 fabtest fi_rdm_stress -I 3 -C 4 -P "$port" -u "$root/fabtests/upstream/$1" "$address"
  kill $server || fail "the server has ended"
  [ "$(grep -c 'rpc op exit' "$log")" = 12 ] || fail "not every client came to its end"
}

run_fabtests() {
  among fabtests "$obtained" || return 0
  local kind command words address port socket_port
  local sizes='-w 1 -S l:0,1,192,216,4096,4097,8192,32768,32769,300000'
  address=$(link_address) || true
  if [ -z "$address" ]; then
    record FAIL "$link/fabtests" "$FI_PROVIDER offers no IPv4 address"
    return
  fi

  while read -r kind command; do
    [[ $kind == [a-z]* && $command == *"$match"* && (! $kind =~ long|uber|stress || -n $full) ]] || continue
    words=${command//ADDRESS/$address}
    read -r -a words <<<"${words//SIZES/$sizes}"
    pick_port && socket_port=$port && pick_port
    case $kind in
      local) [ "$link" != shm ] || check "$link/fabtests/$command" fabtest "${words[@]}" ;;
      refused) check "$link/fabtests/$command" refused_fabtest "${words[@]}" ;;
      pair | long) check "$link/fabtests/$command" with_traffic pair_fabtest "${words[@]}" ;;
      atomic | uber | stress) check "$link/fabtests/$command" with_traffic "${kind}_fabtest" "${words[@]}" ;;
      *) record FAIL "$link/fabtests/$command" "no kind of case is called $kind" ;;
    esac
  done <"$root/fabtests/upstream/cases"
}
