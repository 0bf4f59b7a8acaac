# shellcheck shell=bash
# The programs of "make check": cmocka, with no device.

declare -g build # set by the script that sources this

run_unit() {
  local programs program
  # shellcheck disable=SC2016 # make expands it
  programs=$(make -s --no-print-directory -C "$build" --eval 'list-tests: ; @echo $(TESTS)' list-tests)
  [ -n "$programs" ] || record FAIL unit "the Makefile lists no test"
  for program in $programs; do
    check_cases "${program#prov/xfer/test/}" limited env -u FI_PROVIDER -u FI_XFER_LINKS "$build/$program"
  done
}
