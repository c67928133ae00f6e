#!/usr/bin/env bash
# Checks leakfinder on this machine's first GPU. It is the entry point of bundle.sh's archive.
#   run.sh [RESULTS_FILE [CORPUS_OPTION...]]
set -uo pipefail
results=$(realpath "${1:-results.txt}")
corpus_options=("${@:2}")
[ $# -gt 1 ] || corpus_options=(--seeds 1)
cd "$(dirname "$0")" || exit 2
# shellcheck source=tests/cuda/parts.sh
. ./parts.sh
bin=$PWD/bin

# Folders that hold cuBLAS and cuRAND where the loader does not look.
library_folders() {
  printf '%s\n' /usr/local/cuda/lib64 /usr/local/cuda-13*/lib64 /usr/local/nvidia/lib64
  python3 -c 'import sys; print(*sys.path, sep="\n")' 2>/dev/null | while read -r packages; do
    printf '%s\n' "$packages"/nvidia/*/lib
  done
}

while read -r folder; do
  [ -d "$folder" ] && export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
done < <(library_folders)

# The driver compiles candle's kernels when they are first used: once, if it has somewhere to keep them.
export CUDA_CACHE_PATH=$PWD/kernel-cache CUDA_CACHE_DISABLE=0

describe_machine() {
  cat version.txt
  date --utc
  echo "$(nproc) cores; $(uname -srm)"
  nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv 2>/dev/null ||
    echo "nvidia-smi shows no GPU"
  ldd "$bin/cuda_check" 2>&1 | grep -E 'libcu|not found'
}

check_all() {
  describe_machine
  if ldd "$bin/cuda_check" 2>&1 | grep 'not found' >/dev/null; then
    echo "error: a library is missing; put the driver and CUDA 13's libraries on LD_LIBRARY_PATH"
    return 2
  fi
  part 90 "ledger" "$bin/cuda_check" ledger
  for name in high-reserve capture shapes filled-by-leak filled-by-peak early-death stranded private-pool; do
    part 30 "$name" "$bin/cuda_check" "$name"
  done
  check_calls 30 "$bin"
  part 30 "peak" "$bin/cuda_check" peak transformer
  part 30 "random lengths" "$bin/cuda_check" random-lengths transformer
  for name in $(example_names examples); do
    check_example 30 "$bin" "$name" cuda
  done
  BENCH_DEVICE=cuda part 90 "watched against bare" "$bin/overhead" --bench small-transformer
  part 240 "corpus" "$bin/corpus" --device cuda "${corpus_options[@]}"
  summarise
}

check_all | tee "$results"
