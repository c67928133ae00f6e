#!/usr/bin/env bash
# Runs cargo so that candle's CUDA backend builds on a machine with no GPU and no CUDA toolkit:
#   KERNELS=none tests/cuda/cargo.sh build --features cuda --examples
# README.md describes KERNELS.
set -euo pipefail
# shellcheck source=tests/cuda/common.sh
. "$(dirname "$0")/common.sh"
export KERNELS=${KERNELS:-lite}
case $KERNELS in
  none | lite | full) ;;
  *) die "KERNELS must be none, lite or full, not '$KERNELS'" ;;
esac
toolkit=$cache/cuda
shim=$cache/shim
mkdir -p "$shim/lib" "$shim/$KERNELS"

if [ "$KERNELS" != none ] && [ ! -x "$toolkit/bin/nvcc" ]; then
  command -v micromamba >/dev/null || die "KERNELS=$KERNELS needs micromamba, to fetch nvcc"
  MAMBA_ROOT_PREFIX=$cache/mamba micromamba create --yes --prefix "$toolkit" --channel conda-forge \
    cuda-version=13.0 cuda-nvcc-tools=13.0.88 cuda-nvcc-impl=13.0.88 \
    cuda-cudart-dev=13.0.96 cuda-driver-dev=13.0.96 >&2
fi

# The linker needs only names, and cudarc declares them all: that saves fetching the libraries.
link_stub() { # CUDARC_MODULE LIBRARY SONAME_VERSION SYMBOL_PREFIX
  [ -e "$shim/lib/lib$2.so" ] && return
  : "${cudarc:=$(cargo metadata --format-version 1 --manifest-path "$root/Cargo.toml" \
    --features cuda --filter-platform x86_64-unknown-linux-gnu |
    sed -E 's|.*"manifest_path":"([^"]*/cudarc-[0-9.]*)/Cargo.toml".*|\1|')}"
  local names
  names=$(grep -ohE "pub (unsafe )?fn $4\w+" "$cudarc/src/$1/sys/mod.rs" | sed 's/.* //' | sort -u)
  awk '{ print "int " $1 "(void) { return 34; }" }' <<<"$names" |
    gcc -xc - -shared -fPIC -Wl,-soname,"lib$2.so.$3" -o "$shim/lib/lib$2.so"
}
link_stub driver cuda 1 cu
link_stub cublas cublas 13 cublas
link_stub cublaslt cublasLt 13 cublasLt
link_stub curand curand 10 curand
link_stub nvrtc nvrtc 13 nvrtc
export CUDA_ROOT=$toolkit
if [ "$KERNELS" = none ]; then
  link_stub runtime cudart 13 cuda
  CUDA_ROOT=$shim
fi

export NVCC=$shim/$KERNELS/nvcc REAL_NVCC=$toolkit/bin/nvcc CUDA_HOME=$shim
export CUDA_COMPUTE_CAP=${CUDA_COMPUTE_CAP:-90} CUDARC_CUDA_VERSION=13000 CUDAFORGE_THREADS=1
cmp -s "$root/tests/cuda/nvcc.sh" "$NVCC" || install "$root/tests/cuda/nvcc.sh" "$NVCC"
CARGO_TARGET_DIR=$(target_dir) exec cargo "$@"
