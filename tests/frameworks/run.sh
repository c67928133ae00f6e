#!/usr/bin/env bash
# Tries leakfinder on ONNX Runtime and on burn. Each program must have its fault found, and
# its fixed twin must be cleared. It also checks the shapes that are read on candle 0.9.
# It needs micromamba and curl, and downloads about 200 MB.
set -euo pipefail
cd "$(dirname "$0")"
work=$PWD/../../target/frameworks
export CARGO_TARGET_DIR=$work ORT_DYLIB_PATH=$work/onnxruntime/lib/libonnxruntime.so
model=$work/minilm.onnx

mkdir -p "$work"
[ -e "$ORT_DYLIB_PATH" ] ||
  micromamba create --quiet --yes --prefix "$work/onnxruntime" --channel conda-forge 'onnxruntime-cpp=*=*cpu'
[ -e "$model" ] || curl --fail --silent --show-error --location --remove-on-error --output "$model" \
  https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx

failed=0
# expect TEXT FOLDER [ARGUMENT...]
expect() {
  local report
  report=$(cd "$2" && cargo run --quiet -- "${@:3}")
  printf '\n=== %s\n%s\n' "${*:2}" "$report"
  grep --quiet -- "$1" <<<"$report" || { echo "FAILED: the report lacks '$1'" && failed=1; }
}

# twins FOLDER [ARGUMENT...]
twins() {
  expect "--> src/main.rs:$(grep --line-number '// the fault' "$1/src/main.rs" | cut -d: -f1):" "$@"
  expect '^no leak' "$@" --fixed
}

twins ort "$model"
# An arena's blocks are no items of a collection, so only the step that allocates them is named.
expect '^leak: native .* step .infer' ort "$model" --arena
expect '^no leak' ort "$model" --arena --fixed
twins burn
expect '= kind: retained_graph' burn --without-backward
expect '^no leak' burn --without-backward --fixed
for profile in dev release; do
  (cd candle-0.9 && cargo run --quiet --profile $profile) || failed=1
done
exit $failed
