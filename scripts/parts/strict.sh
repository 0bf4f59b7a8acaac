# shellcheck shell=bash
# Breaks each rule of the strict verbs layer on purpose, so here a violation is no failure.

declare -g build link_environment # set by the script that sources this

run_strict() {
  check_cases verbs/strict limited env "${link_environment[@]}" "$build/prov/xfer/test/strict/strict.test"
}
