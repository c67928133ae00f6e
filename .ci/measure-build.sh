#!/usr/bin/env bash
# Times the cold release build of a candle project, without leakfinder and then with it.
# It fails if leakfinder adds over 40% to the processor time.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT

# build NAME [DEPENDENCY], in a folder that has its src/main.rs
build() (
  cd "$work/$1"
  printf '[package]\nname = "%s"\nedition = "2021"\n[dependencies]\ncandle-core = "0.11"\ncandle-nn = "0.11"\n%s\n' \
    "$1" "${2:-}" >Cargo.toml
  cp "$root/Cargo.lock" .
  cargo fetch --quiet
  TIMEFORMAT=%0U
  { time cargo build --quiet --release --target-dir target 2>&3; } 3>&2 2>seconds
  echo "$1: $(<seconds) s of processor time"
)

mkdir -p "$work"/{bare,watched}/src
cp .ci/first-user/main.rs "$work/watched/src"
sed --regexp-extended 's/finder\.watch//; /leakfinder|finder|checkpoint!|global_allocator/d' \
  .ci/first-user/main.rs >"$work/bare/src/main.rs"
export RUSTFLAGS=--cap-lints=allow
build bare
build watched "leakfinder.path = \"$root/crates/leakfinder\""
(($(<"$work/watched/seconds") * 100 <= $(<"$work/bare/seconds") * 140))
