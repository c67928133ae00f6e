#!/usr/bin/env bash
# Builds the stand-in driver into FOLDER. A program then uses it with LD_LIBRARY_PATH=FOLDER.
set -euo pipefail
mkdir -p "${1:?usage: tests/cuda/stand-in/build.sh FOLDER}"
out=$(realpath "$1")
cd "$(dirname "$0")"

library() { # NAME SOURCE...
  gcc -O1 -Wall -shared -fPIC "${@:2}" -Wl,-soname,"$1" -o "$out/$1"
}
# Its calls to its own functions stay inside it, as the real driver's do.
library libcuda.so.1 driver.c allocation.c graphs.c memory.c storage.c -Wl,-Bsymbolic
library libnvidia-ml.so.1 nvml.c "$out/libcuda.so.1"
library libcudart.so.13 runtime.c
library libcublas.so.13 cublas.c "$out/libcuda.so.1"
library libcurand.so.10 curand.c
