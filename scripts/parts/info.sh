# shellcheck shell=bash
# xfer-info and the example, as a user runs them. The cases that break a host's devices are in two-hosts.sh.

declare -g root build results link link_environment mpis obtained match port # set by the script that sources this

prepare_info() {
  local mpi
  obtain jq || true
  for mpi in $mpis; do
    if obtain "$mpi"; then mpi_compile "$mpi" "$results/demo-$mpi" "$root/fabtests/mpi/demo.c"; fi
  done
  gcc -Wall -Wextra -Werror -o "$results/hello" "$root/examples/hello.c" -lfabric
}

source "$root/scripts/lib/mpi.sh"

# exits_with STATUS COMMAND...: sets $output, with runs of white space made one space.
exits_with() {
  local status=0
  output=$(limited "${@:2}" 2>&1) || status=$?
  echo "$output"
  output=$(tr -s ' \n' ' ' <<<"$output")
  [ $status = "$1" ] || fail "the exit status is $status, not $1"
}

# says TEXT...: each is in $output.
says() {
  local text
  for text; do [[ $output == *"$text"* ]] || fail "it does not say: $text"; done
}

info() { exits_with "$1" "$build/xfer-info" "${@:2}"; }

info_lists_what_will_be_used() {
  FI_XFER_EAGER_LIMIT=64k info 0
  says "ok plugin xfer 0.2, $build/libxfer-fi.so" 'libfabric.so' 'ok FI_XFER_EAGER_LIMIT 64k (default: 32k)' \
    FI_XFER_RAILS=8 'lock limit' 'cross-memory attach' userfaultfd 'default address'
  if [ "$link" = shm ]; then
    says 'ok shared memory it carried a message' 'xfer can run, within this host only.' 'export FI_XFER_LINKS=all on each'
  elif [ "$link" = tcp ]; then
    says 'ok TCP it carried a message' 'with no FI_XFER_AUTH_KEY' 'xfer can run, over TCP.'
  else
    says 'it carried a message, and grants ' 'NUMA node' "address $(link_address)/" 'GID 0: ' 'xfer can run, with '
    FI_XFER_MAX_INLINE=32 info 0
    says 'grants 32 bytes inline'
  fi
}

info_json_holds_any_text() {
  local name=$'FI_XFER_"\\\e[2J\xff\xc3\xa9' json
  json=$(env "$name=1" "$build/xfer-info" --json)
  echo "$json"
  jq -e '.ok and (.summary | startswith("xfer can run")) and
    any(.findings[]; .subject == "FI_XFER_\"\\\u001b[2J\u00ff\u00e9" and .verdict == "warning")' <<<"$json"
  exits_with 0 env "$name=1" "$build/xfer-info"
  [[ $output != *$'\e'* ]] || fail "an escape sequence was printed"
  json=$(FI_XFER_SRQ=perhaps "$build/xfer-info" --json) && fail "it succeeded"
  jq -e '(.ok | not) and any(.findings[]; .verdict == "problem" and .remedy != "")' <<<"$json"
}

info_names_wrong_settings() {
  FI_XFER_EAGER_LIMT=64k info 0
  says 'warning FI_XFER_EAGER_LIMT' 'did you mean FI_XFER_EAGER_LIMIT?'
  FI_XFER_EAGER_LIMT=64k FI_LOG_LEVEL=warn exits_with 0 fi_info
  says '"FI_XFER_EAGER_LIMT" is no setting; the nearest is FI_XFER_EAGER_LIMIT'
  FI_XFER_EAGER_LIMIT=64q info 1
  says 'FI_XFER_EAGER_LIMIT="64q" is not valid' 'xfer cannot run'
  FI_PROVIDER=tcp info 1
  says '"tcp" leaves out xfer' 'Remedy: export FI_PROVIDER=xfer'
}

info_names_a_device_that_does_not_exist() {
  export FI_XFER_DEVICES=mlx5_99
  info 1
  says 'FI_XFER_DEVICES: "mlx5_99" matches nothing; this host has ' 'Remedy: name one of those'
  exits_with 61 fi_info
  says '"mlx5_99" matches nothing'
}

info_names_a_plugin_that_is_not_on_the_path() {
  FI_PROVIDER_PATH=$results/logs info 1
  says "libxfer-fi.so is not in FI_PROVIDER_PATH, $results/logs" "Remedy: export FI_PROVIDER_PATH="
}

info_shows_why_a_plugin_does_not_load() {
  mkdir -p broken
  gcc -shared -o broken/libgone.so -x c /dev/null
  gcc -shared -o broken/libxfer-fi.so -x c /dev/null -Wl,--no-as-needed -Lbroken -lgone
  FI_PROVIDER_PATH=$PWD/broken info 1
  says 'libxfer-fi.so is not loaded: libgone.so: cannot open shared object file'
}

