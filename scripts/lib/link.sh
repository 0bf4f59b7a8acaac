# shellcheck shell=bash
# Putting programs on one of xfer's links, and seeing that their traffic took it.

declare -g build # set by the script that sources this

have_rdma_device() { grep -qs ACTIVE /sys/class/infiniband/*/ports/*/state; }

# use_link shm|verbs|tcp: libfabric programs started from here on get xfer from $build, with this link alone.
use_link() {
  link=$1
  export FI_PROVIDER=${provider:-xfer} FI_PROVIDER_PATH=$build FI_XFER_LINKS=$link
  # What the environment of a program under test gets as well: NAME=VALUE words.
  link_environment=()
}

# On verbs, has programs checked against the rules of real NICs. Violations go to the file $strict_report.
use_strict_verbs() {
  [ "$link" = verbs ] || return 0
  # shellcheck disable=SC2034 # for the scripts that source this
  link_environment=("LD_PRELOAD=$build/prov/xfer/test/strict/libstrict-verbs.so" "STRICT_VERBS_REPORT=$strict_report")
}

first_address() {
  fi_info -v -t FI_EP_RDM -a FI_SOCKADDR_IN | awk -F '[/:]+' '/src_addr: fi_sockaddr_in:/ && !found++ {print $3}'
}

# Prints the IP address at which this host's endpoints are reached on the link.
link_address() {
  if [ "$link" = shm ]; then
    echo 127.0.0.1
  else
    first_address
  fi
}

# Sets $packets to the number that the RDMA devices have sent. siw counts nothing, so there and on TCP they are TCP's.
count_packets() {
  local counter count
  packets=0
  [[ ${RXE_DRIVER-} != siw && $link != tcp ]] || packets=$(awk '$1 == "Tcp:" {sent = $12} END {print sent}' /proc/net/snmp)
  for counter in /sys/class/infiniband/*/ports/*/{hw_counters/sent_pkts,counters/port_xmit_packets}; do
    if [ -r "$counter" ] && read -r count <"$counter"; then packets=$((packets + count)); fi
  done
}

# within_nic_rules COMMAND...: fails if the strict layer saw a violation meanwhile.
within_nic_rules() {
  [ -z "${strict_report-}" ] || : >"$strict_report"
  "$@"
  [ ! -s "${strict_report-}" ] || fail "a real NIC or GPU would not allow this: $(<"$strict_report")"
}

# with_traffic COMMAND...: the same, and beyond shared memory the device must have sent packets meanwhile.
with_traffic() {
  local packets before
  count_packets
  before=$packets
  within_nic_rules "$@"
  [ "$link" != shm ] || return 0
  count_packets
  echo "  The device sent $((packets - before)) packets."
  [ "$packets" -gt "$before" ] || fail "nothing went over the device"
}

# total_count FIELD FILE: sums a count that FI_XFER_STATS=1 printed, over all endpoints. FIELD may be a pattern.
total_count() {
  awk -F '[ =]' -v field="^($1)\$" '/counts of / {
    for (i = 1; i < NF; i++) if ($i ~ field) total += $(i + 1)
  } END {printf "%.0f\n", total}' "$2"
}

# sent_on_link FILE ENDPOINTS: by those counts, at least so many endpoints sent on the link, and none on another.
sent_on_link() {
  local other senders
  senders=$(grep -c "counts of .* ${link}_sends=[1-9]" "$1") || true
  [ "$senders" -ge "$2" ] || fail "$senders of $2 endpoints of xfer counted sends on $link"
  for other in shm verbs tcp; do
    [ $other = "$link" ] || ! grep "counts of .* ${other}_sends=[1-9]" "$1" || fail "there were sends on $other"
  done
}

# Sets $port to one that no TCP socket has, below those that the kernel hands out, and not the same as last time.
pick_port() {
  local sockets hex
  sockets=$(</proc/net/tcp)
  port=${port:-$((10000 + $$ % 200 * 100))}
  while port=$((port + 1)) && printf -v hex %04X $port && [[ $sockets == *":$hex "* ]]; do :; done
}

# await_listener PID PORT: until a server listens on its TCP port.
await_listener() {
  local hex
  printf -v hex %04X "$2"
  until grep -qsE ":$hex 0+:0000 0A " /proc/net/tcp /proc/net/tcp6; do
    kill -0 "$1" 2>/dev/null || return 1
    sleep 0.05
  done
}
