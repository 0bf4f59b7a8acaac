# shellcheck shell=bash
# The units and the scenarios, in a build of their own with ASan and UBSan. A finding ends its process, and so its case.

declare -g root link link_environment obtained full match # set by the script that sources this

source "$root/scripts/parts/unit.sh"
source "$root/scripts/parts/scenarios.sh"

sanitized=$root/build/sanitizers

# On verbs these wait for --full. They repeat one path over many bytes or sizes, which a guest under ASan does slowly.
long_on_verbs=('*forms_*tagged' '*_that_cannot_pin_copies' 'confined_to_an_ordinary_user_*' confined_to_one_core
  nic_order_holds_across_tiers nic_every_tier_boundary 'nic_vectors_*' 'nic_a_reused_buffer_*' '*flood*'
  '*_unexpected_budget_*' small_messages_allocate_nothing the_eager_limit_can_be_moved 'large_messages_*'
  'ten_thousand_*' 'short_messages_fill_*' 'eq_*_for_each_event' 'wake_ups_*' threads_share_endpoints_queues_and_avs)

prepare_sanitizers() {
  if [ -f "$root/config.status" ]; then
    record SKIP sanitizers "Autoconf allows no second build beside one in the source tree"
  elif "$root/scripts/build" "$sanitized" test-programs --enable-werror --enable-sanitizers=address,undefined CXXFLAGS=-O1; then
    obtained+=' sanitized'
  else
    record FAIL sanitizers "it could not be built"
  fi
}

run_sanitizers() {
  among sanitized "$obtained" || return 0
  local build=$sanitized time_limit=$((time_limit * 6)) pattern quick=()
  local -x FI_PROVIDER_PATH=$build UBSAN_OPTIONS=print_stacktrace=1
  # The strict layer is loaded before ASan's run time, and replaces nothing of its.
  local -x ASAN_OPTIONS=verify_asan_link_order=0
  [[ $link != shm || -n $match ]] || check_units sanitizers/
  if [[ $link == verbs && -z $full$match ]]; then
    for pattern in "${long_on_verbs[@]}"; do quick+=(--without "$pattern"); done
  fi
  check_cases "$link/sanitizers/scenarios" with_traffic scenarios mlx5 "${quick[@]}" "*$match*"
}
