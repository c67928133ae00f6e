#!/usr/bin/env bash
# Builds the command and tests the library with the oldest Rust that they claim, then lints the library
# for other systems. It needs micromamba, to fetch that Rust from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."
oldest=$(sed --quiet 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
targets=(aarch64-unknown-linux-gnu aarch64-apple-darwin x86_64-pc-windows-msvc)
features=cuda,layer,metrics,tower
toolchain=$PWD/target/rust-$oldest

[ -x "$toolchain/bin/cargo" ] ||
  micromamba create --quiet --yes --prefix "$toolchain" --channel conda-forge \
    "rust=$oldest" "${targets[@]/#/rust-std-}"
export PATH=$toolchain/bin:$PATH CARGO_TARGET_DIR=$toolchain/target

rustc --version
cargo build --locked --package leakfinder-cli
cargo test --locked --package leakfinder --package leakfinder-probe --features $features
for target in "${targets[@]}"; do
  cargo clippy --locked --package leakfinder --features $features --target "$target" -- -D warnings
done
