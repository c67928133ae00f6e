#!/usr/bin/env bash
# Checks that the API of the working tree breaks no program that was written against the last release.
#   .ci/check-api.sh [COMMIT]
# cargo-semver-checks does not follow a re-export from another crate, so the result types are left to
# tests/released_api*.rs.
set -euo pipefail
cd "$(dirname "$0")/.."
. .ci/common.sh
release=${1:-265efd3}
# The tool reads rustdoc's unstable JSON, so a newer Rust may need a newer version of it.
version=0.47.0
tool=${XDG_CACHE_HOME:-$HOME/.cache}/leakfinder/cargo-semver-checks-$version

git cat-file -e "$release^{commit}" 2>/dev/null || die "this clone lacks the commit $release: fetch its history"

if [ ! -x "$tool/bin/cargo-semver-checks" ]; then
  install_missing gcc:gcc
  # Optimising the tool would take far longer than it saves on two small crates. Its manifest
  # optimises the dependencies even in a debug build.
  CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0 \
    cargo install --quiet --locked --debug --config 'profile.dev.package."*".opt-level=0' \
    --root "$tool" "cargo-semver-checks@$version"
fi

# By itself the tool would turn on every feature, and `off` hides the real code.
check=("$tool/bin/cargo-semver-checks" semver-checks --baseline-rev "$release" --release-type patch --only-explicit-features)
"${check[@]}" --package leakfinder --features cuda,layer,metrics,tower
"${check[@]}" --package leakfinder-candle
