#!/usr/bin/env bash
# Packs the programs that check leakfinder on a real GPU. The machine that packs needs none.
#   tests/cuda/bundle.sh [ARCHIVE]
set -euo pipefail
# shellcheck source=tests/cuda/common.sh
. "$(dirname "$0")/common.sh"
archive=$(realpath --canonicalize-missing "${1:-$root/target/gpu-check.tar.xz}")
cd "$root"
export KERNELS=${KERNELS:-lite}
[ "$KERNELS" != none ] || die "a GPU needs real kernels: use KERNELS=lite or KERNELS=full"
most_bytes=60000000
# Each program adds several MB, and the checks and the corpus have cases like these examples.
left_out='bisect_cuts|bisect_steps|does_not_fit|server|prompts|error_path|penalty_average|previous_feature|stored_matrix'

stage=$(mktemp --directory)
trap 'rm -rf "$stage"' EXIT
bundle=$stage/gpu-check
mkdir -p "$bundle/bin" "$(dirname "$archive")"

tests/cuda/cargo.sh build --release --package leakfinder-workspace --package corpus \
  --features cuda,corpus/cuda --examples --bench overhead --bin corpus \
  --message-format json-render-diagnostics >"$stage/built.json"
sed -nE 's/.*"executable":"([^"]+)".*/\1/p' "$stage/built.json" | while read -r program; do
  # Cargo puts a hash after the name of a benchmark.
  name=$(basename "$program")
  [[ $name =~ ^($left_out)$ ]] || ln --symbolic "$program" "$bundle/bin/${name%-*}"
done

# Reports quote the lines that they name.
find examples benches tests/cuda/check crates/{corpus,trainer}/src -regextype posix-extended \
  -name '*.rs' ! -regex "examples/($left_out)\.rs" -exec cp --parents --target-directory "$bundle" {} +
cp tests/cuda/{run,parts}.sh "$bundle"
echo "leakfinder $(git describe --always --dirty 2>/dev/null), KERNELS=$KERNELS" >"$bundle/version.txt"

# The programs are much alike, so a window that reaches back to the last one shrinks them most.
tar --create --dereference --sort=name --directory "$stage" gpu-check |
  xz --threads=1 --lzma2=preset=1,dict=192MiB,nice=273,depth=24 >"$archive"
bytes=$(stat --format=%s "$archive")
[ "$bytes" -lt $most_bytes ] || die "$archive has $bytes bytes, and should have under $most_bytes"
echo "$archive: $bytes bytes. On the GPU's machine: tar -xf $(basename "$archive") && gpu-check/run.sh"
