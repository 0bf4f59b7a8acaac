# shellcheck shell=bash
# Running cases and keeping their outcomes. $results holds "logs/", a file a case, and "outcomes", a line a case.
# Appends to one file from two machines would overwrite each other, so each batch has a file $outcomes until the end.
# Processes are dear in the guest, so what runs once a case keeps to the shell's own commands.

declare -g root results outcomes download_refused # set by the script that sources this

# A time limit catches a hang; it is no measure of speed.
time_limit=${XFER_TEST_TIME_LIMIT:-300}

# The cases that run on siw also run on Soft-RoCE, so their names are set apart.
driver_prefix=
[ "${RXE_DRIVER-}" != siw ] || driver_prefix=siw/

# Sets $log to the log file of a case.
log_of() {
  log=$driver_prefix$1
  log=$results/logs/${log//[^[:alnum:].,=-]/_}.log
}

# record PASS|XFAIL|FAIL|SKIP CASE [REASON]. XFAIL is a failure that the case was required to show.
record() {
  printf '%s\t%s\t%s\n' "$1" "$driver_prefix$2" "${3-}" >>"$outcomes"
  among "$1" PASS SKIP || printf '%-5s %s%s\n' "$1" "$driver_prefix$2" "${3:+: $3}"
}

# Ends a case that runs under `check`.
fail() {
  echo "FAILED: $*"
  exit 1
}

# limited COMMAND...
limited() {
  timeout --verbose -k 10 "$time_limit" "$@" &
  wait $!
}

# logged CASE COMMAND...: sets $status. The command may be a function, and stops at its first error.
logged() {
  log_of "$1"
  (
    trap stop_jobs EXIT
    "${@:2}"
  ) >"$log" 2>&1 </dev/null &
  status=0
  wait $! || status=$?
}

# check CASE COMMAND...: one case, which passes if the command does.
check() {
  local log status began=$SECONDS
  logged "$@"
  if [ "$status" = 0 ]; then
    record PASS "$1"
    printf 'PASS  %s (%d s)\n' "$1" $((SECONDS - began))
  else
    record FAIL "$1" "exit status $status"
  fi
}

# check_cases GROUP COMMAND...: a program that reports many cases in cmocka's format. One that can run none of them
# says why in its last line, and exits with 77, as for Automake.
check_cases() {
  local group=$1 log status began=$SECONDS outcome name reason passed=0 failed=0 cases=0
  logged "$@"
  while IFS=$'\t' read -r name reason; do
    outcome=${name%% *} name=${name#* }
    if [ "$outcome" = OK ]; then
      record PASS "$group/$name"
      passed=$((passed + 1))
    elif [ "$outcome" = XFAIL ]; then
      record XFAIL "$group/$name" "it failed, as it must there"
      passed=$((passed + 1))
    elif [ "$outcome" = SKIPPED ]; then
      record SKIP "$group/$name" "$reason"
    else
      record FAIL "$group/$name" "${outcome,,}"
      failed=$((failed + 1))
    fi
    cases=$((cases + 1))
  done < <(prefix=${log%.log}_ awk -f "$root/scripts/lib/cases.awk" "$log")

  if [[ $status == 77 && $cases == 0 ]]; then
    record SKIP "$group" "$(tail -n 1 "$log")"
  elif [ "$status" != 0 ] && [ $failed = 0 ]; then
    record FAIL "$group" "exit status $status"
  elif [ $cases = 0 ]; then
    record FAIL "$group" "it ran no case"
  fi
  printf '      %s: %d of %d passed (%d s)\n' "$driver_prefix$group" $passed $cases $((SECONDS - began))
}

# obtain WHAT: has scripts/install get something that some tests need, and says whether they can run.
obtain() {
  local log status
  among "$1" "${obtained-}" && return
  among "$1" "${unobtainable-}" && return 1
  log_of "install/$1"
  "$root/scripts/install" "$1" 2>&1 | tee "$log"
  status=${PIPESTATUS[0]}
  if [ "$status" = 0 ]; then
    export obtained="${obtained-} $1"
    return
  fi
  export unobtainable="${unobtainable-} $1"
  if [ "$status" = "$download_refused" ]; then
    record SKIP "install/$1" "the download was refused, so the tests that need it did not run"
  elif [ "${CI-}" = true ]; then
    record FAIL "install/$1" "it could not be installed"
  else
    record SKIP "install/$1" "it could not be installed, so the tests that need it did not run"
  fi
  return 1
}

# Shows what did not pass, ends with the totals, and fails if anything failed or nothing passed.
summarise() {
  local outcome name reason log passed=0 failed=0 skipped=0
  cat "$results"/outcomes.* >"$results/outcomes"
  while IFS=$'\t' read -r outcome name reason; do
    case $outcome in
      PASS | XFAIL) passed=$((passed + 1)) ;;
      SKIP) skipped=$((skipped + 1)) ;;
      *)
        failed=$((failed + 1))
        log_of "$name"
        printf '\n==== %s: %s\n' "$name" "$reason"
        [ ! -f "$log" ] || { echo "==== $log" && tail -n 25 "$log"; }
        ;;
    esac
  done <"$results/outcomes"
  echo
  awk -F '\t' '$1 == "FAIL" || $1 == "SKIP" {print $1 "  " $2 ($3 ? ": " $3 : "")}' "$results/outcomes" | sort -s -r -k1,1
  echo "The logs are in $results/logs. The run took $SECONDS s."
  echo "$passed passed, $failed failed, $skipped skipped"
  [ $failed = 0 ] && [ $passed != 0 ]
}
