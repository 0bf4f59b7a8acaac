# shellcheck shell=bash
# The units and the scenarios, in a build of their own with ASan and UBSan. A finding ends its process, and so its case.

declare -g root link link_environment obtained full match # set by the script that sources this

source "$root/scripts/parts/unit.sh"
source "$root/scripts/parts/scenarios.sh"

sanitized=$root/build/sanitizers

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
  local build=$sanitized time_limit=$((time_limit * 6)) quick=()
  local -x FI_PROVIDER_PATH=$build UBSAN_OPTIONS=print_stacktrace=1
  # The strict layer is loaded before ASan's run time, and replaces nothing of its.
  local -x ASAN_OPTIONS=verify_asan_link_order=0
  [[ $link == verbs || -n $match ]] || check_units sanitizers/
  check_cases "$link/sanitizers/scenarios" with_traffic scenarios mlx5 "${quick[@]}" "*$match*"
}
