# shellcheck shell=bash
# Traffic between the released plugin and the working tree's. Each is the initiator once, and the target once.

declare -g root cache build link link_environment obtained full match # set by the script that sources this

released_commit=7e75ed401603c5608f51e35f31d574a595a3f0a6
released=$cache/released-$released_commit

# With the commit's own scripts. The plugin appears only once it is whole, since other checkouts share the cache.
build_released() {
  mkdir -p "$cache"
  work=$(mktemp -d "$cache/work.XXXXXX")
  trap 'stop_jobs; rm -rf "$work"' EXIT
  git -C "$root" archive $released_commit | tar -x -C "$work"
  "$work/scripts/build" "$work/build" libxfer-fi.so
  mkdir -p "$released"
  mv "$work/build/libxfer-fi.so" "$released"
}

prepare_compatible() {
  local status=0
  if ! git -C "$root" cat-file -e "$released_commit^{commit}" 2>/dev/null; then
    record SKIP compatible "there is no git history with the released commit, ${released_commit:0:7}"
    return
  fi
  if [ ! -f "$released/libxfer-fi.so" ]; then
    say "Building the released commit in $released, once"
    logged compatible/build build_released
  fi
  if [ $status = 0 ]; then obtained+=' released'; else record FAIL compatible/build "exit status $status"; fi
}

# between INITIATORS-DIRECTORY TARGETS-DIRECTORY. The released plugin breaks the rule on the addresses of regions.
between() {
  limited env "${link_environment[@]}" XFER_TEST_INITIATOR="$1" XFER_TEST_TARGET="$2" STRICT_VERBS_WAIVE=region-address \
    "$build/fabtests/compatible/compatible.test" ${full:+--full} "*$match*"
}

run_compatible() {
  among released "$obtained" || return 0
  check_cases "$link/compatible/from-released" with_traffic between "$released" "$build"
  check_cases "$link/compatible/to-released" with_traffic between "$build" "$released"
}
