# shellcheck shell=bash
# xfer's own end-to-end cases. On verbs, those that depend on the NIC run under the limits of three.

declare -g build link links link_environment full match log # set by the script that sources this

# scenarios MODEL [PATTERN]
scenarios() {
  limited env "${link_environment[@]}" STRICT_VERBS_MODEL="$1" \
    "$build/fabtests/scenarios/scenarios.test" ${full:+--full} "${@:2}"
}

# check_matching GROUP ARGUMENT...: those scenarios, unless --match leaves none.
check_matching() {
  scenarios mlx5 --list "${@:2}" >/dev/null 2>&1 || [ -z "$match" ] || return 0
  check_cases "$1" with_traffic scenarios mlx5 "${@:2}"
}

# The case must fail, and over the dumps, on a plugin that dumps at the first miss.
catches_early_dump() {
  ! FI_PROVIDER_PATH=$build/fabtests/scenarios/mutant scenarios mlx5 "$1" || fail "it passed on the faulty plugin"
  grep -q 'dumps.* is [1-9]' "$log" || fail "it failed for another reason"
}

# beside_no_sanitizer GROUP COMMAND...: for Valgrind and other allocators, which each want malloc for themselves.
beside_no_sanitizer() {
  if grep -q -e -fsanitize= "$build/Makefile"; then record SKIP "$1" "this build has a sanitizer"; else check_cases "$@"; fi
}

checks_leaks() { [[ -z $match || $match == leaks* ]]; }

# Other allocators give pages back in other ways, which the registration cache must notice.
with_allocator() {
  local link_environment=("${link_environment[@]/#LD_PRELOAD=/LD_PRELOAD=$1 }")
  [ ${#link_environment[@]} != 0 ] || link_environment=("LD_PRELOAD=$1")
  env "LD_PRELOAD=$1" grep -q "$1" /proc/self/maps || fail "$1 cannot be preloaded"
  MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0 MIMALLOC_DECOMMIT_DELAY=0 MIMALLOC_PURGE_DELAY=0 \
    scenarios mlx5 pages_replaced_by_the_allocator nic_traffic_survives_forks
}

without_strict_verbs() {
  local link_environment=()
  scenarios mlx5 --bare "$1"
}

prepare_scenarios() {
  if among shm "${links[@]}" && checks_leaks; then obtain valgrind || true; fi
  if [ -z "$match" ]; then obtain allocators || true; fi
}

# On shared memory only: Valgrind is too slow for the guest.
under_valgrind() {
  limited valgrind --quiet --fair-sched=try --error-exitcode=9 --leak-check=full \
    --show-leak-kinds=definite,indirect,possible --errors-for-leak-kinds=definite,indirect,possible \
    "$build/fabtests/scenarios/scenarios.test" "${match:-leaks_}*"
}

run_scenarios() {
  local model name time_limit=$((time_limit * 3))
  check_cases "$link/scenarios" with_traffic scenarios mlx5 ${match:+"*$match*"}
  [ "$link" != tcp ] || return 0
  for name in directory_{hits_cost_no_round_trip,stale_then_valid_is_one_refresh_and_no_dump}; do
    [[ $name != *"$match"* ]] || check "$link/mutant/$name" catches_early_dump "$name"
  done
  if [ "$link" = shm ] && checks_leaks && among valgrind "${obtained-}"; then
    beside_no_sanitizer shm/scenarios-valgrind under_valgrind
  fi
  if [ -z "$match" ] && among allocators "${obtained-}"; then
    for name in libjemalloc.so.2 libmimalloc.so.2; do
      beside_no_sanitizer "$link/scenarios-${name%%.*}" with_allocator $name
    done
  fi
  if [[ $link == verbs && crowd_of_idle_peers_costs_little == *"$match"* ]]; then
    check_cases verbs/scenarios-bare without_strict_verbs crowd_of_idle_peers_costs_little
  fi
  [[ $link == verbs && (-z $match || $match == nic*) ]] || return 0
  for model in irdma bnxt_re; do
    check_cases "$link/scenarios-$model" with_traffic scenarios $model "${match:-nic_}*"
  done
}
