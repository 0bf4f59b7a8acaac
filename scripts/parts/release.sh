# shellcheck shell=bash
# xfer as users get it, outside the checkout: from a clone of the last commit, as a Debian package, and as an RPM.

declare -g root results full obtained # set by the script that sources this

source "$root/scripts/parts/info.sh"

prepare_release() {
  obtain debian || true
  obtain rpm || true
  if obtain openmpi4; then mpi_compile openmpi4 "$results/demo-openmpi4" "$root/fabtests/mpi/demo.c"; fi
}

enter_scratch() {
  cd "$(mktemp -d)" || exit
  scratch=$PWD
  trap 'stop_jobs; rm -rf "$scratch"' EXIT
  unset FI_PROVIDER FI_PROVIDER_PATH
  # The builds stay as a user types them, and still find what an earlier run compiled.
  CCACHE_DIR=$(ccache --get-config cache_dir) # debhelper changes $HOME
  export PATH=/usr/lib/ccache:$PATH CCACHE_DIR CCACHE_BASEDIR=$scratch CCACHE_NOHASHDIR=1
}

# With the README's commands, and the variables that "make install" prints.
a_clone_installs_and_runs_mpi() {
  enter_scratch
  git clone -q "file://$root" xfer
  (cd xfer && autoreconf -i && ./configure --prefix="$scratch/prefix" && make -j"$(nproc)" install) | tee built
  rm -rf xfer
  exits_with 1 env FI_PROVIDER_PATH=/nowhere prefix/bin/xfer-info
  says "Remedy: export FI_PROVIDER_PATH=$scratch/prefix/lib/libfabric"
  eval "$(grep '^  export ' built)"
  prefix/bin/xfer-info
  runs_the_advised_command prefix/bin/xfer-info openmpi4 "$results/demo-openmpi4"
}

# It is installed over a private view of the system's directories, which ends with the case.
the_package_needs_only_fi_provider() {
  local sudo=() launcher
  enter_scratch
  "$root/scripts/build-deb" .
  [ "$EUID" = 0 ] || sudo=(sudo)
  FI_PROVIDER=xfer mpi_launcher openmpi4 2
  mkdir layers
  # shellcheck disable=SC2016 # the inner shell expands them
  limited "${sudo[@]}" unshare --mount bash -exc '
    mount -t tmpfs layers layers
    for directory in usr etc var; do
      mkdir layers/$directory layers/$directory.work
      mount -t overlay overlay -o "lowerdir=/$directory,upperdir=layers/$directory,workdir=layers/$directory.work" /$directory
    done
    dpkg -i libfabric-xfer_*.deb
    export FI_PROVIDER=xfer
    xfer-info
    FI_XFER_STATS=1 "$@"' - "${launcher[@]}" "$results/demo-openmpi4" 2>&1 | tee job
  grep -q 'plugin .* /usr/lib/.*/libfabric/libxfer-fi.so' job || fail "the plugin is not the package's"
  [ "$(mpi_provider job)" = xfer ] || fail "Open MPI did not choose xfer"
  sent_on_link job 2
}

# Debian's rpm knows of no installed package, so the spec's requirements go unchecked.
the_rpm_unpacks_and_runs_mpi() {
  enter_scratch
  "$root/scripts/build" . dist
  rpmbuild -tb --nodeps --define "_topdir $scratch/rpm" --define "_dbpath $scratch/rpm/db" --define 'optflags -g -O2' \
    xfer-*.tar.gz
  rpm2cpio rpm/RPMS/*/libfabric-xfer-[0-9]*.rpm | cpio -id
  FI_PROVIDER_PATH=$(echo "$scratch"/usr/lib*/libfabric) && export FI_PROVIDER_PATH
  exits_with 0 usr/bin/xfer-info
  says "$scratch/usr/lib"
  runs_the_advised_command usr/bin/xfer-info openmpi4 "$results/demo-openmpi4"
}

make_distcheck_passes() {
  enter_scratch
  "$root/configure"
  make -j"$(nproc)" distcheck DISTCHECK_CONFIGURE_FLAGS=CXXFLAGS=-O1
}

run_release() {
  local time_limit=$((time_limit * 3))
  if among openmpi4 "$obtained"; then
    if [ -e "$root/.git" ]; then
      check release/a_clone_installs_and_runs_mpi a_clone_installs_and_runs_mpi
    else
      record SKIP release/a_clone_installs_and_runs_mpi "there is no git history to clone"
    fi
    if among debian "$obtained"; then check release/the_package_needs_only_fi_provider the_package_needs_only_fi_provider; fi
    if among rpm "$obtained"; then check release/the_rpm_unpacks_and_runs_mpi the_rpm_unpacks_and_runs_mpi; fi
  fi
  [ -z "$full" ] || check release/make_distcheck_passes make_distcheck_passes
}
