#!/usr/bin/env bash
# Tests the look-up of every hooked call against NVIDIA's own driver, runtime and cuBLAS. It needs no GPU.
set -euo pipefail
cd "$(dirname "$0")/../.."
. tests/cuda/common.sh
libraries=$cache/nvidia

if [ ! -e "$libraries/lib/libcublas.so.13" ]; then
  command -v micromamba >/dev/null || die "this needs micromamba, to fetch NVIDIA's libraries from conda-forge"
  MAMBA_ROOT_PREFIX=$cache/mamba micromamba create --quiet --yes --prefix "$libraries" --channel conda-forge \
    cuda-version=13.0 cuda-compat cuda-cudart libcublas
fi

# Only the test gets these folders, since they also have a C++ library of their own.
runner="env LD_LIBRARY_PATH=$libraries/cuda-compat:$libraries/targets/x86_64-linux/lib"
CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=$runner \
  cargo test --package leakfinder-probe --features cuda --lib lookups -- --ignored --test-threads 1
