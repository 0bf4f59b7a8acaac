# shellcheck shell=bash
# Where things are, and how a script speaks. Every script sources this file first.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# What the scripts download or build once. Each part may also be a user's own installation.
cache=${XFER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/xfer}
export XFER_FABTESTS=${XFER_FABTESTS:-$cache/fabtests-2.1} # a prefix with libfabric 2.1 and its fabtests
export XFER_MPICH=${XFER_MPICH:-$cache/mpich}              # a prefix with MPICH 5 and libfabric 2.6
export XFER_OPENMPI5=${XFER_OPENMPI5:-$cache/openmpi5}     # a prefix with Open MPI 5 and UCX
export XFER_INTELMPI=${XFER_INTELMPI:-$cache/intelmpi}     # a prefix with Intel MPI's run time

# Debian keeps ip, rdma and depmod out of an ordinary user's path.
[[ :$PATH: == *:/usr/sbin:* ]] || PATH=$PATH:/usr/sbin:/sbin

# Exit statuses of scripts/install.
# shellcheck disable=SC2034 # for the scripts that source this
readonly download_refused=69 cannot_install=70

say() { printf '%s\n' "$*" >&2; }

# die MESSAGE [STATUS]
die() {
  say "${0##*/}: $1"
  exit "${2:-1}"
}

have() { command -v "$1" >/dev/null; }

# usage STATUS: prints the comment that opens the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&$(($1 ? 2 : 1))
  exit "$1"
}

# among WORD LIST...
among() { [[ " ${*:2} " == *" $1 "* ]]; }

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  [ $status = 0 ] || tail -n 40 <<<"$output" >&2
  return $status
}

# Ends this shell's background jobs. An interrupt does not reach them by itself: timeout leaves the process group.
stop_jobs() {
  local job
  for job in $(jobs -pr); do kill "$job" 2>/dev/null || true; done
}

# Autoconf allows no other build beside one that was configured in the source tree.
default_build() { if [ -f "$root/config.status" ]; then echo "$root"; else echo "$root/build"; fi; }
