#!/usr/bin/env bash
# Builds the stand-in driver into FOLDER. A program then uses it with LD_LIBRARY_PATH=FOLDER.
set -euo pipefail
mkdir -p "${1:?usage: cuda/stand-in/build.sh FOLDER}"
out=$(realpath "$1")
cd "$(dirname "$0")"

library() { # NAME SOURCE...
  gcc -O1 -Wall -shared -fPIC "${@:2}" -Wl,-soname,"$1" -o "$out/$1"
}
library libcuda.so.1 driver.c memory.c
library libcublas.so.13 libraries.c
library libcurand.so.10 libraries.c
