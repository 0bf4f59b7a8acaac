# shellcheck shell=bash
# GPU memory, on the stand-in driver. Where this host has an NVIDIA GPU, the scenarios run on its driver too.

declare -g root build results link link_environment strict_report obtained mpis full match log RXE_HOSTS # set by the script that sources this

source "$root/scripts/parts/fabtests.sh"
source "$root/scripts/parts/info.sh"
source "$root/scripts/parts/scenarios.sh"

stand_in=$build/prov/xfer/test/cuda

# With a real GPU nothing is installed unless it is there already, since such hosts often have no network.
prepare_gpu() {
  if have_gpu; then
    [ ! -d "$XFER_FABTESTS" ] || prepare_fabtests
    [ -d "$XFER_OPENMPI5" ] || return 0
  else
    prepare_fabtests
  fi
  among openmpi5 "$mpis" && obtain openmpi5 || return 0
  check gpu/openmpi5/builds mpi_compile openmpi5 "$results/gpu-openmpi5" "$root/fabtests/mpi/gpu.c" \
    -I "$root/prov/xfer/test/cuda/include" "$stand_in/libcuda.so.1"
}

have_gpu() { [ -e /dev/nvidiactl ]; }

declarations_are_nvidias() {
  local source
  for source in "$root"/prov/xfer/test/cuda/*.cpp; do
    g++ -std=c++20 -fsyntax-only -Werror=missing-declarations -isystem "$1" -I "$root/prov/xfer/src" \
      -I "$root/prov/xfer/test" "$source"
  done
}

# refuses_hmem TEXT: with one line.
refuses_hmem() {
  FI_LOG_LEVEL=warn exits_with 61 fi_info -c 'FI_MSG|FI_HMEM'
  says 'asked for FI_HMEM, but xfer offers only host memory here, since ' "$1"
  [ "$(grep -c ':xfer:' "$log")" = 1 ] || fail "that is not one line"
  exits_with 0 "$build/xfer-info"
  says 'ok CUDA no FI_HMEM, since ' "$1"
}

plugin_needs_nothing_of_cuda() { ! readelf -d "$build/libxfer-fi.so" | grep -i 'NEEDED.*cuda' || fail "it links that"; }

# info_shows_gpus TEXT...
info_shows_gpus() {
  exits_with 0 env "${link_environment[@]}" "$build/xfer-info"
  says 'GPU 0000:f0:00.0 Stand-in GPU: ' 'GPU 0000:f1:00.0 ' "$@"
}

check_driver() {
  local headers=${CUDA_HOME:-/usr/local/cuda}/include
  check gpu/plugin_needs_nothing_of_cuda plugin_needs_nothing_of_cuda
  LD_LIBRARY_PATH=$stand_in check_cases gpu/stand-in limited "$stand_in/stand_in.test"
  LD_LIBRARY_PATH=$stand_in CUDA_STAND_IN_STUB=1 check gpu/refuses_a_stub refuses_hmem 'is no working driver'
  if ldconfig -p | grep -q 'libcuda\.so\.1'; then
    record SKIP gpu/refuses_without_a_driver "this host has one"
  else
    check gpu/refuses_without_a_driver refuses_hmem "CUDA's driver does not load: libcuda.so.1"
  fi
  if [ -f "$headers/cuda.h" ]; then
    check gpu/declarations_are_nvidias declarations_are_nvidias "$headers"
  else
    record SKIP gpu/declarations_are_nvidias "there is no cuda.h in $headers"
  fi
}

# took_paths: by the counts in the log, GPU memory went the ways that this link has.
took_paths() {
  local path paths=(staged)
  [ "$link" != shm ] || paths+=(ipc)
  [ "$link" != verbs ] || paths+=(direct)
  for path in "${paths[@]}"; do [ "$(total_count "gpu_${path}_bytes" "$log")" != 0 ] || fail "no byte went by: $path"; done
}

gpu_fabtest() {
  pair_fabtest "$@"
  if [ "$1" = fi_rdm_atomic ]; then [ "$(total_count gpu_staged_bytes "$log")" != 0 ]; else took_paths; fi
}

check_gpu_fabtests() {
  local command words address port socket_port sizes=(-w 1 -S 'l:1,64,65,4097,32768,32769,1100000' -W 2)
  address=$(link_address)
  for command in 'fi_rdm_tagged_bw -I 4 -v' 'fi_rdm_pingpong -I 2 -v -R' 'fi_rma_bw -e rdm -o read -I 4 -v -R' \
    'fi_rma_bw -e rdm -o writedata -I 4 -v' 'fi_rdm_atomic -I 2 -o cswap -z uint64 -v -S 1024' \
    ${full:+'fi_rma_bw -e rdm -o write -I 4 -v -R' 'fi_msg_pingpong -I 2 -v' 'fi_rdm_tagged_pingpong -I 2 -v -U'}; do
    [[ $command == *"$match"* ]] || continue
    read -r -a words <<<"$command -D cuda"
    [[ $command == *-S* ]] || words+=("${sizes[@]}")
    pick_port && socket_port=$port && pick_port
    check "$link/gpu/fabtests/$command" with_traffic gpu_fabtest "${words[@]}"
  done
}

open_mpi_sends_gpu_memory() {
  local launcher link_environment=("${link_environment[@]}" "LD_LIBRARY_PATH=$stand_in")
  mpi_launcher openmpi5 2
  FI_XFER_STATS=1 FI_XFER_PEER_DEADLINE=60 without_nuls limited "${launcher[@]}" --mca opal_cuda_support 1 \
    "$results/gpu-openmpi5"
  sent_on_link "$log" 2
  took_paths
}

# Of the scenarios for two hosts, those that move a session between rails and links.
check_failover() {
  local way
  for way in dmabuf ${full:+none}; do
    [ "$way" != none ] || unset STRICT_VERBS_GPU
    check_matching "verbs/gpu/two-hosts-$way/host$RXE_HOST" --gpu --two-hosts "*$match*"
  done
}

run_gpu() {
  local time_limit=$((time_limit * 3)) own="gpu_*$match*"
  if [[ $link != verbs && -z ${RXE_HOST-} ]] && have_gpu; then
    check_matching "$link/gpu/real-driver" --gpu "*$match*"
  elif [ "$link" = shm ]; then
    record SKIP gpu/real-driver "this host has no NVIDIA GPU"
  fi
  [[ $link != shm || -n $match ]] || check_driver

  # Scenarios run as another user, who may have no way into the build directory.
  local copy
  copy=$(mktemp -d)
  cp "$stand_in"/libcuda{.so.1,rt.so} "$copy"
  chmod -R a+rX "$copy"
  local -x LD_LIBRARY_PATH=$copy CUDA_STAND_IN_REPORT=$strict_report STRICT_VERBS_GPU=dmabuf
  if [[ $link == verbs && ${RXE_HOSTS-} == 2 ]]; then check_failover; else check_on_stand_in; fi
  rm -r "$copy"
}

check_on_stand_in() {
  check_matching "$link/gpu/scenarios" --gpu "*$match*"
  case $link in
    shm) check shm/gpu/info info_shows_gpus 'on this host: by CUDA IPC' ;;
    tcp) check tcp/gpu/info info_shows_gpus 'no rail, so TCP would stage it' 'Remedy: give this host an RDMA card' ;;
    verbs)
      check verbs/gpu/info info_shows_gpus ' rail rxe0 port 1, with no copy, by dmabuf'
      STRICT_VERBS_GPU=peermem check_matching verbs/gpu/scenarios-peermem --gpu 'gpu_counts_*' 'gpu_memory_allocated_*'
      (
        unset STRICT_VERBS_GPU
        check verbs/gpu/info-staged info_shows_gpus 'that card takes no dmabuf' 'modprobe nvidia-peermem'
        [ -z "$full" ] || own="*$match*"
        check_matching verbs/gpu/scenarios-staged --gpu "$own"
      )
      ;;
  esac
  if among fabtests "$obtained"; then
    check_gpu_fabtests
    # Under a libfabric that has the API versions which those programs ask for.
    [ -n "$match" ] || LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$XFER_FABTESTS/lib check_matching "$link/gpu/libfabric-2.1" --gpu 'gpu_replays_*'
  fi
  [[ ! -x $results/gpu-openmpi5 || openmpi5 != *"$match"* ]] || check "$link/gpu/openmpi5" with_traffic open_mpi_sends_gpu_memory
}
