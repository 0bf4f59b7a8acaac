# shellcheck shell=bash
# What a packager relies on, and the rules of the source tree that no compiler checks.

declare -g root cache build results obtained full # set by the script that sources this

installed=$results/staged/opt/xfer

prepare_packaging() {
  obtain fabtests || true
  obtain mpich || true
  obtain clang || true
  obtain gcc11 || true
}

installs_under_the_prefix() {
  local file
  make -C "$build" install DESTDIR="$results/staged" prefix=/opt/xfer | tee installed
  grep -q 'FI_PROVIDER_PATH=/opt/xfer/lib/libfabric$' installed || fail "it does not say how libfabric finds the plugin"
  for file in lib/libfabric/libxfer-fi.so bin/xfer-info share/man/man7/fi_xfer.7 share/man/man1/xfer-info.1; do
    [ -s "$installed/$file" ] || fail "there is no $file"
  done
  gcc -std=gnu99 -Wall -Werror -fsyntax-only -x c "$installed/include/rdma/fi_ext_xfer.h"
}

installed_pages_link_to_installed_files() {
  local page target links=0
  for page in "$installed"/share/doc/xfer/{README.md,docs/*.md}; do
    while read -r target; do
      [ -e "$(dirname "$page")/$target" ] || fail "$page links to $target, which is not installed"
      links=$((links + 1))
    done < <(grep -oP '\]\(\K[^)#:]+(?=[)#])' "$page")
  done
  [ $links -gt 0 ] || fail "no link was found"
}

the_manual_has_the_table_of_settings() {
  "$build/settings-manual" <"$root/man/fi_xfer.7" >fi_xfer.7
  diff -u "$root/man/fi_xfer.7" fi_xfer.7 || fail 'run "make update-manual"'
}

docs_name_only_real_settings() {
  local name listed
  listed=$(fi_info -e | tr -d '\0')
  while read -r name; do
    [[ $name == FI_XFER_OPS || $name == FI_XFER_HAS || $listed == *"# $name:"* ]] || fail "there is no setting $name"
  done < <(grep -rohE 'FI_XFER_[A-Z_]+' "$root"/{README.md,docs,man} | sort -u)
}

the_tarball_has_every_file() {
  make -C "$build" distdir distdir="$results/distributed"
  git -C "$root" ls-files | while read -r file; do
    [[ -e distributed/$file || $file == .gitignore ]] || fail "make dist leaves out $file"
  done
}

exports_only_its_entry_point() {
  local symbols
  symbols=$(nm -D --defined-only "$build/libxfer-fi.so" | awk '$2 != "A" {sub(/@.*/, "", $3); print $3}')
  [ "$symbols" = fi_prov_ini ] || fail "the plugin exports: $symbols"
}