info_names_a_lock_limit_that_is_too_low() {
  local without=()
  [ "$EUID" != 0 ] || without=(setpriv --inh-caps -ipc_lock --bounding-set -ipc_lock)
  exits_with 1 prlimit --memlock=65536 "${without[@]}" "$build/xfer-info"
  says 'RLIMIT_MEMLOCK (ulimit -l) is 64 KiB' 'Remedy: set memlock to unlimited' 'cannot pin' 'xfer cannot run'
}

# on_cards STATUS NAME=VALUE...: xfer-info, on cards as the strict layer describes them.
on_cards() { exits_with "$1" env "${link_environment[@]}" "${@:2}" "$build/xfer-info"; }

# Prints an item for each RDMA device: its name, and then the suffix.
for_each_card() {
  local path
  for path in /sys/class/infiniband/*; do printf '%s:%s,' "${path##*/}" "$1"; done
}

info_shows_the_speed_of_a_port() {
  on_cards 0 "STRICT_VERBS_SPEEDS=$(for_each_card 56)"
  says ', 56 Gb/s, MTU ' 'since no usable RDMA port is faster'
}

# passes_over CALL:ERRNO ERROR-TEXT REMEDY: xfer-info says so, and so does the provider in any program.
passes_over() {
  local cause="is passed over: ${1%:*}: $2" fault
  fault=STRICT_VERBS_FAIL=$(for_each_card "$1")
  on_cards 0 "$fault" FI_XFER_LINKS=both
  says "$cause" "Remedy: $3" 'ok shared memory it carried a message' 'xfer can run, within this host only.'
  exits_with 61 env "${link_environment[@]}" "$fault" fi_info
  says "$cause" "Remedy: $3"
}

info_names_a_card_that_is_passed_over() {
  passes_over ibv_create_qp:EOPNOTSUPP 'Operation not supported' "use this card's own libfabric provider"
  passes_over ibv_reg_mr:EPERM 'Operation not permitted; RLIMIT_MEMLOCK' 'set memlock to unlimited'
  passes_over ibv_open_device:EACCES 'Permission denied' 'let this user read and write /dev/infiniband'
  on_cards 1 "STRICT_VERBS_FAIL=$(for_each_card ibv_alloc_pd:EIO)"
  says 'is passed over: ibv_alloc_pd: Input/output error' 'Remedy: look in dmesg' 'xfer cannot run'
}

info_refuses_bad_usage() {
  local words
  info 0 --help
  says 'Usage: xfer-info' --json
  for words in --jsn pong 'mpi more' 'ping --port 0' 'ping --port' 'ping a b' '--port 7' 'ping a --bind b' '-- job'; do
    # shellcheck disable=SC2086 # they are several
    info 2 $words
    says 'see --help'
  done
}

# ping_with SERVERS-PLUGIN-DIRECTORY STATUS [OPTION...]
ping_with() {
  pick_port
  FI_PROVIDER_PATH=$1 timeout 120 "$build/xfer-info" ping --bind 127.0.0.1 --port="$port" &
  info "$2" ping 127.0.0.1 --port "$port" "${@:3}"
  wait $! || [ "$2" != 0 ] || fail "the server failed"
}

info_pings_on_one_host() {
  ping_with "$build" 0 --json
  jq -e --arg link "$link" '[.findings[] | select(.latency_us > 0 and .bandwidth_mb_per_s > 0).subject == "shared memory"] |
    unique == [$link == "shm"]' <<<"$output"
}

info_never_shows_the_key() {
  export FI_XFER_AUTH_KEY=open-sesame FI_LOG_LEVEL=debug
  pretend_mpi 'mpirun (Open MPI) 5.0.11' mca:mtl:ofi:
  info 0
  says 'ok FI_XFER_AUTH_KEY set'
  [[ $output != *sesame* ]] || fail "the report has it"
  advice 0
  says '-x FI_XFER_AUTH_KEY -'
  [[ $output != *sesame* ]] || fail "the command has it"
  FI_XFER_AUTH_KEY=$(printf 'sesame%.0s' {1..11}) info 1
  says 'FI_XFER_AUTH_KEY is not valid: it takes any text of up to 64 bytes'
  [[ $output != *sesame* ]] || fail "the error has it"
}

info_gives_tcp_to_an_mpi_without_rdma() {
  pretend_mpi 'HYDRA build details: Version: 4.0.2' 'MPICH Device: ch4:ofi'
  FI_XFER_LINKS='' advice 0
  says '-genv FI_XFER_LINKS all'
  FI_XFER_LINKS=shm advice 0
  says '-genv FI_XFER_LINKS shm' 'has to stay on this host'
}

info_ping_names_another_wire_version() {
  ping_with "$build/fabtests/scenarios/newer" 1
  says "it speaks xfer's wire version 2, and this side version 1" 'Remedy: install the same release'
}

info_ping_names_a_missing_server() {
  pick_port
  info 1 ping 127.0.0.1 --port "$port"
  says "cannot connect to TCP port $port" 'Remedy: start xfer-info ping there first'
}

