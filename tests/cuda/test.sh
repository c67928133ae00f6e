#!/usr/bin/env bash
# Tests CUDA support with no GPU: candle's real CUDA backend runs on the stand-in driver.
set -euo pipefail
cd "$(dirname "$0")/../.."
. tests/cuda/common.sh
. tests/cuda/parts.sh
export KERNELS=none
built=$(target_dir)/debug
examples=$built/examples
check=$examples/cuda_check
limit=300

build() {
  tests/cuda/cargo.sh build --package leakfinder-workspace "$@"
}
build --features trainer/cuda --example quickstart
cp "$examples/quickstart" "$built/quickstart-without-feature"
build --features cuda,corpus/cuda --examples --package corpus --bin corpus

tests/cuda/stand-in/build.sh "$cache/stand-in"
export LD_LIBRARY_PATH=$cache/stand-in

for pools in 1 0; do
  export STAND_IN_POOLS=$pools
  part $limit "ledger, pools=$pools" "$check" ledger
  STAND_IN_DEVICES=2 part $limit "two devices, pools=$pools" "$check" two-devices
  for cause in leak peak others; do
    STAND_IN_MEMORY=$((64 << 20)) part $limit "filled by $cause, pools=$pools" "$check" "filled-by-$cause"
  done
  STAND_IN_MEMORY=$((1 << 30)) part $limit "early death, pools=$pools" "$check" early-death
  part $limit "without the feature, pools=$pools" \
    "$check" lacks-feature "$built/quickstart-without-feature" --device cuda --fixed
done

export STAND_IN_POOLS=1
STAND_IN_MEMORY=$((64 << 20)) part $limit "high reserve" "$check" high-reserve
STAND_IN_DEVICES=2 part $limit "graph capture" "$check" capture
part $limit "shapes" "$check" shapes
check_calls $limit "$examples"
STAND_IN_CONTAINER=1 part $limit "streams, in a container" "$check" streams
STAND_IN_NVML_535=1 part $limit "facts, with the NVML of release 535" "$check" facts
for name in stranded private-pool; do
  STAND_IN_MEMORY=$((1 << 29)) part $limit "$name" "$check" $name
done
for model in mlp lstm transformer; do
  part $limit "peak of the $model" "$check" peak $model
  part $limit "random lengths, $model" "$check" random-lengths $model
done
for name in $(example_names examples); do
  check_example $limit "$examples" "$name" cuda
done
part $limit "corpus" "$built/corpus" --device cuda --quick

# Some of them again, with no pools and on a second device.
export STAND_IN_POOLS=0 STAND_IN_DEVICES=2
for name in quickstart cycling_loader error_path; do
  check_example $limit "$examples" "$name" cuda:1
done
part $limit "corpus, pools=0" "$built/corpus" --device cuda --quick

summarise
