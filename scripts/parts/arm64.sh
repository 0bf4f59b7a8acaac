# shellcheck shell=bash
# The programs of "make check", cross-built and run under qemu-user. That shows neither a weak memory model nor a kernel.

declare -g root cache obtained # set by the script that sources this

source "$root/scripts/parts/unit.sh"

cross_built=$root/build/arm64
cross_libraries=$cache/arm64/usr/lib/aarch64-linux-gnu:$cache/arm64/lib/aarch64-linux-gnu

prepare_arm64() {
  obtain arm64 || return 0
  if CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ "$root/scripts/build" "$cross_built" unit-programs --enable-werror \
    --host=aarch64-linux-gnu CXXFLAGS=-O1 CPPFLAGS="-isystem $cache/arm64/usr/include" \
    LDFLAGS="-L${cross_libraries%:*} -Wl,-rpath-link,$cross_libraries"; then
    obtained+=' cross_built'
  else
    record FAIL arm64 "it could not be built"
  fi
}

run_arm64() {
  among cross_built "$obtained" || return 0
  local build=$cross_built
  local -x FI_PROVIDER_PATH=$build
  check_units arm64/ qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$cross_libraries"
}
