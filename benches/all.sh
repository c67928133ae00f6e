#!/usr/bin/env bash
# Measures the figures of docs/measurements.md, and fails if any misses its target.
#   benches/all.sh [PATTERN]
# PATTERN chooses parts by name. All of them take about two hours on two cores, which must
# be idle otherwise. It needs what .ci/run needs. The output of each part stays in target/measurements.
set -euo pipefail
cd "$(dirname "$0")/.."
. .ci/common.sh
pattern=${1-}
logs=target/measurements
mkdir -p $logs
install_missing heaptrack:heaptrack

# One set of packages and features for all parts, so that nothing is built twice.
build=(--quiet --package={leakfinder-workspace,corpus,leakfinder-cli} --features "bench-profilers,pretrained")
cargo build --release "${build[@]}" --bins --examples
export BENCH_CLI=$PWD/target/release/leakfinder BENCH_EXAMPLES=target/release/examples
failed=() parts=0

# part NAME COMMAND...
part() {
  [[ $1 =~ $pattern ]] || return 0
  parts=$((parts + 1))
  printf '\n=== %s (at %d s)\n' "$1" "$SECONDS"
  "${@:2}" 2>&1 | tee "$logs/$1.txt" || failed+=("$1")
}

# bench NAME [ARGUMENT...]
bench() {
  part "$1" cargo bench "${build[@]}" --bench "$1" -- "${@:2}"
}

corpus_on_stand_in() (
  . tests/cuda/common.sh
  export KERNELS=none
  tests/cuda/cargo.sh build --quiet --package={leakfinder-workspace,corpus} --features cuda,corpus/cuda --examples --bin corpus &&
    tests/cuda/stand-in/build.sh "$cache/stand-in" &&
    LD_LIBRARY_PATH=$cache/stand-in "$(target_dir)/debug/corpus" --device cuda --seeds 1
)

part frameworks tests/frameworks/run.sh
bench generated
bench generated_servers
bench soak
bench pools
bench architectures
part corpus target/release/corpus
part early target/release/corpus --early
part shapes cargo test --release "${build[@]}" --test shapes -- --nocapture
bench peak
part balance benches/balance.sh
bench torture
part stacks env STACK_CHECK_BLOCKS=10000000 cargo test --quiet --package leakfinder-probe --test stacks
part stand-in corpus_on_stand_in
bench overhead tiny mid small-transformer transformer large threads blocks few-holes leaking recording idle
bench compare tiny mid transformer
bench scale
bench server
part build-time .ci/measure-build.sh

[ $parts != 0 ] || die "no part matches $pattern"
if [ ${#failed[@]} != 0 ]; then
  echo "error: these parts have failed, or missed a target: ${failed[*]}" >&2
  exit 1
fi
