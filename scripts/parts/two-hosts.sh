# shellcheck shell=bash
# The scenarios between two guests. Both run this, and each reports its own half.

declare -g build link_environment match # set by the script that sources this

run_two-hosts() {
  local results=$results/host$RXE_HOST time_limit=$((time_limit * 3)) # appends to one file from two machines would overwrite each other
  mkdir -p "$results/logs"
  check_cases "verbs/two-hosts/host$RXE_HOST" with_traffic \
    limited env "${link_environment[@]}" "$build/fabtests/scenarios/scenarios.test" ${full:+--full} --two-hosts "*$match*"
}
