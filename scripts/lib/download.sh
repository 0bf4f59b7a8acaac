# shellcheck shell=bash
# Downloads, and Debian's packages.

declare -g download_refused cannot_install # set by the script that sources this

# fetch COMMAND...: runs a package manager quietly. If it fails, the status tells a refused download from other faults.
fetch() {
  local output refusals='failed to fetch|download error|failed to download|could not (resolve|connect)|CondaHTTPError'
  output=$(LC_ALL=C "$@" 2>&1) && return
  tail -n 20 <<<"$output" >&2
  grep -qiE "$refusals|transfer finalized, status: [45]" <<<"$output" && return "$download_refused"
  return "$cannot_install"
}

apt_as_root() {
  local sudo=()
  if [ "$EUID" != 0 ]; then
    have sudo || die "as root, run: apt-get $*" "$cannot_install"
    sudo=(sudo)
  fi
  fetch "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive LC_ALL=C apt-get -q -o DPkg::Lock::Timeout=300 "$@"
}

# A repository that has nothing to do with us may be broken, so only the download that follows decides.
refresh_package_lists() { apt_as_root update || true; }

# debian_packages NAME...: installs those that are missing.
debian_packages() {
  local package missing=()
  if ! have dpkg-query; then
    say "This is not Debian: going on as if the equivalents of these were installed: $*"
    return
  fi
  for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} != 0 ] || return 0
  say "Installing ${missing[*]}"
  refresh_package_lists
  apt_as_root install -y --no-install-recommends "${missing[@]}"
}
