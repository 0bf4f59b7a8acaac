# shellcheck shell=bash
# The parts of fabtests/bench/measure that count. They need no idle machine, and each peer runs once.

declare -g build sources link address device seconds library output peers mpi_peers rows launcher # set by measure

# under_callgrind GROUP PEER [LAUNCHER...] -- COMMAND...: leaves each row's profiles as callgrind.GROUP.PEER.KEY.N.
# With xfer's service thread on, that thread would do the work during the pauses, and it would go uncounted.
# UCX's own way to copy is one repeated instruction, which callgrind would count once for each byte.
under_callgrind() {
  local word words=() dump key count number=0
  for word in "${@:3}"; do
    [ "$word" != -- ] || words+=(valgrind --tool=callgrind --collect-atstart=no '--toggle-collect=counted_*'
      --compress-strings=no --compress-pos=no --callgrind-out-file=dump.%p)
    words+=("$word")
  done
  rm -f dump.*
  run_as "$2" FI_XFER_PROGRESS_THREAD=no UCX_BUILTIN_MEMCPY_MIN=inf "${words[@]}"
  for key in "${rows[@]}"; do rm -f "callgrind.$1.$2.$key".*; done
  for dump in dump.*.*; do
    read -r key count < <(awk -f "$sources/instructions.awk" "$dump") || die "callgrind counted nothing for $2"
    number=$((number + 1))
    # callgrind_annotate would take a call that began before the mark for the caller's own cost.
    sed '/^calls=0 /,+1d' "$dump" >"callgrind.$1.$2.$key.$number"
    echo "$key $count"
  done >"$output.counts"
  rm -f dump.*
  awk -v row="$1 $2" -v keys="${rows[*]}" '{sum[$1] += $2} END {
    for (i = 1; i <= split(keys, key, " "); i++) if (key[i] in sum) print row, key[i], sum[key[i]]
  }' "$output.counts" >>samples
}

instructions_of_messages() {
  pick instructions instructions:inject:{8,256,1024,4096} instructions:send:{8,256,1024,4096,8192} || return 0
  under_callgrind "$link" "$1" -- "./message_cost_$library" "$address" "${rows[@]}"
}

instructions_of_pages() {
  pick instructions:page:4096:256{,:more64} || return 0
  under_callgrind "$link" "$1" -- "./pages_$library" "$address" "$seconds" "${rows[@]}"
}

# The stand-in driver's memory is made readable, so that the NIC pins it with no layer in between.
instructions_of_gpu_pages() {
  pick instructions:gpupage:16384 || return 0
  under_callgrind "GPU-$link" "$1" "LD_LIBRARY_PATH=$build/prov/xfer/test/cuda" CUDA_STAND_IN_PINNABLE=1 -- \
    ./gpu "$address" "$seconds" "${rows[@]}"
}

instructions_below_mpich() {
  pick instructions:transport:{8,256,1024,4096,8192} || return 0
  choose_launcher
  under_callgrind "MPICH-$link" "$1" "${launcher[@]}" -- ./lockstep_mpi "${rows[@]}"
  check_mpich_ran_on "$1"
}

measure_instructions() {
  if [ "$link" = shm ]; then
    once_each instructions_of_messages "${peers[@]:0:3}" tcp-open
    once_each instructions_below_mpich "${mpi_peers[@]}"
  else
    once_each instructions_of_messages "${peers[@]}" bare tcp-open
    once_each instructions_of_pages xfer rxm bare
    once_each instructions_of_gpu_pages xfer host
  fi
}

# A load stays in its process, so each has a process of its own.
instructions_with_loads() {
  local key
  for key in instructions{,:{posted,unexpected}:{1000,10000},:idle:256}; do
    if pick "$key" && ! grep -q "^$link $1 $key " samples; then
      under_callgrind "$link" "$1" -- ./message_cost_fabric "$address" "$key"
    fi
  done
}

measure_loads() { once_each instructions_with_loads xfer; }

traffic_of_messages() {
  local keys=(packets:pingpong:{8,2048})
  [[ $device != rxe* ]] || keys+=(doorbells:{pingpong:8,pingpong:2048,stream:8:64})
  sample "$link" "$1" "timing_$library" "${keys[@]}" packets:stream:{16384,32768,65536,262144,1048576}:8
  sample "$link" "$1" "timing_$library" packets:write:{16384,32768,65536,262144,1048576}:8
}

traffic_of_pages() { sample "$link" "$1" pages_fabric doorbells:page:4096:256{,:more16,:more64,:data,:data:more16}; }

traffic_of_mpich() {
  sample_mpich "$1" windows_mpi packets:{put,get,fetchadd}
  sample_mpich "$1" timing_mpi packets:pingpong:16384
}

measure_traffic() {
  [ "$link" = verbs ] || return 0
  once_each traffic_of_messages "${peers[@]}"
  [[ $device != rxe* ]] || once_each traffic_of_pages xfer rxm
  [ -n "${BENCH_SIDE-}" ] || once_each traffic_of_mpich "${mpi_peers[@]}"
}

pins_of_pages() {
  local pool keys=()
  for pool in 16384:256:shared 8192:{1280,100000}{,:nodesc}; do
    keys+=("ioctls:page:$pool")
    [ "$1" != xfer ] || keys+=("misses:page:$pool")
  done
  sample "$link" "$1" pages_fabric "${keys[@]}"
}

measure_pins() { [ "$link" != verbs ] || once_each pins_of_pages xfer rxm; }

# under_strace PEER PROGRAM KEY...: lists the calls by name in the file syscalls.LINK.PEER.PROGRAM.
under_strace() {
  local trace=${TMPDIR:-.}/trace.$$ listing=syscalls.$link.$1.$2 filter=()
  # The guest's clock is emulated, so there alone each reading is a system call.
  [ -z "${RXE_HOST-}" ] || filter=(--seccomp-bpf -e 'trace=!clock_gettime')
  pick "${@:3}" || return 0
  run_as "$1" strace -f -y -qq -s 200 "${filter[@]}" -o "$trace" "./$2" "$address" "$seconds" "${rows[@]}"
  : >"$listing"
  awk -v "listing=$listing" -f "$sources/syscalls.awk" "$trace" | sed "s/^/$link $1 /" >>samples
  rm "$trace"
}

syscalls_of_polling() {
  under_strace "$1" timing_fabric syscalls:pingpong:8
  under_strace "$1" threads syscalls:paced:{alone,beside}
}

measure_syscalls() { once_each syscalls_of_polling xfer; }
