# shellcheck shell=bash
# The parts of fabtests/bench/measure that take times. They need two idle cores, and the peers take turns.

declare -g build link address device time_limit library peers mpi_peers # set by measure

rma_keys=(write:{16384,65536,262144,1048576}:8 read:1048576:8)

# perftest PROGRAM OPTION...: prints its line of results.
perftest() {
  local command=("$1" -R -F -d "${device%:*}" -i "${device#*:}" "${@:2}")
  if [ -z "${BENCH_SIDE-}" ]; then
    timeout "$time_limit" "${command[@]}" >/dev/null &
  elif [ "$BENCH_SIDE" = 1 ]; then
    # The client is side 0, since that keeps the samples.
    timeout "$time_limit" "${command[@]}" >/dev/null
    return
  fi
  for _ in {1..50}; do
    sleep 0.5
    timeout "$time_limit" "${command[@]}" "${BENCH_OTHER:-$address}" 2>/dev/null | grep -E '^ *[0-9]+ +[0-9]+ ' && break
  done
  wait
}

time_wire() {
  local pair before packets rounds=2000
  [[ $device == rxe* ]] || rounds=20000
  for pair in stream:send write:write read:read; do
    pick "${pair%:*}:1048576:8" || continue
    perftest "ib_${pair#*:}_bw" -s 1048576 -t 8 -n $((rounds / 80)) -N |
      awk -v row="$link perftest ${pair%:*}:1048576:8" '{print row, 1 / $4}' >>samples # its megabytes are binary
  done
  pick pingpong:8 || return 0
  count_packets
  before=$packets
  perftest ib_send_lat -s 8 -n $rounds | awk -v row="$link perftest pingpong:8" '{print row, $6 / 1e6}' >>samples
  count_packets
  if [ -z "${BENCH_SIDE-}" ] && grep -q "^$link xfer packets:pingpong:8 " samples; then
    echo "$link perftest packets:pingpong:8 $(((packets - before) * 500 / rounds))e-3" >>samples
  fi
}

time_transfers() {
  if [ "$1" = perftest ]; then
    time_wire
    return
  fi
  if [ "$1" = bare ]; then
    sample "$link" bare "timing_$library" pingpong:{8,4096,16384,1048576} stream:{8:64,4096:64,16384:8,1048576:8}
    [ "$link" = shm ] || sample "$link" bare timing_verbs "${rma_keys[@]}" {written,flushed}:8:1
    return
  fi
  local size sweep=()
  for ((size = 1; size <= 4194304; size *= 2)); do sweep+=("pingpong:$size"); done
  for ((size = 1; size <= 4194304; size *= 2)); do
    sweep+=("stream:$size:$((size <= 8192 ? 64 : size <= 1048576 ? 8 : 2))")
  done
  sample "$link" "$1" "timing_$library" "${sweep[@]}" overlap:4194304
  sample "$link" "$1" "timing_$library" first
  [ "$link" = shm ] || sample "$link" "$1" "timing_$library" "${rma_keys[@]}"
}

measure_times() {
  local contenders=("${peers[@]}")
  [ "$link" = tcp ] || contenders+=(bare)
  [ "$link" != verbs ] || contenders+=(perftest)
  take_turns time_transfers "${contenders[@]}"
}

time_matching() { sample "$link" "$1" matching_fabric reversed:10000{,:unexpected}{,:ignore}; }

measure_matching() { take_turns time_matching xfer; }

time_mpich() {
  if [ "$1" != mr-basic ]; then
    sample_mpich "$1" timing_mpi pingpong:8 stream:8:64 pingpong:16384 stream:1048576:8
    sample_mpich "$1" matching_mpi reversed:1000{,:unexpected}
  fi
  sample_mpich "$1" windows_mpi put get fetchadd
}

measure_mpi() { take_turns time_mpich "${mpi_peers[@]}" mr-basic; }

time_pages() {
  local pools=({4096,65536}:256)
  [ "$link" = shm ] || pools=(4096:256 16384:256:shared 8192:{960,1280,100000}:nodesc 8192:{1280,100000})
  pools=("${pools[@]/#/page:}")
  sample "$link" "$1" "pages_$library" "${pools[@]/%/:more64}"
}

measure_pages() {
  if [ "$link" = shm ]; then take_turns time_pages xfer shm UCX; else take_turns time_pages xfer rxm; fi
}

time_uncached() {
  sample "uncached-$link" "$1" timing_fabric pingpong:4194304 stream:4194304:2
  sample "uncached-$link" "$1" pages_fabric page:4194304:64:nodesc
}

measure_uncached() { [ "$link" = shm ] || take_turns time_uncached no-cache xfer; }

time_ipc() { sample GPU-IPC "$1" gpu stream:16777216:4; }

time_staging() { sample GPU-staging "$1" gpu stream:16777216:4; }

measure_gpu() {
  [ "$link" = shm ] || return 0
  if [[ ! -e /dev/nvidiactl && -z ${BENCH_STAND_IN-} ]]; then
    say "There is no NVIDIA GPU here, so its rates are left out."
    return
  fi
  [ -z "${BENCH_STAND_IN-}" ] || local -x LD_LIBRARY_PATH=$build/prov/xfer/test/cuda
  take_turns time_ipc xfer copy
  take_turns time_staging staged bounce
}

time_regions() { sample "$link" "$1" regions access:10000:{first,second}; }

measure_regions() { take_turns time_regions xfer; }

time_threads() { sample "$link" "$1" threads threads:{1,2} paced:{alone,beside}; }

measure_threads() { take_turns time_threads xfer; }

time_bursts() { sample "$link" "$1" "bursts_$library" burst:{1,6,16}; }

measure_bursts() { take_turns time_bursts "${peers[@]:0:3}"; }

time_rails() {
  settings+=(FI_XFER_ACK_TIMEOUT=19) # the cable's queue holds a second of traffic, which is no sign of loss
  sample "$rails" "$1" timing_fabric {stream,write,read}:1048576:2
  [ "$rails" != rails-40+40Mbit ] || sample "$rails" "$1" pages_fabric page:{4096,8192,16384,32768}:256:more64
}

measure_rails() {
  local second rails
  for second in 40 10; do
    rails=rails-40+${second}Mbit
    tc qdisc replace dev rail0 root netem rate 40mbit limit 10000
    tc qdisc replace dev rail1 root netem rate ${second}mbit limit 10000
    take_turns time_rails xfer one-rail
  done
}
