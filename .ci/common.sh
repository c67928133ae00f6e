# Functions for the scripts that install their own tools.
# shellcheck shell=bash

die() {
  echo "error: $*" >&2
  exit 2
}

# install_packages PACKAGE...: installs these Debian packages.
install_packages() {
  local as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# install_missing PROGRAM:PACKAGE...: installs the package of each program that is not on the PATH.
install_missing() {
  local need missing=()
  for need; do
    command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
  done
  [ "${#missing[@]}" = 0 ] || install_packages "${missing[@]}"
}
