# Shared by the scripts that build.
# shellcheck shell=bash disable=SC2034

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${CUDA_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/candle-cuda}

die() {
  echo "error: $*" >&2
  exit 2
}

# One folder for each kind of kernels, since candle's object cache does not notice a change of nvcc.
target_dir() {
  echo "$cache/target-$KERNELS"
}
