# shellcheck shell=bash
# What needs two hosts, or breaks a host's devices. Both hosts run this, and each reports its own half.

declare -g root build link link_environment match output # set by the script that sources this

source "$root/scripts/parts/info.sh"
source "$root/scripts/parts/scenarios.sh"

this_host=${RXE_HOST-}${NET_HOST-}

# ping_across STATUS PORT: host 0 serves, and host 1 is left with the client's output.
ping_across() {
  if [ "$this_host" = 0 ]; then
    limited "$build/xfer-info" ping --port "$2" || [ "$1" != 0 ]
    exit
  fi
  # The other guest may still be busy with an earlier case.
  for _ in {1..12}; do
    output=$("$build/xfer-info" ping host0 --port "$2") && status=0 || status=$?
    [[ $output == *'cannot connect'* ]] || break
  done
  echo "$output"
  output=$(tr -s ' \n' ' ' <<<"$output")
  [ "$status" = "$1" ] || fail "the exit status is $status, not $1"
}

ping_checks_each_rail() {
  ping_across 0 7001
  says 'ok rxe0:1 to rxe0:1 10.77.0.2 to 10.77.0.1: latency ' 'ok rxe1:1 to rxe1:1 10.77.1.2 to 10.77.1.1: latency '
}

ping_checks_tcp() {
  FI_XFER_LINKS=all ping_across 0 7001
  says 'ok TCP latency '
}

ping_names_the_setting_for_tcp() {
  FI_XFER_LINKS=both ping_across 1 7002
  says 'Remedy: export FI_XFER_LINKS=all at both ends'
}

ping_names_an_unreachable_rail() {
  if [ "$RXE_HOST" = 1 ]; then
    tc qdisc add dev rail1 root netem loss 100%
    trap 'tc qdisc del dev rail1 root' EXIT
  fi
  ping_across 1 7002
  says 'ok rxe0:1 to rxe0:1' 'problem rxe1:1 to rxe1:1' 'send failed: peer 10.77.1.1:' 'over rxe1 port 1: not reached within 5 s' \
    "Remedy: check this rail's cable"
}

# both_say CAUSE REMEDY: xfer-info does, and so does the provider in any program that names it.
both_say() {
  info 1
  says "$1" "Remedy: $2" 'xfer cannot run'
  exits_with 61 fi_info
  says "FI_XFER_LINKS allows only verbs, but $1" "Remedy: $2"
}

names_an_interface_without_an_address() {
  ip address flush dev rail1
  info 0
  says 'warning rxe1 port 1 rxe1 port 1 has no IP address on its interface rail1' 'xfer can run, with 1 RDMA rail.'
  FI_XFER_DEVICES=rxe1 both_say 'rxe1 port 1 has no IP address on its interface rail1' 'give the interface one'
}

names_a_port_that_is_down() {
  ip link set rail0 down
  FI_XFER_DEVICES=rxe0 both_say 'rxe0 port 1 is down' 'check its cable'
  exits_with 61 fi_info
  says 'rxe0 port 1 is down' 'rxe1 port 1 has no IP address'
  FI_XFER_LINKS=both FI_LOG_LEVEL=warn info 0
  says 'xfer can run, within this host only.'
}

names_the_lack_of_a_device() {
  rdma link delete rxe0
  rdma link delete rxe1
  both_say 'this host has no RDMA device' "load the NIC's kernel driver"
}

run_two-hosts() {
  local time_limit=$((time_limit * 3)) name pings=(ping_checks_each_rail ping_names_an_unreachable_rail)
  [ "$link" = verbs ] || pings=(ping_checks_tcp ping_names_the_setting_for_tcp)
  # These come first, since removing a device sets its packet count back.
  check_matching "$link/two-hosts/host$this_host" --two-hosts "*$match*"
  for name in "${pings[@]}"; do
    [[ $name != *"$match"* ]] || check "$link/two-hosts/host$this_host/$name" "$name"
  done
  # Each leaves the host worse for the next.
  [[ ${RXE_HOST-} == 0 && names == "$match"* ]] || return 0
  for name in names_an_interface_without_an_address names_a_port_that_is_down names_the_lack_of_a_device; do
    check "verbs/two-hosts/$name" $name
  done
}