# pretend_mpi VERSION-TEXT COMPONENTS
pretend_mpi() {
  pretended=$PWD/pretended-$link
  mkdir -p "$pretended"
  printf '#!/bin/sh\necho "%s"\n' "$1" >"$pretended/mpirun"
  printf '#!/bin/sh\necho "%s"\n' "$2" | tee "$pretended/mpichversion" >"$pretended/ompi_info"
  chmod +x "$pretended"/*
}

# advice STATUS: with only that MPI on the PATH.
advice() { exits_with "$1" env PATH="$pretended" "$build/xfer-info" mpi; }

info_knows_which_mpis_have_defects() {
  local version
  for version in 4.1.8 5.0.0rc1 5.0.10 5.0.11 6.0.0; do
    pretend_mpi "mpirun (Open MPI) $version" mca:mtl:ofi:
    advice 0
    if among $version 5.0.11 6.0.0; then [[ $output != *warning* ]] || fail "it warns of $version"; else says MPI_Bsend_init; fi
  done
  pretend_mpi 'mpirun (Open MPI) 4.1.8' mca:mtl:ofi:
  advice 0
  says 'MPI_Ssend into MPI_Mrecv hangs' '--mca pml ob1' '--mca osc sm,pt2pt' 'deadlocks with pml ob1'
  pretend_mpi 'Intel(R) MPI Library for Linux* OS, Version 2021.17 Build 20251009' ''
  FI_PROVIDER_PATH=$pretended advice 0
  says 'ok Intel MPI 2021.17' "-genv FI_PROVIDER_PATH $build " '-genv I_MPI_FABRICS ofi'
  pretend_mpi 'mpirun (Open MPI) 5.0.11' mca:pml:ucx:
  advice 1
  says 'this Open MPI was built without libfabric'
  pretend_mpi 'HYDRA build details: Version: 4.0.2' 'MPICH Device: ch4:ucx'
  advice 1
  says 'this MPICH was built without libfabric'
  pretend_mpi 'Other MPI 9' ''
  advice 1
  says "is not Open MPI's, MPICH's or Intel MPI's"
  rm "$pretended"/*
  advice 1
  says 'there is no mpirun or mpiexec on the PATH'
}

# runs_the_advised_command XFER-INFO MPI PROGRAM: in a shell that has none of libfabric's variables.
runs_the_advised_command() {
  local command launcher options=(--allow-run-as-root --oversubscribe --bind-to none)
  launcher=$(mpi_tool "$2" mpiexec)
  [ "$2" != openmpi4 ] || options+=(--mca plm isolated)
  [[ $2 == openmpi* ]] || options=(-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)
  command=$(PATH=${launcher%/*}:$PATH FI_XFER_STATS=1 "$1" mpi -- "${options[@]}" -n 2 "$3" | tee /dev/stderr | tail -n 1)
  (
    unset "${!FI_@}"
    PATH=${launcher%/*}:$PATH limited sh -c "$command" >"job-$link" 2>&1
  ) || fail "the job failed: $(<"job-$link")"
  sent_on_link "job-$link" 2
}

the_example_runs() {
  local address
  address=$(link_address)
  pick_port
  export FI_XFER_STATS=1 FI_XFER_PEER_DEADLINE=60
  timeout 120 "$results/hello" server "$address" "$port" &
  exits_with 0 "$results/hello" client "$address" "$port"
  wait $!
  says 'hello from the server' "${link}_sends=1"
}

run_info() {
  local name mpi names=(info_lists_what_will_be_used info_names_a_device_that_does_not_exist the_example_runs)
  # Programs without a sanitizer cannot load a plugin that has one.
  ! grep -q -e -fsanitize= "$build/Makefile" || die "the part info needs a build without sanitizers"
  names+=(info_ping_names_another_wire_version)
  ! among jq "$obtained" || names+=(info_pings_on_one_host)
  if [ "$link" = shm ]; then
    names+=(info_names_wrong_settings info_names_a_plugin_that_is_not_on_the_path info_shows_why_a_plugin_does_not_load
      info_refuses_bad_usage info_ping_names_a_missing_server info_knows_which_mpis_have_defects)
    ! among jq "$obtained" || names+=(info_json_holds_any_text)
  elif [ "$link" = tcp ]; then
    names+=(info_never_shows_the_key info_gives_tcp_to_an_mpi_without_rdma)
  else
    names+=(info_names_a_lock_limit_that_is_too_low info_shows_the_speed_of_a_port
      info_names_a_card_that_is_passed_over)
  fi
  for name in "${names[@]}"; do [[ $name != *"$match"* ]] || check "$link/info/$name" "$name"; done
  for mpi in $mpis; do
    if ! among "$mpi" "$obtained" || [[ command_for_$mpi != *"$match"* ]]; then continue; fi
    check "$link/info/command_for_$mpi" with_traffic runs_the_advised_command "$build/xfer-info" "$mpi" "$results/demo-$mpi"
  done
}
