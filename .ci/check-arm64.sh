#!/usr/bin/env bash
# Builds for ARM64 Linux, and runs the tests that depend on the processor under qemu.
#   .ci/check-arm64.sh [ARGUMENT...]
# Arguments go to `cargo test`, in place of the usual choice of tests. It installs its tools, on Debian.
set -euo pipefail
cd "$(dirname "$0")/.."
. .ci/common.sh
target=aarch64-unknown-linux-gnu
sysroot=/usr/aarch64-linux-gnu
# Each standard library fits one compiler only, so the fallback brings both.
fallback_version=1.94
fallback=$PWD/target/rust-arm64-$fallback_version

install_missing aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu qemu-aarch64:qemu-user
[ -e $sysroot/lib/crt1.o ] || install_packages libc6-dev-arm64-cross

if [ ! -x "$fallback/bin/cargo" ] && [ ! -d "$(rustc --print target-libdir --target $target)" ] &&
  ! rustup target add $target; then
  command -v micromamba >/dev/null || die "rustup cannot add $target, and micromamba is not installed"
  echo "rustup cannot add $target, so Rust $fallback_version is taken from conda-forge"
  micromamba create --quiet --yes --prefix "$fallback" --channel conda-forge \
    "rust=$fallback_version" "rust-std-$target"
fi
if [ -x "$fallback/bin/cargo" ]; then
  # Two compilers in one target folder would rebuild each other's build scripts and macros.
  export PATH=$fallback/bin:$PATH CARGO_TARGET_DIR=$fallback/target
fi

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 QEMU_LD_PREFIX=$sysroot

run_tests() {
  cargo test --locked --target $target "$@"
}

rustc --version
if [ $# -gt 0 ]; then
  run_tests "$@"
else
  run_tests --package leakfinder-probe --lib --test allocator --test stacks
  # A scan has a deadline, which an emulator cannot meet on a heap of millions of blocks.
  run_tests --package leakfinder --test keepers -- --skip millions_of
fi