# Two headers are hidden behind ones that do not compile.
configure_names_missing_packages() {
  local output
  mkdir -p unconfigured/hidden/rdma
  cd unconfigured || exit
  ln -s "$root"/{configure,build-aux,include,Makefile.in} .
  echo '#error' | tee hidden/rdma/rdma_cma.h >hidden/cmocka.h
  if output=$(./configure CPPFLAGS="-I$PWD/hidden" 2>&1); then fail "configure succeeded"; fi
  output=${output##*error: }
  echo "$output"
  [[ $output == *librdmacm-dev* && $output == *libcmocka-dev* ]] || fail "a missing package is not named"
  [[ $output == *'dnf install'*rdma-core-devel*libcmocka-devel* ]] || fail "dnf's names are not given"
  [[ $output != *libfabric-dev* && $output != *libibverbs-dev* ]] || fail "a package that is there is named"
}

includes_point_one_way() {
  local layer above='\.\.'
  cd "$root/prov/xfer/src" || exit
  for layer in api runtime proto session link memory base; do
    [ -d $layer ] || fail "there is no $layer/"
    ! grep -rnE "^#\s*include\s*[\"<]($above)/" $layer || fail "$layer/ includes from a layer above it"
    above+="|$layer"
  done
  ! grep -rnE '^#\s*include\s*["<](api|runtime|proto|session)/' "$root/util" || fail "a command goes round libfabric to the provider"
}

# A module is a header and the source of the same name.
no_module_is_in_an_include_cycle() {
  cd "$root/prov/xfer/src" || exit
  grep -rE --exclude-dir=api '^#\s*include\s*"' -- * | sed -E 's/\.[ch]pp:[^"]*"/ /; s/\.hpp".*//' | tsort >/dev/null ||
    fail "these modules include each other"
}

the_protocols_are_apart() {
  cd "$root/prov/xfer/src" || exit
  ! grep -rnE '^#\s*include\s*["<]proto/rma/' proto/tagged || fail "proto/tagged/ includes from proto/rma/"
  ! grep -rnE '^#\s*include\s*["<]proto/tagged/' proto/rma || fail "proto/rma/ includes from proto/tagged/"
}

only_the_engine_names_a_link() {
  cd "$root/prov/xfer/src" || exit
  ! grep -rnE '^#\s*include\s*["<]link/(shm|verbs|tcp|self)/' api runtime proto session | grep -v '^runtime/engine.hpp:' ||
    fail "above link/, only runtime/engine.hpp may include a link's own header"
}

only_the_verbs_link_includes_verbs() {
  cd "$root/prov/xfer/src" || exit
  ! grep -rnE '^#\s*include\s*["<](infiniband/|rdma/(rdma_|rsocket|ib_))' . | grep -v '^./link/verbs/' ||
    fail "a verbs header is included outside link/verbs/"
}

# compiles_cleanly COMPILER [FLAG...]: every source of the provider.
compiles_cleanly() {
  cd "$root" || exit
  find prov/xfer/src -name '*.cpp' -print0 | xargs -0 -n 1 -P "${XFER_JOBS:-$(nproc)}" \
    env CCACHE_BASEDIR="$root" ccache "$@" -std=c++20 -pthread -Wall -Wextra -Werror -fsyntax-only -Iinclude -Iprov/xfer/src
}

# compiles_against_libfabric_2_1 COMPILER: not as system headers, which would hide the warnings about what they deprecate.
compiles_against_libfabric_2_1() {
  local version
  version=$(g++ -E -P -I"$XFER_FABTESTS/include" -include rdma/fabric.h - <<<'FI_MAJOR_VERSION FI_MINOR_VERSION')
  version=${version##*$'\n'}
  [ "$version" = '2 1' ] || fail "these are the headers of version $version"
  compiles_cleanly "$1" -I"$XFER_FABTESTS/include"
}

# As on RHEL 8, with the system's headers of libfabric, since conda-forge's package has only the library.
builds_with_gcc_11_on_glibc_2_28() {
  local tools=$cache/gcc11 old=$build/gcc11 newest
  mkdir -p "$old/libfabric/rdma"
  ln -sf /usr/include/rdma/{fabric.h,fi_*.h,providers} "$old/libfabric/rdma"
  ln -sf "$tools/lib/libfabric.so.1" "$old/libfabric/libfabric.so"
  CC=$tools/bin/x86_64-conda-linux-gnu-gcc CXX=$tools/bin/x86_64-conda-linux-gnu-g++ "$root/scripts/build" "$old" all \
    --disable-tests --enable-werror CXXFLAGS=-O2 CPPFLAGS="-isystem $old/libfabric -isystem $tools/include" \
    LDFLAGS="-L$old/libfabric -L$tools/lib -Wl,-rpath-link,$tools/lib"
  readelf -p .comment "$old/libxfer-fi.so" | grep 'GCC.* 11\.' || fail "GCC 11 did not build it"
  newest=$(objdump -T "$old"/{libxfer-fi.so,xfer-info} | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
  printf '%s\n' "$newest" GLIBC_2.28 | sort -CV || fail "it needs $newest"
  FI_PROVIDER_PATH=$old LD_LIBRARY_PATH=$tools/lib limited "$build/fabtests/scenarios/scenarios.test" '*tier*' 'rma_*'
}

# loads_in VERSION [PREFIX]: the installed plugin, in the libfabric under that prefix or else in the system's.
loads_in() {
  local report
  gcc -Wall -Wextra -Werror -o list-entries "$root/fabtests/packaging/list_entries.c" -lfabric
  report=$(FI_PROVIDER=xfer FI_PROVIDER_PATH=$installed/lib/libfabric LD_LIBRARY_PATH=${2:+$2/lib} ./list-entries)
  echo "$report"
  grep -qx "libfabric $1" <<<"$report" || fail "this is not libfabric $1"
  [ "$(grep -m 1 '^entry ' <<<"$report")" = 'entry xfer' ] || fail "the first entry is not xfer"
  ! grep -q '^entry .*;' <<<"$report" || fail "a utility provider is layered over xfer"
  grep -qx 'threads 1' <<<"$report" || fail "loading started a thread"
}

run_packaging() {
  local name system
  for name in installs_under_the_prefix installed_pages_link_to_installed_files \
    exports_only_its_entry_point configure_names_missing_packages \
    includes_point_one_way no_module_is_in_an_include_cycle the_protocols_are_apart only_the_engine_names_a_link \
    only_the_verbs_link_includes_verbs the_manual_has_the_table_of_settings docs_name_only_real_settings; do
    check "packaging/$name" $name
  done
  if [ -e "$root/.git" ]; then
    check packaging/the_tarball_has_every_file the_tarball_has_every_file
  else
    record SKIP packaging/the_tarball_has_every_file "there is no git history to list the files"
  fi
  system=$(fi_info --version | sed -n 's/^libfabric api: //p')
  check "packaging/loads_in_the_system_libfabric_$system" loads_in "$system"
  if among fabtests "$obtained"; then check packaging/loads_in_libfabric_2.1 loads_in 2.1 "$XFER_FABTESTS"; fi
  if among mpich "$obtained"; then check packaging/loads_in_libfabric_2.6 loads_in 2.6 "$XFER_MPICH"; fi
  # One pass over the sources tries the other compiler and the other headers together.
  if among fabtests "$obtained" && among clang "$obtained"; then
    check packaging/compiles_with_clang_against_libfabric_2.1 compiles_against_libfabric_2_1 clang++
  fi
  if among gcc11 "$obtained"; then check packaging/builds_with_gcc_11_on_glibc_2.28 builds_with_gcc_11_on_glibc_2_28; fi
  [ -n "$full" ] || return 0
  if among fabtests "$obtained"; then check packaging/compiles_against_libfabric_2.1 compiles_against_libfabric_2_1 g++; fi
  if among clang "$obtained"; then check packaging/compiles_with_clang compiles_cleanly clang++; fi
}
