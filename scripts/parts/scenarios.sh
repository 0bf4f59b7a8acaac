# shellcheck shell=bash
# xfer's own end-to-end cases. On verbs, those that depend on the card run under the limits of three.

declare -g build link link_environment full match # set by the script that sources this

# scenarios CARD [PATTERN]
scenarios() {
  limited env "${link_environment[@]}" STRICT_VERBS_CARD="$1" \
    "$build/fabtests/scenarios/scenarios.test" ${full:+--full} "${@:2}"
}

run_scenarios() {
  local card time_limit=$((time_limit * 3))
  check_cases "$link/scenarios" with_traffic scenarios mlx5 ${match:+"*$match*"}
  [[ $link == verbs && (-z $match || $match == card*) ]] || return 0
  for card in irdma bnxt_re; do
    check_cases "$link/scenarios-$card" with_traffic scenarios $card "${match:-card_}*"
  done
}
