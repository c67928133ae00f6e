#!/usr/bin/env bash
# Packages the crates, and uses them from outside the checkout as a new user would.
#   .ci/check-package.sh [--quick | OLDER_CANDLE_VERSION]
# With --quick, one project depends on the packages. Otherwise two more try a git URL and an older candle.
# The project that depends on the git URL gets the last commit, not the working tree.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
older_candle=${1:-0.9}
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}

program=$root/.ci/first-user/main.rs
fault_line=$(grep --line-number 'the fault' "$program" | cut -d: -f1)

# finds_the_leak NAME CANDLE_VERSION DEPENDENCY [MORE_MANIFEST]
finds_the_leak() {
  printf '\n=== %s, with candle %s\n' "$1" "$2"
  mkdir -p "$work/$1/src"
  cp "$program" "$work/$1/src"
  cat >"$work/$1/Cargo.toml" <<MANIFEST
[package]
name = "$1"
edition = "2021"

[dependencies]
candle-core = "$2"
candle-nn = "$2"
leakfinder = $3

${4:-}
MANIFEST
  local status=0
  (cd "$work/$1" && "$work/bin/leakfinder" run --out runs -- cargo run --quiet >output) || status=$?
  if [ $status != 1 ] || ! grep --max-count=1 -- "--> src/main.rs:$fault_line:" "$work/$1/output"; then
    cat "$work/$1/output"
    echo "error: $1 did not name line $fault_line; leakfinder exited with $status" >&2
    exit 1
  fi
}

# The packages are built below, as their users build them.
cargo package --quiet --no-verify --allow-dirty \
  --workspace --exclude leakfinder-workspace --exclude corpus --exclude trainer

version=$(cargo pkgid --package leakfinder | sed 's/.*[#@]//')
patches=$'[patch.crates-io]\n'
for archive in "$CARGO_TARGET_DIR"/package/leakfinder*-"$version".crate; do
  tar --extract --touch --file "$archive" --directory "$work"
  name=$(basename "$archive" "-$version.crate")
  patches+="$name.path = \"$work/$name-$version\""$'\n'
done
echo "$patches" >"$work/patches.toml"

cargo install --quiet --debug --root "$work" --config "$work/patches.toml" \
  --path "$work/leakfinder-cli-$version"
finds_the_leak from-packages 0.11 "\"$version\"" "$patches"
if [ "${1:-}" != --quick ]; then
  cargo check --quiet --config "$work/patches.toml" --manifest-path "$work/leakfinder-candle-$version/Cargo.toml"
  finds_the_leak from-git 0.11 "{ git = \"file://$root\" }"
  finds_the_leak older-candle "$older_candle" "\"$version\"" "$patches"
fi
